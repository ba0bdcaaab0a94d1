"""C for the checker: every access goes through it, and a thread can be stopped before each atomic write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from warpfit.emit.c import CPrinter
from warpfit.emit.cpu import CpuPrinter
from warpfit.emit.expressions import Code
from warpfit.emit.host import HostPrinter
from warpfit.emit.names import string_literal
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.types import DType, vector_alignment
from warpfit.ir.visit import bodies, find, map_children

_ATOMIC_ACTIONS = {"load": "ATOMIC_LOAD", "store": "ATOMIC_STORE", "cas": "ATOMIC_CAS"}
Path = tuple[tuple[n.Node, int], ...]  # the statements around one, each with which of its bodies


class _Checking(CPrinter):
    """What kernels and host code are both checked for."""

    division_by_zero: str  # a statement, given the place
    shared_arrays: Sequence[n.Buffer] = ()
    being_copied: Sequence[n.Address] = ()

    def site(self, address: n.Address, action: str, lanes: int = 1, order: n.Order = "relaxed") -> str:
        """The last three arguments of a call that checks this access."""
        buffer = address.buffer
        alignment = vector_alignment(buffer.dtype.with_lanes(lanes)) if address.aligned else 1
        fields = (
            string_literal(address.at.chain), string_literal(buffer.name), f"WF_{buffer.space.upper()}",
            f"WF_{action}", int(order in ("acquire", "acq_rel")), int(order in ("release", "acq_rel")),
            buffer.dtype.itemsize, lanes, alignment, len(address.axes),
            self.shared_arrays.index(buffer) if buffer.space == "shared" else 0,
            int(address in self.being_copied),
        )  # fmt: skip
        name = f"wf_site_{len(self.prelude)}"
        self.define(name, lambda: f"static const wf_site {name} = {{{', '.join(map(str, fields))}}};")
        axes = (
            f"{{{self.text(axis.index)}, {self.text(axis.stride)}, {self.text(axis.extent or a.expr(-1))}}}"
            for axis in address.axes
        )
        return f"&{name}, {self.names[buffer]}, (wf_axis[]){{{', '.join(axes) or '{0}'}}}"

    def code(self, expr: Expr) -> Code:
        divides = isinstance(expr, n.Apply) and expr.op in (Op.FLOOR_DIV, Op.MOD) and expr.type.is_integer
        if not (isinstance(expr, n.Apply) and divides) or expr.safe or isinstance(expr.args[1], Code):
            return super().code(expr)
        divisor = Code(expr.type, "wf_divisor")
        is_zero = a.compare(Op.EQ, divisor, a.cast(0, expr.type))
        failure = self.division_by_zero.format(string_literal(expr.at.chain))
        test = self.text(n.Apply(t.bool_, Op.ANY, (is_zero,)) if expr.type.lanes > 1 else is_zero)
        declaration = f"{self.type(expr.type)} {divisor} = {self.text(expr.args[1])}"
        checked = f"({{ {declaration}; if ({test}) {failure}; {divisor}; }})"
        operands = iter((expr.args[0], Code(expr.type, checked)))
        return super().code(map_children(expr, lambda _: next(operands)))


class SimPrinter(_Checking, CpuPrinter):
    includes = ('#include "checker.h"',)
    division_by_zero = "WF_CHECKER->divided_by_zero({})"
    yields = (*CpuPrinter.yields, n.Atomic)

    def needs_frames(self) -> bool:
        return True

    def print_kernel(self, symbol: str) -> None:
        self.shared_arrays = [x.buffer for x in find(self.kernel, n.Allocate) if x.buffer.space == "shared"]
        super().print_kernel(symbol)

    def copy_async(self, stmt: n.Store) -> None:
        self.being_copied = [stmt.address, *(x.address for x in find(stmt.value, n.Load)[:1])]
        super().copy_async(stmt)
        self.being_copied = ()

    def await_copies(self, pending: int) -> None:
        self.line(f"WF_CHECKER->await_copies({pending});")

    def access(self, type: DType, site: str) -> str:
        return f"({self.type(type)} *)WF_CHECKER->access({site})"

    def load(self, type: DType, address: n.Address) -> Code:
        return Code(type, f"(*{self.access(type, self.site(address, 'LOAD', type.lanes))})")

    def store(self, address: n.Address, value: Expr) -> None:
        with self.braces(""):
            self.line(f"{self.type(value.type)} wf_value = {self.text(value)};")
            self.line(
                f"*{self.access(value.type, self.site(address, 'STORE', value.type.lanes))} = wf_value;"
            )
            self.line("WF_CHECKER->finish();")

    def atomic(self, stmt: n.Atomic) -> None:
        if stmt.op != "load":
            self.yield_("WF_AT_WRITE", stmt)
        if stmt.target in self.undeclared:
            self.line(f"{self.target(stmt.target)};")
        dtype, action = stmt.address.buffer.dtype, _ATOMIC_ACTIONS.get(stmt.op, "ATOMIC_UPDATE")
        element = n.Buffer("element", dtype)
        self.names[element] = "wf_element"
        with self.braces(""):
            for k, arg in enumerate(stmt.args):
                self.line(f"{self.type(dtype)} wf_operand{k} = {self.text(arg)};")
            site = self.site(stmt.address, action, order=stmt.order)
            self.line(f"{self.type(dtype)} *wf_element = {self.access(dtype, site)};")
            operands = tuple(Code(dtype, f"wf_operand{k}") for k in range(len(stmt.args)))
            super().atomic(n.Atomic(stmt.target, stmt.op, n.Address(element, ()), operands, "relaxed"))
            self.line("WF_CHECKER->finish();")

    def fence(self, scope: str) -> None:
        self.line(f"WF_CHECKER->fence({str(scope == 'device').lower()});")

    def barrier(self, stmt: n.Barrier) -> None:
        self.yield_("WF_AT_WARP_BARRIER" if stmt.scope == "warp" else "WF_AT_BARRIER", stmt)

    def describe_places(self) -> None:
        super().describe_places()
        paths = dict(_paths(self.kernel, ()))
        with self.braces(".waits = (const char *const[])", ","):
            for here, wait in enumerate(self.places):
                relations = (_relation(paths[wait], paths[x], k > here) for k, x in enumerate(self.places))
                self.line(f'"{"".join(relations) if isinstance(wait, n.Pause) else ""}",')


def _paths(node: n.Node, path: Path) -> Iterator[tuple[n.Node, Path]]:
    yield node, path
    for k, body in enumerate(bodies(node)):
        for stmt in body:
            yield from _paths(stmt, (*path, (node, k)))


def _relation(wait: Path, other: Path, comes_later: bool) -> str:
    """Where another place lies, for a lane that waits in a loop: see `waits` in threads.h."""
    loop = next(step for step in reversed(wait) if isinstance(step[0], n.While))
    if loop in other:
        return "i"
    in_other_branch = any((stmt, 1 - k) in other for stmt, k in wait if isinstance(stmt, n.If))
    return "h" if comes_later or in_other_branch else "-"


def print_checked_host(module: n.Module) -> str:
    return _CheckedHostPrinter(module).print_module()


class _CheckedHostPrinter(_Checking, HostPrinter):
    includes = ('#include "checker.h"',)
    division_by_zero = (
        'return wf_fail(wf_this, WF_CHECK, "division by zero: the divisor at %s is 0; test it first", {})'
    )

    def other_statement(self, stmt: n.Stmt) -> None:
        addresses = [stmt.address] if isinstance(stmt, n.Read) else getattr(stmt, "args", ())
        for address in addresses:
            if isinstance(address, n.Address):
                site = self.site(
                    n.Address(address.buffer, address.axes, stmt.at),
                    "LOAD" if isinstance(stmt, n.Read) else "STORE",
                )
                self.line(f"WF_TRY(wf_checker_of(wf_this)->host_access(wf_this, {site}));")
        super().other_statement(stmt)
