"""Views of traced arrays: transpositions, NumPy's basic indexing, and the computed indices of `wf.compute`.

Each can be `read` from an array, or `written` into it, which gives the array's next value.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.fusion.checks import bounds_check, failure, in_bounds
from warpfit.fusion.lengths import Lengths, is_known
from warpfit.fusion.tape import Shape, Tape, broadcast
from warpfit.fusion.varying import Varying, varying
from warpfit.ir import arithmetic as a
from warpfit.ir.view import resolve_slice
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


def spread(tape: Tape, element: Element, extents: Shape) -> Element:
    """Broadcast to these visible extents. Any further axes that it has come first, and have one element."""
    shape, hidden = tape.nodes[element.number].shape, element.hidden
    if shape[hidden:] == extents:
        return element
    shift = hidden + len(extents) - len(shape)
    axes = [k + shift * (k >= hidden) for k in range(len(shape))]
    return Element(tape.arrange(element.number, axes, (*shape[:hidden], *extents)), hidden)


def moved(tape: Tape, element: Element, axes: Sequence[int], extents: Sequence[int]) -> Element:
    """Each visible axis becomes the one in `axes`, unless its extent is 1."""
    number, hidden = element
    places = (*range(hidden), *(hidden + k for k in axes))
    return Element(tape.arrange(number, places, (*tape.nodes[number].shape[:hidden], *extents)), hidden)


class Transposition(NamedTuple):
    order: Sequence[int]

    def read(self, tape: Tape, array: Element) -> Element:
        extents = tape.nodes[array.number].shape[array.hidden :]
        return moved(tape, array, self._inverse, [extents[k] for k in self.order])

    def written(self, tape: Tape, array: Element, value: Element) -> Element:
        return Transposition(self._inverse).read(tape, value)

    @property
    def _inverse(self) -> list[int]:
        return [self.order.index(k) for k in range(len(self.order))]


class Selection(NamedTuple):
    """What a subscript takes from each axis. None adds an axis."""

    picks: list[Element | _Pick | None]

    @staticmethod
    def of(tape: Tape, extents: Shape, items: tuple[Any, ...]) -> Selection:
        items, remaining = _spelled_out(items, len(extents)), iter(extents)
        return Selection([x if x is None else _pick(tape, x, next(remaining)) for x in items])

    @property
    def extents(self) -> Shape:
        kept = [x for x in self.picks if x is None or (isinstance(x, _Pick) and x.stays)]
        return tuple([x.count if x else 1 for x in kept])

    def read(self, tape: Tape, array: Element) -> Element:
        source, picks = _as_view(tape, array.number, self.picks)
        leading, node = self._leading(tape, array), tape.nodes[source]
        shape, axis = (*leading, *self.extents), len(leading)
        if tape.is_vacuous and any(isinstance(x, Element) for x in picks):
            # Nothing is checked, and a kernel may read ahead of a loop that runs no times.
            return Element(tape.gather(tape.convert(tape.number(0), node.dtype), (), shape), axis)
        subscripts = [tape.index(k, node.shape[k], len(shape)) for k in range(array.hidden)]
        for pick in picks:
            if isinstance(pick, Element):
                subscripts.append(_computed(tape, pick, source, len(subscripts), len(shape)))
            elif pick and pick.stays:
                subscripts.append(_stepping(tape, pick, tape.index(axis, pick.count, len(shape))))
            elif pick:
                subscripts.append(tape.number(pick.start))
            axis += pick is None or (isinstance(pick, _Pick) and pick.stays)
        return Element(tape.gather(source, subscripts, shape), len(leading))

    def written(self, tape: Tape, array: Element, value: Element) -> Element:
        """The array, with a value of the selection's shape in its place."""
        if 0 in self.extents:
            return array
        leading, extents = self._leading(tape, array, value), tape.nodes[array.number].shape[array.hidden :]
        hidden, rank, axes = len(leading), len(leading) + len(extents), enumerate(extents)
        subscripts = [tape.index(k, tape.nodes[value.number].shape[k], rank) for k in range(value.hidden)]
        conditions = []
        for pick in self.picks:
            if pick is None:
                subscripts.append(tape.number(0))
                continue
            axis, extent = next(axes)
            position = tape.index(hidden + axis, extent, rank)
            if isinstance(pick, Element):
                target = _computed(tape, pick, array.number, array.hidden + axis, rank)
            elif pick.stays:
                subscripts.append(_nearest(tape, pick, position, extent))
                if pick.count == extent:
                    continue
                tape.requirements.append(
                    (1, pick.count, "in a program, a slice that is updated cannot be empty")
                )
                target = _stepping(tape, pick, subscripts[-1])
            else:
                target = tape.number(pick.start)
            conditions.append(tape.apply(operator.eq, position, target))
        result = tape.gather(value.number, subscripts, (*leading, *extents))
        if conditions:
            chosen = reduce(partial(tape.apply, operator.and_), conditions)
            result = tape.apply(maths.where, chosen, result, with_rank(tape, array, hidden, len(extents)))
        return Element(result, hidden)

    def _leading(self, tape: Tape, *arrays: Element) -> Shape:
        """The hidden axes of these and of the computed subscripts, broadcast together."""
        elements = [*arrays, *[x for x in self.picks if isinstance(x, Element)]]
        hidden = max([x.hidden for x in elements])
        return broadcast(*[tape.nodes[k].shape[:own] + (1,) * (hidden - own) for k, own in elements])


