"""Kernels in C.

Threads that never meet run one after another, in plain loops. Any other kernel becomes one resumable
function a thread: it returns at each barrier, warp operation and wait, and the variables that must
outlive that are fields of a frame.
"""

from __future__ import annotations

from warpfit.emit.c import CPrinter
from warpfit.emit.exponential import exponential
from warpfit.emit.expressions import Code, tag
from warpfit.emit.kernels import KernelPrinter, reinterpret
from warpfit.emit.names import identifier, string_literal
from warpfit.emit.statements import Name
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.nodes import Op
from warpfit.ir.types import DType
from warpfit.ir.visit import contains, find, is_resumable, targets

_LAUNCH = "const wf_dim3 blockIdx = wf_here->idx, blockDim = wf_here->dim, gridDim = wf_here->grid;"
_NEW_VALUES = {
    "add": "old + operand",
    "min": "operand < old ? operand : old",
    "max": "operand > old ? operand : old",
}
# The strongest order serves for all. On failure, `old` becomes what was there.
_SWAP = "__atomic_compare_exchange(element, &old, &new, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)"
_COMPARE_AND_SWAP = """static inline {T} {name}({T} *element, {T} old, {T} new, int order) {{
  {swap};
  return old;
}}"""
_UPDATE = """static inline {T} {name}({T} *element, {T} operand, int order) {{
  {T} old, new;
  __atomic_load(element, &old, __ATOMIC_RELAXED);
  do new = {new};
  while (!{swap});
  return old;
}}"""

_ONE_HALF = """
#if defined __F16C__
{source} __attribute__((vector_size(16))) from = {{a}};
{result} __attribute__((vector_size(16))) to;
__asm__("{instruction}" : "=x"(to) : "x"(from));
return to[0];
#else
return {by_hand}(a);
#endif"""
_HALF_INSTRUCTIONS = {
    (t.float32, t.float16): ("float", "unsigned", "vcvtph2ps %1, %0"),
    (t.float16, t.float32): ("unsigned", "float", "vcvtps2ph $0, %1, %0"),
}


