"""Subscripts of traced arrays: NumPy's basic indexing, and the computed indices of `wf.compute`."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.fusion.tape import Tape, broadcast
from warpfit.fusion.varying import Varying, varying
from warpfit.ir import types as t
from warpfit.language import maths


class Element(NamedTuple):
    """A node whose first axes are those of the enclosing `wf.compute` calls, which the author cannot see."""

    number: int
    hidden: int


class _Pick(NamedTuple):
    """Evenly spaced positions along an axis."""

    start: int
    step: int
    count: int  # type: ignore[assignment]
    stays: bool  # the result has an axis for them


def with_rank(tape: Tape, element: Element, hidden: int, ndim: int) -> int:
    """A node that broadcasts as one with this many hidden and visible axes."""
    shape, mine = tape.nodes[element.number].shape, element.hidden
    padding = hidden + ndim - len(shape)
    if not (mine and padding):
        return element.number
    axes = [k + padding * (k >= mine) for k in range(len(shape))]
    return tape.arrange(element.number, axes, (*shape[:mine], *[1] * padding, *shape[mine:]))


def subscript(tape: Tape, array: Element, items: tuple[Any, ...]) -> Element:
    shape = tape.nodes[array.number].shape
    items, extents = _spelled_out(items, len(shape) - array.hidden), iter(shape[array.hidden :])
    picks = [x if x is None else _checked(tape, x, next(extents)) for x in items]
    source, picks = _as_view(tape, array.number, picks)

    computed = [x for x in picks if isinstance(x, Element)]
    hidden = max(x.hidden for x in (array, *computed))
    leading = [
        tape.nodes[x.number].shape[: x.hidden] + (1,) * (hidden - x.hidden) for x in (array, *computed)
    ]
    result = list(broadcast(*leading))
    rank = hidden + sum(x is None or (isinstance(x, _Pick) and x.stays) for x in picks)
    subscripts = [tape.index(k, shape[k], rank) for k in range(array.hidden)]
    for pick in picks:
        if isinstance(pick, Element):
            subscripts.append(_clamped(tape, pick, source, len(subscripts), rank))
        elif pick:
            subscripts.append(_stepping(tape, pick, len(result), rank))
        if pick is None or (isinstance(pick, _Pick) and pick.stays):
            result.append(pick.count if pick else 1)
    return Element(tape.gather(source, subscripts, tuple(result)), hidden)


def _spelled_out(items: tuple[Any, ...], ndim: int) -> tuple[Any, ...]:
    """With a slice for each axis that `...` stands for, or that is left out."""
    given, dots = sum(x is not None and x is not ... for x in items), [x is ... for x in items]
    if given > ndim or sum(dots) > 1:
        raise ArgumentError(f"an array of {ndim} dimension(s) got {len(items)} subscripts; give it fewer")
    at = dots.index(True) if any(dots) else len(items)
    return (*items[:at], *[slice(None)] * (ndim - given), *items[at + 1 :])


def _checked(tape: Tape, item: Any, extent: int) -> Element | _Pick:
    if isinstance(item, Element):
        node = tape.nodes[item.number]
        if len(node.shape) > item.hidden or not node.dtype.is_integer:
            raise ArgumentTypeError(
                f"a subscript is one integer, not {node.dtype} of shape {node.shape[item.hidden :]}; look "
                "elements up with wf.compute(shape, lambda i: x[indices[i]]), or choose them with wf.where"
            )
        if not extent and node.size:
            raise ArgumentError("an axis with no elements cannot be indexed; test for that first")
        return item
    try:
        if isinstance(item, bool):
            raise TypeError
        picked = range(extent)[item]
    except IndexError:
        raise ArgumentError(f"{item} is out of bounds for an axis of {extent}; check the shape") from None
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"{item!r} is no subscript; use an integer, a slice, None or ...") from None
    written = item.start or 0 if isinstance(item, slice) else item
    start = picked.start if isinstance(picked, range) else picked
    start = start if start == written and not isinstance(written, Varying) else varying(start)
    return (
        _Pick(start, picked.step, len(picked), True)
        if isinstance(picked, range)
        else _Pick(start, 1, 1, False)
    )


def _as_view(tape: Tape, source: int, picks: list[Any]) -> tuple[int, list[Any]]:
    """An argument's own library slices it, so that the launch can still read it in vectors."""
    node = tape.nodes[source]
    if node.kind != "input" or not node.size:
        return source, picks
    viewed = [isinstance(x, _Pick) and x.step > 0 for x in picks]  # PyTorch has no negative steps
    slices = tuple(
        slice(x.start, x.start + x.count * x.step, x.step) if in_view else slice(None)
        for x, in_view in zip(picks, viewed, strict=True)
        if x is not None
    )
    if any(len(range(extent)[x]) != extent for x, extent in zip(slices, node.shape, strict=True)):
        source = tape.input(tape.names[node.what], tape.arrays[node.what][slices], (source, repr(slices)))
    return source, [x._replace(start=0, step=1) if done else x for x, done in zip(picks, viewed, strict=True)]


def _stepping(tape: Tape, pick: _Pick, axis: int, rank: int) -> int:
    if not pick.stays:
        return tape.number(pick.start)
    position = tape.index(axis, pick.count, rank)
    if pick.step != 1:
        position = tape.apply(operator.mul, position, tape.number(pick.step))
    return tape.apply(operator.add, position, tape.number(pick.start)) if pick.start else position


def _clamped(tape: Tape, index: Element, source: int, axis: int, rank: int) -> int:
    node, extent = tape.nodes[index.number], tape.nodes[source].shape[axis]
    if node.kind == "index" and node.size <= extent:
        return tape.index(node.what, node.size, rank)
    position = tape.convert(with_rank(tape, index, rank, 0), t.weak_int)
    last = tape.scalar(extent - 1, ("last", source, axis))
    return tape.apply(maths.minimum, tape.apply(maths.maximum, position, tape.number(0)), last)
