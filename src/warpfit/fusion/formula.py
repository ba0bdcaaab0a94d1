"""What one launch computes at each point of its loops, with no length in it, and how that becomes IR."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.language import values as v
from warpfit.language.context import Callee, Context, kernel_intrinsic
from warpfit.language.python import LOWERED


class Number(NamedTuple):
    """A literal, as text: 1 must differ from 1.0, and 0.0 from -0.0, and NaN must equal itself."""

    text: str

    @staticmethod
    def of(value: t.Number) -> Number:
        return Number(repr(value))

    @property
    def value(self) -> Any:
        return _parsed(self.text)


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Any:
    return float(text) if text.endswith(("inf", "nan")) else ast.literal_eval(text)


class Check(NamedTuple):
    """An operation on `value, start, stop`. It gives the value, and fails unless that is in the range."""

    message: tuple[str | int, ...]  # a number stands for that operand

    def lower_call(self, cx: Context, args: list[Any], keywords: dict[str, Any]) -> Any:
        value, start, stop = args = [cx.hold("position", a.expr(args[0])), *args[1:]]
        inside = a.operate(n.Op.AND, a.compare(n.Op.GE, value, start), a.compare(n.Op.LT, value, stop))
        cx.require(inside, "check", *[x if isinstance(x, str) else args[x] for x in self.message])
        return value


@kernel_intrinsic
def after(cx: Context, value: Any, *checks: Any) -> Any:
    """An operation that gives the value, so that whatever needs it needs the checks too."""
    return value


class Step(NamedTuple):
    kind: Literal[
        "literal",  # `what` is a Number
        "scalar",  # the run-time number with the number `what`
        "index",  # the position along the loop in `axes`
        "read",  # the array with the number `what`, whose axes run along the loops in `axes`
        "gather",  # that array, at the subscripts in `args`
        "total",  # likewise, along a whole axis: `what` is the array's number, the axis and the Monoid
        "apply",  # the operator, intrinsic, Check or dtype `what`
        "fold",  # the total of its argument over the inner loops, under the Monoid `what`
    ]
    what: Any
    dtype: t.DType
    args: tuple[int, ...] = ()  # earlier steps
    axes: tuple[int, ...] = ()


class Write(NamedTuple):
    step: int
    array: int
    axes: tuple[int, ...]


class Formula(NamedTuple):
    """A row is a point of the outer loops, and its elements are the points of the inner ones."""

    steps: tuple[Step, ...]
    outer: tuple[int, ...]  # the numbers of the loops
    inner: tuple[int, ...]
    rounds: tuple[tuple[int, ...], ...]  # the folds: those of a round share one pass over the row
    row_writes: tuple[Write, ...]
    element_writes: tuple[Write, ...]
    part_axis: int | None  # the outer loop that cuts each row into parts
    tallies: tuple[Write, ...] = ()  # each team adds the step to its own row of the array
    kept: int | None = None  # a term of the last round that a CPU keeps, since a write needs it again


def needed_for(steps: Sequence[Step], results: Iterable[int], known: Container[int]) -> set[int]:
    needed = set(results)
    for k in reversed(range(len(steps))):
        if k in needed and k not in known:
            needed.update(steps[k].args)
    return needed


def lower_operation(cx: Context, operation: Any, operands: list[Any]) -> Any:
    if isinstance(operation, t.DType):
        return a.cast(operands[0], operation.with_lanes(a.type_of(operands[0]).lanes))
    return LOWERED.get(operation, operation).lower_call(cx, operands, {})


def _total_along(array: Any, at: Any, axis: int, op: Any) -> Any:
    """In a kernel."""
    line = array[(*at[:axis], slice(None), *at[axis + 1 :])]
    total = line[0]
    for k in range(1, len(line)):
        total = line.dtype(op(total, line[k]))
    return total


@dataclass(frozen=True, eq=False)
class Point(Callee):
    """In a kernel: a place in the loops, and the steps computed there so far. `point[step]` gives one."""

    noun = "a point"
    formula: Formula
    arrays: tuple[Any, ...]
    scalars: tuple[Any, ...]
    index: dict[int, n.Expr]  # by loop
    values: dict[int, Any]  # by step
    lanes: int = 1
    loop_of_lanes: int | None = None

    def lower_subscript(self, index: v.Value) -> v.Value:
        return self.values[index]

    def lower_call(self, cx: Context, args: list[v.Value], keywords: dict[str, v.Value]) -> Point:
        """`point(steps)` is the same point, with these steps computed too."""
        steps = self.formula.steps
        wanted = needed_for(steps, args[0], self.values)
        uses = Counter(k for step in steps for k in step.args)
        uses.update(
            write.step
            for write in self.formula.row_writes + self.formula.element_writes + self.formula.tallies
        )
        point = replace(self, values=dict(self.values))
        for k in sorted(wanted - self.values.keys()):
            value = point._compute(cx, steps[k])
            if isinstance(value, n.Expr):
                named = uses[k] > 1 or steps[k].kind == "read"
                value = cx.hold(self._name(steps[k]), value) if named else cx.bounded(value)
            point.values[k] = value
        return point

    def _compute(self, cx: Context, step: Step) -> Any:
        operands = [self.values[k] for k in step.args]
        match step.kind:
            case "literal":
                return step.what.value
            case "scalar":
                return self.scalars[step.what]
            case "index":
                return self.index[step.axes[0]]
            case "read":
                return cx.load(*self.element(step.what, step.axes))
            case "gather":
                return cx.load(self.arrays[step.what].element(operands))
            case "total":
                array, axis, monoid = step.what
                return cx.call(_total_along, [self.arrays[array], tuple(operands), axis, monoid.op], {})
        return lower_operation(cx, step.dtype, [lower_operation(cx, step.what, operands)])

    def element(self, array: int, axes: tuple[int, ...]) -> tuple[Any, int]:
        """The axis of the lanes goes last."""
        order = sorted(range(len(axes)), key=lambda k: axes[k] == self.loop_of_lanes)
        element = self.arrays[array].transposed(order).element([self.index[axes[k]] for k in order])
        return element, self.lanes if self.loop_of_lanes in axes else 1

    def _name(self, step: Step) -> str:
        if step.kind in ("read", "gather"):
            return str(self.arrays[step.what].buffer.name.removeprefix("array_"))
        return getattr(step.what, "__name__", "value")


@kernel_intrinsic
def origin(cx: Context, formula: Formula, arrays: Any, scalars: Any) -> Any:
    """The point outside all the loops."""
    return Point(formula, arrays, scalars, {}, {})


@kernel_intrinsic
def within(cx: Context, point: Point, loops: tuple[int, ...], index: Any, lanes: int = 1) -> Any:
    """The point at this index of further loops. The lanes lie along the last of them."""
    held = {k: cx.hold(f"i{k}", a.index(x)) for k, x in zip(loops, index, strict=True)}
    point = replace(point, index=point.index | held)
    return replace(point, lanes=lanes, loop_of_lanes=loops[-1]) if lanes > 1 else point


@kernel_intrinsic
def knowing(cx: Context, point: Point, folds: tuple[int, ...], totals: Any) -> Any:
    """The point with these totals, and all that follows from them, so that no inner loop repeats that."""
    held = {k: cx.let("total", total) for k, total in zip(folds, totals, strict=True)}
    known = {*point.values, *held}
    for k, step in enumerate(point.formula.steps):
        if step.kind != "fold" and known.issuperset(step.args) and point.index.keys() >= set(step.axes):
            known.add(k)
    row = replace(point, values=point.values | held).lower_call(cx, [known], {})
    needed = {k for number, step in enumerate(row.formula.steps) if number not in known for k in step.args}
    named = {k: x for k, x in row.values.items() if k in needed and isinstance(x, n.Expr)}
    return replace(row, values=row.values | {k: cx.hold("row_value", x) for k, x in named.items()})


@kernel_intrinsic
def joined(cx: Context, point: Point, row: Point) -> Any:
    """The point, with what its row has learnt since."""
    return replace(point, values=point.values | row.values)


@kernel_intrinsic
def write(cx: Context, point: Point, writes: tuple[Write, ...]) -> None:
    point = point.lower_call(cx, [[x.step for x in writes]], {})
    for step, array, axes in writes:
        element, lanes = point.element(array, axes)
        cx.store(element, a.cast(point.values[step], element.dtype.with_lanes(lanes)))
