"""Which nodes can share one nest of loops, and which must be stored by an earlier launch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from warpfit.errors import CompileError
from warpfit.fusion.formula import Check
from warpfit.fusion.lengths import estimate
from warpfit.fusion.tape import MAX_NODES, Node, Shape


class Access(NamedTuple):
    """A node at a point of the loops. Each axis follows a loop or a computed value, or has one element."""

    node: int
    subscripts: tuple[int | Access | None, ...]

    @property
    def loops(self) -> tuple[int, ...]:
        return tuple(x for x in self.subscripts if isinstance(x, int))

    @property
    def computed(self) -> list[Access]:
        return [x for x in self.subscripts if isinstance(x, Access)]

    @property
    def is_plain(self) -> bool:
        """Whether a view of the array, with an axis for each of its loops, can serve it."""
        return not self.computed and len(set(self.loops)) == len(self.loops)


class Loops(NamedTuple):
    """Loops are known by their numbers. Every reduction in a nest runs over its inner ones."""

    extents: Shape
    outer: tuple[int, ...]
    inner: tuple[int, ...] = ()
    elements: tuple[int, ...] = ()  # the loops of what is reduced, in the order of its axes
    part: int | None = None  # the outer loop that cuts each row into parts

    def extents_of(self, loops: Sequence[int]) -> Shape:
        return tuple(self.extents[k] for k in loops)

    def count_of(self, loops: Sequence[int]) -> int:
        return math.prod(self.extents_of(loops))


class Nest:
    def __init__(self, nodes: Sequence[Node], loops: Loops) -> None:
        self.nodes, self.loops = nodes, loops
        self.roots: list[Access] = []  # what it writes
        self.operands: dict[Access, list[Access]] = {}  # each after its own

    def add(self, root: Access) -> list[Access]:
        """Gives what these loops cannot compute. If there is any, the root is not added."""
        found, obstacles, stack = dict(self.operands), [], [root]
        while stack:
            if stack[-1] in found:
                stack.pop()
                continue
            operands = self._operands(stack[-1])
            if waiting := [x for x in operands or () if x not in found]:
                stack += reversed(waiting)
                continue
            obstacles += [stack[-1]] * (operands is None)
            found[stack.pop()] = operands or []
            if len(found) > 4 * MAX_NODES:
                raise CompileError("a fused function reads its values at too many subscripts; split it")
        if not obstacles:
            self.operands = found
            self.roots.append(root)
        return obstacles

    def join(self, root: int) -> bool:
        """Adds a further root, if it has the shape of the rows or of their elements."""
        shape, loops = self.nodes[root].shape, self.loops
        for candidate in (loops.outer, loops.elements):
            if long_extents(shape) == loops.extents_of(candidate) and not self.add(
                along(root, shape, candidate)
            ):
                return True
        return False

    def of_kind(self, *kinds: str) -> list[Access]:
        return [x for x in self.operands if self.nodes[x.node].kind in kinds]

    @property
    def stored_reads(self) -> set[int]:
        return {self.nodes[x.node].what for x in self.of_kind("stored", "totalled")}

    def _operands(self, access: Access) -> list[Access] | None:
        node = self.nodes[access.node]
        match node.kind:
            case "apply":
                return [self._broadcast(k, access) for k in node.args]
            case "gather":
                return self._source(node, access)
            case "reduce" | "parts":
                terms = self._terms(node, access)
                return [terms] if terms else None
            case "totalled":  # once for a row, and never for each element
                rows = set(self.loops.outer) - {self.loops.part}
                return [] if access.is_plain and set(access.loops) == rows else None
        return access.computed

    def _broadcast(self, number: int, user: Access) -> Access:
        shape = self.nodes[number].shape
        index = user.subscripts[len(user.subscripts) - len(shape) :]
        return Access(number, tuple(None if size == 1 else x for x, size in zip(index, shape, strict=True)))

    def _source(self, gather: Node, access: Access) -> list[Access] | None:
        source, *subscripts = gather.args
        index: list[int | Access | None] = []
        for number, extent in zip(subscripts, self.nodes[source].shape, strict=True):
            subscript = self.nodes[number]
            if extent == 1:
                index.append(None)
            elif subscript.kind == "index" and subscript.size == extent:
                index.append(access.subscripts[subscript.what])
            elif estimate(subscript.size) > 1 and any(
                estimate(self.nodes[x.node].size) > 1 for x in access.computed
            ):
                return None  # a stencil of a stencil would multiply the work
            else:
                index.append(self._broadcast(number, access))
        # A source may ignore a subscript, as when it is broadcast, but that is checked all the same.
        checks = [self._broadcast(k, access) for k in subscripts if isinstance(self.nodes[k].what, Check)]
        return [Access(source, tuple(index)), *checks]

    def _terms(self, fold: Node, access: Access) -> Access | None:
        loops = self.loops
        fits = (
            access.is_plain
            and set(access.loops) == set(loops.outer)
            and _reduced_extents(self.nodes, fold) == loops.extents_of(loops.inner)
            and access.subscripts[fold.axes[-1]] == loops.part
        )
        return _over(fold, access, loops.inner) if fits else None


def nest_for(nodes: Sequence[Node], root: int) -> tuple[Nest, list[Access]]:
    """Loops that suit the root and the first of its reductions that can share them, and what is left over."""
    extents = long_extents(nodes[root].shape)
    every = tuple(range(len(extents)))
    access = along(root, nodes[root].shape, every)
    nest = Nest(nodes, Loops(extents, every, elements=every))
    obstacles = nest.add(access)
    for anchor in sorted(obstacles, key=lambda x: nodes[x.node].kind == "totalled"):
        fold, inner = nodes[anchor.node], tuple(k for k in every if k not in anchor.loops)
        if fold.kind == "gather" or not anchor.is_plain:
            continue
        if fold.kind == "totalled":  # its row is written in as many parts as it was read
            partials, last = nodes[fold.what], len(extents)
            parted = (*extents, partials.shape[partials.axes[-1]])
            nest = Nest(nodes, Loops(parted, (*anchor.loops, last), inner, every, last))
            return nest, nest.add(access)
        reduced = _reduced_extents(nodes, fold)
        if not inner:  # the root has a value for each row, not for each element
            inner = tuple(range(len(extents), len(extents) + len(reduced)))
        loops = Loops(extents + reduced * (inner[0] == len(extents)), anchor.loops, inner)
        if loops.extents_of(inner) == reduced:
            part = anchor.subscripts[fold.axes[-1]]
            assert not isinstance(part, Access), "the anchor is plain"
            nest = Nest(nodes, loops._replace(elements=_over(fold, anchor, inner).loops, part=part))
            return nest, nest.add(access)
    return nest, obstacles


def long_extents(shape: Shape) -> Shape:
    """An axis of one element needs no loop."""
    return tuple(extent for extent in shape if extent != 1)


def along(node: int, shape: Shape, loops: Sequence[int]) -> Access:
    remaining = iter(loops)
    return Access(node, tuple(None if extent == 1 else next(remaining) for extent in shape))


def _reduced_extents(nodes: Sequence[Node], fold: Node) -> Shape:
    return tuple(nodes[fold.args[0]].shape[k] for k in fold.axes)


def _over(fold: Node, access: Access, inner: Sequence[int]) -> Access:
    loops = dict(zip(fold.axes, inner, strict=True))
    return Access(fold.args[0], tuple(loops.get(axis, x) for axis, x in enumerate(access.subscripts)))
