"""Local or shared arrays that change places at run time, as in `old, new = new, old`.

Those that one name may hold are cut from a single allocation, so that the name is only an offset.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.view import View
from warpfit.language import values as v
from warpfit.language.values import Value

Groups = dict[int, frozenset[int]]  # for each allocation, by its number in the kernel, those in its arena
_ALIGNMENT = 16


class _Offset(NamedTuple):
    offset: Any


class Place(_Offset):
    """Each arena has a subclass."""

    first: ClassVar[View]


class Arenas:
    """Those of one attempt at lowering a kernel. `groups` lasts from one attempt to the next."""

    def __init__(self, groups: Groups) -> None:
        self.groups, self.has_changed = groups, False
        self._numbers: dict[n.Buffer, int] = {}
        self._places: dict[n.Buffer | frozenset[int], type[Place]] = {}
        self._count = 0

    def allocate(self, shape: list[Any], itemsize: int, allocate: Callable[[list[Any]], View]) -> View:
        number, self._count = self._count, self._count + 1
        if not (group := self.groups.get(number)):
            array = allocate(shape)
            self._numbers[array.buffer] = number
            return array
        extents = [*map(a.index, shape)]
        spacing = a.mul(a.ceil_div(a.product(extents), _ALIGNMENT // itemsize), _ALIGNMENT // itemsize)
        if group not in self._places:
            first = View.dense(allocate([a.mul(spacing, len(group))]).buffer, extents)
            self._places[group] = self._places[first.buffer] = type("Place", (Place,), {"first": first})
        return as_arrays(self._places[group](a.mul(spacing, sorted(group).index(number))))  # type: ignore[no-any-return]

    def gather(self, values: Iterable[Value]) -> None:
        """These may change places. The next attempt puts those that are alike in one arena."""
        alike = defaultdict[Any, set[int]](set)
        for x in (leaf for value in values for leaf in v.leaves(value)):
            if isinstance(x, View) and x.is_dense and x.buffer in self._numbers and (shape := _known(x)):
                alike[x.buffer.space, x.dtype, shape].add(self._numbers[x.buffer])
        for numbers in alike.values():
            if len(numbers) > 1:
                self.groups |= dict.fromkeys(numbers, frozenset(numbers))
                self.has_changed = True

    def as_places(self, value: Value) -> Value:
        def place(leaf: Value, _: v.Path) -> Value:
            kind = self._places.get(leaf.buffer) if isinstance(leaf, View) else None
            is_whole = kind and len(leaf.origin) == 1 and _known(leaf) == _known(kind.first)
            return kind(v.normalise(leaf.origin[0].index)) if kind and is_whole else leaf

        return v.map_leaves(place, value) if self._places else value


def as_arrays(value: Value) -> Value:
    if isinstance(value, Place):
        return replace(value.first, origin=(n.Axis(a.index(value.offset), a.expr(1)),), is_dense=False)
    return v.like(value, [*map(as_arrays, v.fields(value))]) if isinstance(value, tuple) else value


def _known(array: View) -> tuple[Any, ...] | None:
    """The extents and the strides."""
    layout = tuple(x.value for x in (*array.shape, *array.strides) if isinstance(x, n.Const))
    return layout if len(layout) == 2 * array.ndim else None
