"""Orders a nest's loops as its arrays lie in memory, and merges those that are contiguous in all of them."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import NamedTuple

from warpfit.fusion.choices import Work
from warpfit.fusion.lengths import Unknown, estimate
from warpfit.fusion.nests import Access, Nest
from warpfit.fusion.tape import Shape

Group = tuple[int, ...]  # loops that have become one


class Operand(NamedTuple):
    """The array of a node, with its axes put in this order and then merged into this shape."""

    array: int
    order: tuple[int, ...]
    shape: Shape


class Layout:
    def __init__(self, nest: Nest, read_later: Collection[int] = ()) -> None:
        self.nest, self.nodes, self.loops, self.read_later = nest, nest.nodes, nest.loops, read_later
        self.reads = [x for x in nest.of_kind("input", "stored") if x.is_plain]
        self.gathers = [x for x in nest.of_kind("input", "stored") if not x.is_plain]
        self.gathers += nest.of_kind("totalled")
        self.order = self._slowest_first()
        parts = [self.loops.part] * (self.loops.part is not None)
        self.work = Work(
            rows=estimate(self.loops.count_of([k for k in self.loops.outer if k not in parts])),
            length=estimate(self.loops.count_of(self.loops.inner)),
            columns=estimate(
                self.loops.count_of([*takewhile(self.loops.outer.__contains__, self.order[::-1])])
            ),
            is_parted=bool(parts),
            is_final=any(self.nodes[self.array_of(x)].kind == "parts" for x in self._terms()),
        )

    def _terms(self) -> list[Access]:
        return [self.nest.operands[fold][0] for fold in self.nest.of_kind("reduce")]

    def _slowest_first(self) -> list[int]:
        """As in the first array that all the loops step through, or else as the author wrote the axes."""
        order = list(self.loops.elements)
        for strides in map(self._read_strides, self.reads):
            if all(strides.get(k) for k in order):
                order.sort(key=lambda k: -min(abs(estimate(strides[k])), Unknown.guess))
                break
        return order if self.loops.part is None else [self.loops.part, *order]

    def array_of(self, access: Access) -> int:
        node = self.nodes[access.node]
        return node.what if node.kind == "stored" else access.node

    def axis_order(self, root: Access) -> tuple[int, ...]:
        """Of a new array's axes in memory. A result lies as the inputs do, as in NumPy."""
        if root.node in self.read_later:
            return tuple(range(len(root.subscripts)))
        ranked = iter(sorted(root.loops, key=self.order.index))
        return tuple(
            axis if x is None else root.subscripts.index(next(ranked))
            for axis, x in enumerate(root.subscripts)
        )

    def _read_strides(self, read: Access) -> dict[int, int]:
        node = self.nodes[read.node]
        return _by_loop(
            read, node.axes if node.kind == "input" else _dense(node.shape, range(len(node.shape)))
        )

    def groups(self) -> list[Group]:
        """The loops of the launch. Vectors lie along the last."""
        writes = [_by_loop(x, _dense(self.nodes[x.node].shape, self.axis_order(x))) for x in self.nest.roots]
        arrays = [*map(self._read_strides, self.reads), *writes]
        counted = {self.loops.part}.union(*[x.loops for x in (*self.nest.of_kind("index"), *self.gathers)])

        def is_contiguous(slow: int, fast: int) -> bool:
            steps = self.loops.extents[fast]
            return counted.isdisjoint((slow, fast)) and all(
                (slow in x) == (fast in x) and x.get(slow, 0) == x.get(fast, 0) * steps for x in arrays
            )

        def merged(loops: Collection[int]) -> list[Group]:
            groups: list[Group] = []
            for k in (k for k in self.order if k in loops):
                groups.append((*groups.pop(), k) if groups and is_contiguous(groups[-1][-1], k) else (k,))
            return groups

        outer, inner = merged(self.loops.outer), merged(self.loops.inner)
        return inner + outer if self.work.is_abreast else outer + inner

    def view(self, access: Access, groups: Sequence[Group]) -> tuple[Operand, tuple[int, ...]]:
        """The array with an axis for each group that steps through it, and the numbers of those."""
        used = tuple(number for number, group in enumerate(groups) if group[0] in access.loops)
        order = [access.subscripts.index(k) for number in used for k in groups[number]]
        for axis in (axis for axis, x in enumerate(access.subscripts) if x is None):
            order.insert(axis, axis)  # anywhere would do, but here it may spare a transposition
        shape = tuple(self.loops.count_of(groups[number]) for number in used)
        return Operand(self.array_of(access), tuple(order), shape), used

    def whole(self, access: Access) -> Operand:
        node = self.nodes[access.node]
        array = node.what if node.kind == "totalled" else self.array_of(access)
        return Operand(array, tuple(range(len(access.subscripts))), self.nodes[array].shape)


def _by_loop(access: Access, strides: Sequence[int]) -> dict[int, int]:
    return {x: stride for x, stride in zip(access.subscripts, strides, strict=True) if isinstance(x, int)}


def _dense(shape: Shape, order: Sequence[int]) -> list[int]:
    return [math.prod(shape[k] for k in order[order.index(axis) + 1 :]) for axis in range(len(shape))]
