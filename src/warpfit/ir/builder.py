"""Building statements. The Python front end drives this, and so can any other generator of kernels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.arithmetic import Operand
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.view import View
from warpfit.ir.visit import is_stable, walk

# A larger expression gets a name, so that no tree is deep and repeating a subtree never compounds.
_MOST_NODES = 128
_TOO_MANY_ELEMENTS = 1 << 56


class Builder:
    """Appends statements to the innermost open body. `at` is the source position that they get."""

    def __init__(self, at: n.Location = n.NOWHERE) -> None:
        self.statements: list[n.Stmt] = []
        self.at = at._replace(checked=False)  # only the author's own code is checked

    def emit(self, stmt: n.Stmt) -> None:
        self.statements.append(replace(stmt, at=self.at))

    @property
    def body(self) -> n.Body:
        return tuple(self.statements)

    # Variables

    def let(self, name: str, value: Operand, mutable: bool = False) -> n.Var:
        var = n.Var(a.type_of(value), name, mutable)
        self.assign(var, value)
        return var

    def assign(self, var: n.Var, value: Operand) -> None:
        self.statements.append(n.Assign(var, a.coerce(value, var.type, self.at), at=self.at))

    def hold(self, name: str, value: Expr) -> Expr:
        """The present value, in a form that is cheap to repeat and that nothing later can change."""
        simple = isinstance(value, (n.Const, n.LaunchIndex)) or (
            isinstance(value, n.Var) and not value.mutable
        )
        return value if simple else self.let(name, value)

    def freeze(self, name: str, value: Expr) -> Expr:
        """The present value, in a form that nothing later can change."""
        return self.bounded(value, name) if is_stable(value) else self.let(name, value)

    def bounded(self, value: Expr, name: str = "part") -> Expr:
        """The value, in a form that a larger expression can be built on."""
        return value if len(walk(value)) <= _MOST_NODES else self.let(name, value)

    def extreme(self, op: Op, left: Operand, right: Operand) -> Expr:
        """MIN or MAX as NumPy has them: a NaN on either side wins."""
        one, other = a.promoted(left, right, at=self.at)
        if not a.type_of(right).is_float or (isinstance(other, n.Const) and other.value == other.value):
            return a.operate(op, one, other)
        other = self.hold("other", other)
        return a.select(a.compare(Op.NE, other, other), other, a.operate(op, one, other))

    # Control flow

    @contextmanager
    def nested(self) -> Iterator[list[n.Stmt]]:
        """Collects statements apart from the open body."""
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer

    @contextmanager
    def _around(self, stmt: n.If | n.While | n.For | n.GridFor, field: str = "body") -> Iterator[None]:
        at = self.at
        with self.nested() as body:
            yield
        self.statements.append(replace(stmt, at=at, **{field: tuple(body)}))  # type: ignore[arg-type]

    @contextmanager
    def if_(self, condition: Operand) -> Iterator[None]:
        with self._around(n.If(a.truth(condition), ()), "then"):
            yield

    @contextmanager
    def else_(self) -> Iterator[None]:
        branch = self.statements.pop()
        assert isinstance(branch, n.If), "else_ follows if_"
        self.at = branch.at
        with self._around(branch, "otherwise"):
            yield

    @contextmanager
    def while_(self, condition: Operand) -> Iterator[None]:
        with self._around(n.While(a.truth(condition), ())):
            yield

    @contextmanager
    def for_(self, name: str, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[n.Var]:
        var = n.Var(t.weak_int, name)
        last, stride = self.freeze(f"{name}_stop", a.index(stop)), self.freeze(f"{name}_step", a.index(step))
        with self._around(n.For(var, a.index(start), last, stride, ())):
            yield var

    @contextmanager
    def grid(self, names: Sequence[str], extents: Sequence[Operand]) -> Iterator[tuple[n.Var, ...]]:
        indices = tuple(n.Var(t.weak_int, name) for name in names)
        stops = (self.freeze(f"{name}_stop", a.index(x)) for name, x in zip(names, extents, strict=True))
        with self._around(n.GridFor(indices, tuple(stops), ())):
            yield indices

    def require(self, condition: Expr, failure: n.Failure, *message: str | Operand) -> None:
        if not (isinstance(condition, n.Const) and condition.value):
            parts = (part if isinstance(part, str) else n.Field(a.expr(part)) for part in message)
            self.emit(n.Assert(condition, tuple(parts), failure))

    # Memory

    def allocate(self, buffer: n.Buffer, shape: Sequence[Operand], zeroed: bool = False) -> View:
        extents = [self.hold(f"{buffer.name}_len", a.index(extent)) for extent in shape]
        if any(isinstance(extent, n.Const) and extent.value < 0 for extent in extents):
            raise CompileError("an array cannot have a negative extent; check the shape")
        self.emit(n.Allocate(buffer, capped_product(extents), zeroed))
        return View.dense(buffer, extents)

    def load(self, element: View, lanes: int = 1, aligned: bool = False) -> Expr:
        type = a.vector_type(element.dtype, lanes)
        return n.Load(type, self._address(element, type, aligned))

    def store(self, element: View, value: Operand, aligned: bool = False) -> None:
        converted = a.coerce(value, element.dtype.with_lanes(a.type_of(value).lanes), self.at)
        self.emit(n.Store(self._address(element, converted.type, aligned), converted))

    def copy_async(self, target: View, source: View, lanes: int, aligned: bool) -> None:
        value = self.load(source, lanes, aligned)
        self.emit(n.Store(self._address(target, value.type, aligned), value, is_async=True))

    def _address(self, element: View, type: t.DType, aligned: bool) -> n.Address:
        if type.lanes > 1 and not element.origin:
            raise CompileError("a vector runs along an axis, and this array has none; access one element")
        return element.address(self.at, aligned)

    def atomic(self, op: n.AtomicOp, element: View, *values: Operand, order: n.Order = "relaxed") -> n.Var:
        if element.buffer.space == "local":
            raise CompileError("a local array belongs to one thread; use plain indexing on it")
        if op in ("and", "or", "xor") and element.dtype.is_float:
            raise CompileError(f"atomic_{op} needs an integer array, not {element.dtype}; use wf.atomic_cas")
        old = n.Var(element.dtype, "value" if op == "load" else "old")
        args = tuple(a.coerce(value, element.dtype, self.at) for value in values)
        self.emit(n.Atomic(None if op == "store" else old, op, element.address(self.at), args, order))
        return old

    # Warps

    def warp_op(self, kind: n.WarpKind, value: Operand, *lane: Operand) -> Expr:
        """A shuffle or a reduction. Hardware exchanges 32 or 64 bits, so other types travel converted."""
        type = a.type_of(value)
        if type.lanes > 1:
            vector = self.hold("lanes", a.expr(value))
            return a.pack([self.warp_op(kind, a.lane(vector, k), *lane) for k in range(type.lanes)])
        if type is t.bool_ and kind == "sum":
            type = t.weak_int
        carrier = type if type.bits >= 32 else t.float32 if type.is_float else t.int32
        result = n.Var(carrier, "theirs" if lane else f"warp_{kind}")
        lanes = (a.cast(a.index(position), t.int32) for position in lane)
        self.emit(n.WarpOp(result, kind, (a.cast(value, carrier), *lanes)))
        return a.cast(result, type)

    def ballot(self, condition: Operand, warp_size: int) -> Expr:
        votes = n.Var(t.uint64 if warp_size > 32 else t.uint32, "votes")
        self.emit(n.WarpOp(votes, "ballot", (a.truth(condition),)))
        return votes

    def match(self, value: Operand, bits: int, warp_size: int) -> Expr:
        peers = n.Var(t.uint64 if warp_size > 32 else t.uint32, "peers")
        self.emit(n.WarpOp(peers, "match", (a.cast(a.index(value), t.uint32), a.cast(bits, t.int32))))
        return peers


def capped_product(extents: Sequence[Expr]) -> Expr:
    """A size that is too large stays too large, and never wraps round to one that can be allocated."""

    def times(count: Expr, extent: Expr) -> Expr:
        most = a.greatest(a.floor_div(_TOO_MANY_ELEMENTS, a.greatest(extent, 1)), 1)
        return a.mul(a.least(count, most), extent)

    return reduce(times, [a.greatest(extent, 0) for extent in extents] or [a.expr(1)])


def launch_index(kind: n.IndexKind, axis: int, block: tuple[int, int, int] | None, rank: int) -> Expr:
    """A thread's position or a launch's size, constant where the launch's shape settles it."""
    if kind == "block_dim" and block:
        return a.expr(block[axis])
    if axis >= rank or (kind == "thread_idx" and block and block[axis] == 1):
        return a.expr(int(kind.endswith("dim")))
    return n.LaunchIndex(t.weak_int, kind, axis)


def linear_index(kind: n.IndexKind, block: tuple[int, int, int] | None, rank: int) -> Expr:
    """The thread's number in its block, or the block's in the grid, with x varying fastest."""
    size: n.IndexKind = "block_dim" if kind == "thread_idx" else "grid_dim"
    number = a.expr(0)
    for axis in (2, 1, 0):
        scaled = a.operate(Op.MUL, number, launch_index(size, axis, block, rank))
        number = a.add(scaled, launch_index(kind, axis, block, rank))
    return number