class CpuPrinter(CPrinter, KernelPrinter):
    includes = ('#include "threads.h"',)
    linkage = ""
    yields: tuple[type[n.Stmt], ...] = (n.Barrier, n.WarpOp, n.Pause)

    def print_kernel(self, symbol: str) -> None:
        self.resumable = self.stays_scalar = self.needs_frames()
        self.fields: dict[str, str] = {}
        self.places: list[n.Stmt | n.Kernel] = [self.kernel]
        if self.resumable:
            self.print_resumable(symbol)
        else:
            self.print_plain(symbol)

    def code(self, expr: n.Expr) -> Code:
        match expr:
            case n.Math(type, "exp", args):
                return self.call(type, exponential(self, type), args)
            case n.Apply(
                type, Op.SELECT, (n.Apply(op=Op.NE) as is_nan, x, n.Apply(op=Op.MIN | Op.MAX) as rest)
            ):
                # NumPy's extreme. With the test for NaN outside, GCC makes a branch of the comparison too.
                if type.lanes == 1 and {*is_nan.args, rest.args[1]} == {x}:
                    first = n.Apply(type, Op.SELECT, (is_nan, x, rest.args[0]))
                    return self.code(n.Apply(type, rest.op, (first, x)))
        return super().code(expr)

    def for_(self, loop: n.For) -> None:
        outer, self.stays_scalar = self.stays_scalar, self.cannot_vectorise(loop)
        super().for_(loop)
        self.stays_scalar = outer

    def cannot_vectorise(self, loop: n.For) -> bool:
        """It has loops of its own, carries a float from trip to trip, or steps through halves by a stride."""
        assigned = {x for stmt in find(loop, n.Stmt) for x in targets(stmt)}
        halves = [x for x in find(loop.body, n.Address) if x.buffer.dtype is t.float16]
        strided = [axis.index for x in halves for axis in x.axes if not isinstance(axis.stride, n.Const)]
        return (
            contains(loop.body, n.While, *self.yields)
            or any(not isinstance(x.stop, n.Const) for x in find(loop.body, n.For))
            or any(x.type.is_float and x in self.names for x in assigned)
            or not assigned.isdisjoint(find(strided, n.Var))
        )

    def half_conversion(self, to: DType, source: DType) -> str:
        """The processor's instruction is quickest, but would keep a loop from being vectorised."""
        by_hand = super().half_conversion(to, source)
        if not self.stays_scalar or (to, source) not in _HALF_INSTRUCTIONS:
            return by_hand
        words = dict(zip(("result", "source", "instruction"), _HALF_INSTRUCTIONS[to, source], strict=True))
        return self.helper(
            f"{by_hand}_alone", to, {"a": source}, lambda: _ONE_HALF.format(by_hand=by_hand, **words)
        )

    def needs_frames(self) -> bool:
        return is_resumable(self.kernel)

    def argument(self, position: int) -> str:
        return f"*({self.declarator(self.kernel.params[position])}*)wf_here->args[{position}]"

    def print_plain(self, symbol: str) -> None:
        kernel = self.kernel
        place = (
            "const wf_block *wf_here",
            "wf_dim3 blockIdx",
            "wf_dim3 blockDim",
            "wf_dim3 gridDim",
            "wf_dim3 threadIdx",
        )
        params = (param for group in (place, self.parameters(kernel)) for param in group)
        with self.function(f"static inline void {symbol}_thread", params):
            for array in find(kernel, n.Allocate):
                self.line(self.array_declaration(array, self.name(array.buffer)))
            self.body(kernel.body)
        with self.function(f"static void {symbol}_block", ["const wf_block *wf_here"]):
            self.line(_LAUNCH)
            for position, param in enumerate(self.parameters(kernel)):
                self.line(f"{param.replace('restrict ', '')} = {self.argument(position)};")
            for axis, extent in reversed(
                list(zip("xyz", kernel.block or [f"blockDim.{x}" for x in "xyz"], strict=True))
            ):
                self.line(f"for (int wf_{axis} = 0; wf_{axis} < {extent}; wf_{axis}++)")
            args = [
                "wf_here, blockIdx, blockDim, gridDim, (wf_dim3){wf_x, wf_y, wf_z}",
                *map(self.names.get, kernel.params),
            ]
            self.line(f"  {symbol}_thread({', '.join(map(str, args))});")
        self.line(f"{self.linkage}const wf_cpu_kernel {symbol} = {{.run_block = {symbol}_block}};\n")

    def print_resumable(self, symbol: str) -> None:
        kernel, start = self.kernel, len(self.lines)
        with self.function(f"static wf_state {symbol}_thread", ["wf_thread *wf_self"]):
            self.line(f"{symbol}_frame *wf_my = ({symbol}_frame *)wf_self;")
            self.line("const wf_block *wf_here = wf_self->block;")
            self.line(f"{_LAUNCH[:-1]}, threadIdx = wf_self->idx;")
            for position, param in enumerate(kernel.params):
                self.line(f"{self.declarator(param)}{self.name(param)} = {self.argument(position)};")
            self.place_arrays()
            dispatch = len(self.lines)
            self.body(kernel.body)
            self.line("return WF_DONE;")
            cases = (f"    case {k}: goto wf_resume_{k};" for k in range(1, len(self.places)))
            self.lines[dispatch:dispatch] = ["  switch (wf_self->resume) {", *cases, "  }"]
        fields = (f"  {field}" for field in self.fields.values())
        self.lines[start:start] = [
            "typedef struct {",
            "  wf_thread wf_head;",
            *fields,
            f"}} {symbol}_frame;",
            "",
        ]
        with self.braces(f"{self.linkage}const wf_cpu_kernel {symbol} =", ";\n"):
            self.line(f".run_thread = {symbol}_thread,")
            self.line(f".frame_bytes = sizeof({symbol}_frame),")
            self.line(f".shared_bytes = {kernel.static_shared_bytes},")
            self.line(f".warp_size = {self.chip.warp_size},")
            self.describe_places()

    def describe_places(self) -> None:
        with self.braces(".places = (const char *const[])", ","):
            for place in self.places:
                self.line(f"{string_literal(str(place.at))},")

    def place_arrays(self) -> None:
        for array in find(self.kernel, n.Allocate):
            buffer = array.buffer
            if buffer.space == "local":
                field = self.field(buffer)
                self.fields[field] = self.array_declaration(array, field)
                continue
            dynamic = array.offset and f"{self.kernel.static_shared_bytes} + {self.text(array.offset)}"
            start = f"wf_here->shared + {dynamic or array.static_offset}"
            self.line(f"{self.declarator(buffer)}{self.name(buffer)} = (void *)({start});")

    def array_declaration(self, array: n.Allocate, name: str) -> str:
        return f"_Alignas(16) {self.type(array.buffer.dtype)} {name}[{max(_length(array), 1)}];"

    def field(self, node: Name) -> str:
        name = identifier(node.name, self.fields)
        self.names[node] = f"wf_my->{name}"
        return name

    def declare(self, node: Name, lifetime: n.Body, by_statement: bool) -> None:
        if contains(lifetime, *self.yields):
            field = self.field(node)
            self.fields[field] = f"{self.declarator(node)}{field};"
        else:
            super().declare(node, lifetime, by_statement)

    # Meeting other threads

    def yield_(self, why: str, stmt: n.Stmt) -> None:
        self.line(f"WF_YIELD({why}, {len(self.places)});")
        self.places.append(stmt)

    def barrier(self, stmt: n.Barrier) -> None:
        self.yield_("WF_AT_WARP" if stmt.scope == "warp" else "WF_AT_BARRIER", stmt)

    def pause(self, stmt: n.Pause) -> None:
        self.yield_("WF_PAUSED", stmt)

    def warp_op(self, stmt: n.WarpOp) -> None:
        value, *lane = stmt.args
        type = stmt.target.type
        offer = a.bitcast(value, type.unsigned) if type.is_float else value
        self.line(f"wf_self->offer = {self.text(offer)};")
        self.yield_("WF_AT_WARP", stmt)
        answer = self.call(t.uint64, f"wf_{stmt.kind}", [Code(t.uint64, "wf_self"), *lane])
        self.assign(stmt.target, reinterpret(a.cast(answer, type.unsigned), type))

    def fence(self, scope: str) -> None:
        self.line("__atomic_thread_fence(__ATOMIC_SEQ_CST);")

    def atomic_carrier(self, stmt: n.Atomic, dtype: DType) -> DType:
        return dtype.unsigned if dtype.is_float and stmt.op != "add" else dtype

    def atomic_access(self, stmt: n.Atomic, type: DType, pointer: str, args: list[str]) -> str:
        if stmt.op in ("load", "store", "exchange"):
            function = f"__atomic_{stmt.op}_n"
        elif stmt.op in ("min", "max", "cas") or type.is_float:
            function = f"wf_atomic_{stmt.op}_{tag(type)}"
            template = _COMPARE_AND_SWAP if stmt.op == "cas" else _UPDATE
            words = {"name": function, "T": self.type(type), "new": _NEW_VALUES.get(stmt.op), "swap": _SWAP}
            self.define(function, lambda: template.format(**words))
        else:
            function = f"__atomic_fetch_{stmt.op}"
        return f"{function}({', '.join([pointer, *args])}, __ATOMIC_{stmt.order.upper()})"

    # Ending

    def return_(self, stmt: n.Return) -> None:
        self.line("return WF_DONE;" if self.resumable else "return;")

    def fail(self, stmt: n.Assert) -> None:
        self.line(f"wf_fail(wf_here->call, WF_CHECK, {self.format_arguments(stmt.message)});")
        self.return_(n.Return())


def _length(array: n.Allocate) -> int:
    assert isinstance(array.size, n.Const), "only dynamic shared memory is sized at run time"
    return int(array.size.value)
