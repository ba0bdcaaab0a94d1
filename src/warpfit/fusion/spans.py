"""What the host knows of the integers on a tape, from its shapes and its run-time numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from warpfit.fusion.lengths import Length, is_known
from warpfit.fusion.tape import Node, Shape, Tape
from warpfit.ir import types as t
from warpfit.language import maths

LONGEST = 1 << 56  # that an unknown extent can be


class Line(NamedTuple):
    """An affine function of the position."""

    first: int  # its value where every index is 0
    slopes: dict[int, int]  # by axis, counted from the end as in broadcasting


class Span(NamedTuple):
    """No element is outside these bounds. If the elements lie on a line, some reach each bound."""

    low: int
    high: int
    line: Line | None = None


def span_of(tape: Tape, number: int) -> Span:
    spans = tape.spans
    for node in tape.nodes[len(spans) : number + 1]:
        spans.append(None if node.dtype.is_float else _span(tape, node, [spans[k] for k in node.args]))
    span: Span = spans[number]
    return span


def _span(tape: Tape, node: Node, args: Sequence[Any]) -> Span:
    found = None
    match node.kind:
        case "literal":
            return _point(int(node.what.value))
        case "scalar":
            if is_known(value := tape.scalars[node.what]):
                return _point(int(value))
            found = Span(0, LONGEST) if isinstance(value, Length) else None
        case "index":
            return _along(Line(0, {node.what - len(node.shape): 1}), node.shape)
        case "gather":
            source, *subscripts = args
            if not (source.line and all(subscripts[k].line for k in source.line.slopes)):
                return Span(source.low, source.high)
            terms = [(slope, subscripts[k].line) for k, slope in source.line.slopes.items()]
            return _along(_sum(source.line.first, *terms), node.shape)
        case "apply" if node.dtype.is_integer and None not in args:
            line = _line(node.what, *[x.line for x in args]) if all(x.line for x in args) else None
            found = _along(line, node.shape) if line else _bounds(node.what, *args)
    if found is None or found.low < node.dtype.min or found.high > node.dtype.max:  # it may wrap
        return Span(node.dtype.min, node.dtype.max)
    return _point(found.low) if found.low == found.high else found


def _point(value: int) -> Span:
    return Span(value, value, Line(value, {}))


def _along(line: Line, shape: Shape) -> Span:
    low = high = line.first
    for axis, slope in line.slopes.items():
        rise = slope * (max(shape[axis] - 1, 0) if is_known(shape[axis]) else LONGEST)
        low, high = (low + rise, high) if rise < 0 else (low, high + rise)
    return Span(low, high, line if is_known(*[shape[axis] for axis in line.slopes]) else None)


def _sum(first: int, *terms: tuple[int, Line]) -> Line:
    slopes: dict[int, int] = {}
    for factor, line in terms:
        first += factor * line.first
        for axis, slope in line.slopes.items():
            slopes[axis] = slopes.get(axis, 0) + factor * slope
    return Line(first, slopes)


def _line(operation: Any, x: Line, *others: Line) -> Line | None:
    if isinstance(operation, t.DType):
        return x
    if operation is operator.neg:
        return _sum(0, (-1, x))
    if operation in (operator.add, operator.sub):
        return _sum(0, (1, x), (operation(0, 1), others[0]))
    if operation is operator.mul and not (x.slopes and others[0].slopes):
        return _sum(0, (others[0].first, x) if x.slopes else (x.first, others[0]))
    return None


# With one argument fixed, each only rises or only falls with the other.
_MONOTONIC: dict[Any, Callable[[int, int], int]] = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    operator.floordiv: operator.floordiv,
    maths.minimum: min,
    maths.maximum: max,
}


def _bounds(operation: Any, x: Span, *others: Span) -> Span | None:
    if isinstance(operation, t.DType):
        return x
    if operation is operator.abs:
        return Span(max(x.low, -x.high, 0), max(-x.low, x.high))
    if operation is maths.where:
        return Span(min(y.low for y in others), max(y.high for y in others))
    if len(others) != 1:
        return None
    (y,) = others
    if operation in (operator.floordiv, operator.mod) and y.low <= 0:
        return None
    if operation is operator.mod:
        return Span(0, y.high - 1)
    if operation is operator.and_ and y.low >= 0:
        return Span(0, y.high)
    if function := _MONOTONIC.get(operation):
        corners = [function(left, right) for left in x[:2] for right in y[:2]]
        return Span(min(corners), max(corners))
    return None
