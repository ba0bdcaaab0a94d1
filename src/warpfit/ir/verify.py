"""The rules that well-formed IR keeps. A breach is a bug in whatever built or changed it."""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

from warpfit.errors import Error
from warpfit.ir import nodes as n, types as t
from warpfit.ir.nodes import Op
from warpfit.ir.visit import bodies, children, contains, find, operands, targets, walk

_HOST_ONLY = (n.Launch, n.Read, n.Resident)
_DEVICE_ONLY = (
    n.Load, n.Store, n.Atomic, n.WarpOp, n.Barrier, n.Fence, n.GridFor, n.LaunchIndex,
    n.AwaitCopies, n.Native,
)  # fmt: skip


class MalformedIR(Error):
    pass


class _Summary(NamedTuple):
    """What a node that keeps the rules in itself asks of the statements around it, and gives to them."""

    uses: frozenset[n.Node] = frozenset()
    defines: frozenset[n.Node] = frozenset()
    jumps: frozenset[n.Label | None] = frozenset()  # None is the innermost loop


Sound = dict[type, dict[n.Node, _Summary]]  # by the kind of function


def verify(module: n.Module, sound: Sound | None = None) -> None:
    """`sound` remembers what has passed, since a pass leaves most nodes as they were."""
    sound = {} if sound is None else sound
    for function in (module.host, *module.kernels):
        verifier = _Verifier(module, function, sound.setdefault(type(function), {}))
        whole = verifier.in_order([_Summary(defines=frozenset(function.params))], function.body)
        for stmt in find(function, n.Stmt) if whole.uses else ():
            for unknown in whole.uses.intersection(walk(operands(stmt))):
                verifier.at = stmt.at
                verifier.expect(False, f"{getattr(unknown, 'name', '')} is used before it is defined")
        verifier.expect(None not in whole.jumps, "a jump is outside any loop")
        verifier.expect(not whole.jumps, "an exit is outside its block")


def _serves(stored: t.DType, used: t.DType) -> bool:
    return stored is used or (stored, used) == (t.bool_, t.uint8)


class _Verifier:
    def __init__(self, module: n.Module, function: n.Function, sound: dict[n.Node, _Summary]) -> None:
        self.module, self.sound = module, sound
        self.function = function
        self.misplaced = _HOST_ONLY if isinstance(function, n.Kernel) else _DEVICE_ONLY
        self.at = n.NOWHERE

    def expect(self, holds: object, rule: str) -> None:
        if not holds:
            raise MalformedIR(f"{self.function.name}, {self.at}: {rule}")

    def in_order(self, first: list[_Summary], body: n.Body) -> _Summary:
        uses, defines, jumps = set[n.Node](), set[n.Node](), set[n.Label | None]()
        for part in chain(first, map(self.summary, body)):
            uses |= part.uses - defines
            for again in defines & part.defines:
                self.expect(getattr(again, "mutable", True), f"{getattr(again, 'name', '')} is defined twice")
            defines |= part.defines
            jumps |= part.jumps
        return _Summary(frozenset(uses), frozenset(defines), frozenset(jumps))

    def summary(self, node: n.Node) -> _Summary:
        if node not in self.sound or contains(node, n.Launch):  # whose kernel may have changed
            self.sound[node] = self.statement(node) if isinstance(node, n.Stmt) else self.reading(node)
        return self.sound[node]

    def reading(self, node: n.Node) -> _Summary:
        self.expect(not isinstance(node, self.misplaced), f"a {type(node).__name__} cannot stand here")
        parts = [
            self.summary(x).uses for x in (operands(node) if isinstance(node, n.Stmt) else children(node))
        ]
        self.node(node)
        return _Summary(frozenset([node] * isinstance(node, (n.Var, n.Buffer))).union(*parts))

    def statement(self, stmt: n.Stmt) -> _Summary:
        self.at = stmt.at
        made = frozenset([stmt.buffer] if isinstance(stmt, n.Allocate) else [])
        jumps = [getattr(stmt, "label", None)] * isinstance(stmt, (n.Break, n.Continue, n.Exit))
        own = _Summary(self.reading(stmt).uses - made, made.union(targets(stmt)), frozenset(jumps))
        if not bodies(stmt):
            return own
        whole = self.in_order([own], sum(bodies(stmt), ()))
        ends_here = [] if isinstance(stmt, n.If) else [getattr(stmt, "label", None)]
        return whole._replace(jumps=whole.jumps.difference(ends_here))

    def node(self, node: n.Node) -> None:
        match node:
            case n.Const(type, value):
                self.expect(repr(t.convert(value, type)) == repr(value), f"{value!r} is no {type}")
            case n.Apply():
                self.apply(node)
            case n.Math(type, _, args):
                self.expect(
                    type.is_float and all(x.type is type for x in args), "maths takes floats of one type"
                )
            case n.Cast(type, value) | n.Bitcast(type, value):
                self.expect(type.lanes == value.type.lanes, "a cast changes the number of lanes")
            case n.Pack(type, lanes):
                self.expect(len(lanes) in (1, type.lanes), "a vector has the wrong number of lanes")
                self.expect(all(x.type is type.scalar for x in lanes), "a lane has the wrong type")
            case n.Axis(index, stride):
                self.expect(index.type.is_integer and stride.type.is_integer, "an index is no integer")
            case n.Load(type, address) | n.Store(address, n.Expr(type)) | n.Read(n.Expr(type), address):
                self.expect(
                    _serves(address.buffer.dtype, type.scalar), f"{address.buffer.name} holds no {type}"
                )
            case n.Atomic(address=address, args=args):
                self.expect(all(x.type is address.buffer.dtype for x in args), "an atomic has mixed types")
            case n.Assign(target, value):
                self.expect(target.type is value.type, f"{target.name} is {target.type}, not {value.type}")
            case n.If(condition) | n.While(condition) | n.Assert(condition):
                self.expect(condition.type is t.bool_, "a condition is no bool")
            case n.Launch():
                self.launch(node)

    def apply(self, node: n.Apply) -> None:
        args = node.args
        if node.op is Op.SELECT:
            self.expect(args[0].type.kind == "bool", "a selection's condition is no bool")
            args = args[1:]
        self.expect(all(x.type is args[0].type for x in args), f"{node.op.name} has mixed operands")
        if node.op in n.COMPARISONS:
            self.expect(node.type is t.bool_.with_lanes(args[0].type.lanes), "a comparison gives no bool")
        elif node.op not in (*n.BIT_COUNTS, Op.ANY):
            self.expect(node.type is args[0].type, f"{node.op.name} changes its operands' type")

    def launch(self, launch: n.Launch) -> None:
        params = self.module.kernel(launch.kernel).params
        self.expect(len(params) == len(launch.args), f"{launch.kernel} gets the wrong number of arguments")
        for param, arg in zip(params, launch.args, strict=True):
            wanted = param.type if isinstance(param, n.Var) else param.dtype
            given = arg.type if isinstance(arg, n.Expr) else find(arg, n.Buffer)[0].dtype
            self.expect(
                _serves(given, wanted), f"{launch.kernel} takes {param.name} as {wanted}, not {given}"
            )