def _spelled_out(items: tuple[Any, ...], ndim: int) -> tuple[Any, ...]:
    """With a slice for each axis that `...` stands for, or that is left out."""
    given, dots = sum(x is not None and x is not ... for x in items), [x is ... for x in items]
    if given > ndim or sum(dots) > 1:
        raise ArgumentError(f"an array of {ndim} dimension(s) got {len(items)} subscripts; give it fewer")
    at = dots.index(True) if any(dots) else len(items)
    return (*items[:at], *[slice(None)] * (ndim - given), *items[at + 1 :])


def _pick(tape: Tape, item: Any, extent: int) -> Element | _Pick:
    if isinstance(item, Element):
        node = tape.nodes[item.number]
        if len(node.shape) > item.hidden or not node.dtype.is_integer:
            raise ArgumentTypeError(
                f"a subscript is one integer, not {node.dtype} of shape {node.shape[item.hidden :]}; look "
                "elements up with wf.compute(shape, lambda i: x[indices[i]]), or choose them with wf.where"
            )
        return item
    try:
        if isinstance(item, bool):
            raise TypeError
        if tape.unknown and not is_known(extent):
            return _pick_later(tape, tape.unknown, item, extent)
        picked = range(extent)[item]
    except IndexError:
        if tape.is_vacuous:
            return Element(tape.number(0), 0)
        raise failure(bounds_check("check the array's shape"), item, 0, extent) from None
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


def _pick_later(tape: Tape, unknown: Lengths, item: Any, extent: Any) -> Element | _Pick:
    """From an axis whose length only the running program knows."""
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        return _slice_later(unknown, extent, *(None if x is None else operator.index(x) for x in parts))
    index = operator.index(item)
    start = index if index >= 0 else unknown.computed(a.add, extent, index)
    if tape.open_axes:  # one of which may be empty
        return Element(tape.number(start), 0)
    tape.requirements.append((max(index + 1, -index), extent, f"an axis is too short for the index {index}"))
    return _Pick(start, 1, 1, False)


def _slice_later(
    unknown: Lengths, extent: Any, first: Any = None, stop: Any = None, step: Any = None
) -> _Pick:
    if step is not None and step < 0:  # as a slice of the reversed axis
        ahead = _slice_later(unknown, extent, _from_end(first), _from_end(stop), -step)
        return ahead._replace(start=unknown.computed(_mirrored, extent, ahead.start), step=step)
    if not first and stop is None and step in (None, 1):
        return _Pick(0, 1, extent, True)
    start, count = (unknown.computed(_of_slice, extent, first, stop, step, part) for part in (0, 1))
    return _Pick(start, step or 1, count, True)


def _of_slice(extent: Any, first: Any, stop: Any, step: Any, part: int) -> Any:
    return resolve_slice(slice(first, stop, step), extent)[part]


def _from_end(index: int | None) -> int | None:
    return None if index is None else ~index


def _mirrored(extent: Any, position: Any) -> Any:
    return a.sub(a.sub(extent, 1), position)


def _as_view(tape: Tape, source: int, picks: list[Any]) -> tuple[int, list[Any]]:
    """An argument's own library slices it, so that the launch can still read it in vectors."""
    node = tape.nodes[source]
    if node.kind != "input" or not node.size or tape.unknown:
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


def _stepping(tape: Tape, pick: _Pick, position: int) -> int:
    """From a position among those picked to the one in the array."""
    if pick.step != 1:
        position = tape.apply(operator.mul, position, tape.number(pick.step))
    return tape.apply(operator.add, position, tape.number(pick.start)) if pick.start else position


def _nearest(tape: Tape, pick: _Pick, position: int, extent: int) -> int:
    """The inverse of `_stepping`. A position that is not picked gets one that is."""
    if pick.start:
        position = tape.apply(operator.sub, position, tape.number(pick.start))
    if pick.step != 1:
        position = tape.apply(operator.floordiv, position, tape.number(pick.step))
    if pick.count == extent:
        return position
    count = pick.count
    last = tape.number(
        tape.unknown.computed(_last, count) if tape.unknown and not is_known(count) else varying(count - 1)
    )
    return tape.apply(maths.minimum, tape.apply(maths.maximum, position, tape.number(0)), last)


def _last(count: Any) -> Any:
    return a.greatest(a.sub(count, 1), 0)


def _computed(tape: Tape, index: Element, source: int, axis: int, rank: int) -> int:
    node = tape.nodes[index.number]
    extent = tape.nodes[source].shape[axis]
    if node.kind == "index" and (node.size <= extent if is_known(node.size, extent) else node.size == extent):
        return tape.index(node.what, node.size, rank)
    return in_bounds(tape, with_rank(tape, index, rank, 0), source, axis)
