"""One thread's share of a row: a pass for each round of folds, and then one that writes."""

import math
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.fusion.formula import Formula, joined, knowing, within, write
from warpfit.ops.block import block_reduce
from warpfit.ops.device.rows import position, total_of_lanes
from warpfit.ops.records import arrays_for, get, put
from warpfit.ops.warp import log2

KEPT_BYTES = 1 << 16  # of a row's terms, on a CPU


class Held(NamedTuple):
    """What each thread of a team keeps of its row, in registers."""

    vectors: int = 0  # 0 if every pass reads the row again
    fill_the_row: bool = False  # then no access needs a test, and all can be in flight at once


class Stretch(NamedTuple):
    """Some of the points of some loops, numbered in C order."""

    loops: tuple[int, ...]
    counts: Any
    first: Any = 0  # along the last loop
    lanes: int = 1

    @property
    def size(self) -> Any:
        return math.prod(self.counts)

    def index_of(self, number: Any) -> Any:
        return position(self.counts, number)

    def at(self, point: Any, index: Any) -> Any:
        last = [self.first + k * self.lanes for k in index[-1:]]
        return within(point, self.loops, (*index[:-1], *last), self.lanes)


def stretches(loops: tuple[int, ...], extents: Any, lanes: int) -> Any:
    """The whole vectors along the last loop, and then the elements left over."""
    return _in_vectors(Stretch(loops, [extents[k] for k in loops]), lanes if loops else 1)


def _in_vectors(elements: Stretch, lanes: int) -> Any:
    """A CPU's vector is so wide that what it leaves over is worth narrower ones."""
    if lanes == 1:
        return (elements,)
    (loops, (*outer, count), first, _), narrower = elements, lanes // 4 if wf.this_chip.is_cpu else 1
    vectors, rest = divmod(count, lanes)
    left_over = Stretch(loops, (*outer, rest), first + vectors * lanes)
    return Stretch(loops, (*outer, vectors), first, lanes), *_in_vectors(
        left_over, narrower if narrower >= 4 else 1
    )


class Share(NamedTuple):
    """One thread's share of a row."""

    formula: Formula
    elements: Any
    part: Any
    team: int = 1
    member: Any = 0
    writes: Any = True
    tallies: Any = ()
    apart: int = 1  # how far each member is from the next, among the threads of the block

    def run(self, start: Any, row_lanes: int = 1, held: Held | None = None) -> None:
        row = knowing(start, (), ())
        if held and held.vectors:
            self.run_in_registers(row, held)
            return
        kept, room = self.formula.kept, None
        if wf.this_chip.is_cpu and kept is not None:
            room = wf.local(
                self.formula.steps[kept].dtype, KEPT_BYTES // self.formula.steps[kept].dtype.itemsize
            )
        for folds in self.formula.rounds:
            totals = self.fold(row, folds, row_lanes, room if folds == self.formula.rounds[-1] else None)
            row = knowing(row, folds, self.of_team(folds, totals))
        if self.writes:
            self.write_row(row)
            for stretch in self.elements if self.formula.element_writes else ():
                for k in self.numbers(stretch):
                    point, place = stretch.at(row, stretch.index_of(k)), stretch.first + k * stretch.lanes
                    if kept is not None and room is not None:
                        term = wf.load(room, place * row_lanes, lanes=stretch.lanes * row_lanes)
                        point = knowing(point, (kept,), [term])
                    self.write(point, place, stretch.lanes)

    def run_in_registers(self, row: Any, held: Held) -> None:
        """The row is whole vectors. Past its end, a thread computes its last one again, and drops that."""
        vectors = self.elements[0]
        numbers = [self.member + k * self.team for k in range(held.vectors)]
        inside = [held.fill_the_row or k < vectors.size for k in numbers]
        places = numbers if held.fill_the_row else [min(k, max(vectors.size - 1, 0)) for k in numbers]
        points = [vectors.at(row, vectors.index_of(k)) for k in places]
        for folds in self.formula.rounds:
            points = [point(self.sources(folds)) for point in points]
            row = knowing(row, folds, self.fold_held(points, inside, folds))
            points = [joined(point, row) for point in points]
        if self.writes:
            self.write_row(row)
            for k, (point, counts) in enumerate(zip(points, inside, strict=True)):
                if counts:
                    self.write(point, k * vectors.lanes, vectors.lanes)

    def write(self, point: Any, place: Any, lanes: int) -> None:
        """`place` is in the tallies."""
        point = point([x.step for x in self.formula.element_writes + self.formula.tallies])
        write(point, self.formula.element_writes)
        for tally, x in zip(self.tallies, self.formula.tallies, strict=True):
            wf.store(tally, place, wf.load(tally, place, lanes=lanes) + point[x.step])

    def numbers(self, stretch: Stretch) -> Any:
        if self.formula.part_axis is None:
            return range(self.member, stretch.size, self.team)
        part, parts = self.part
        length = wf.ceil_div(wf.ceil_div(stretch.size, max(parts, 1)), self.team) * self.team
        start, stop = (min(k * length, stretch.size) for k in (part, part + 1))
        return range(start + self.member, stop, self.team)

    def fold(self, row: Any, folds: Any, row_lanes: int, room: Any) -> Any:
        return self.of_all(folds, [self.fold_stretch(row, folds, x, row_lanes, room) for x in self.elements])

    def fold_stretch(self, row: Any, folds: Any, stretch: Stretch, row_lanes: int, room: Any) -> Any:
        totals = self.identities(folds, max(stretch.lanes, row_lanes))
        for k in self.numbers(stretch):
            point = stretch.at(row, stretch.index_of(k))(self.sources(folds))
            totals = self.with_terms(folds, totals, point)
            if room is not None:
                place, lanes = (stretch.first + k * stretch.lanes) * row_lanes, stretch.lanes * row_lanes
                ones = wf.vector(*[room.dtype(1)] * lanes)  # in case the term is one number
                wf.store(room, place, ones * point[self.formula.kept])
        return self.of_lanes(folds, totals, stretch.lanes)

    def fold_held(self, points: Any, inside: Any, folds: Any) -> Any:
        totals = self.identities(folds, self.elements[0].lanes)
        for point, counts in zip(points, inside, strict=True):
            if counts:
                totals = self.with_terms(folds, totals, point)
        return self.of_team(folds, self.of_lanes(folds, totals, self.elements[0].lanes))

    def write_row(self, row: Any) -> None:
        if self.formula.row_writes and self.member == 0:
            write(row, self.formula.row_writes)

    # The totals of a round are a tuple, with an item for each fold.

    def sources(self, folds: Any) -> Any:
        return [self.formula.steps[k].args[0] for k in folds]

    def identities(self, folds: Any, lanes: int) -> Any:
        steps = [self.formula.steps[k] for k in folds]
        return [wf.vector(*[step.what.in_type_of(step)[1]] * lanes) for step in steps]

    def combined(self, folds: Any, left: Any, right: Any) -> Any:
        return [self.formula.steps[k].what.op(x, y) for k, x, y in zip(folds, left, right, strict=True)]

    def with_terms(self, folds: Any, totals: Any, point: Any) -> Any:
        return self.combined(folds, totals, [point[k] for k in self.sources(folds)])

    def of_lanes(self, folds: Any, totals: Any, lanes: int) -> Any:
        if lanes > 1 and wf.this_chip.is_cpu:
            return [
                total_of_lanes(self.formula.steps[k].what.op, x) for k, x in zip(folds, totals, strict=True)
            ]
        return totals if lanes == 1 else self.of_all(folds, tuple(zip(*totals, strict=True)))

    def of_all(self, folds: Any, items: Any) -> Any:
        half = len(items) // 2
        if not half:
            return items[0]
        return self.combined(folds, self.of_all(folds, items[:half]), self.of_all(folds, items[half:]))

    def of_team(self, folds: Any, totals: Any) -> Any:
        if self.apart > 1:
            everyone = arrays_for(totals, wf.shared, wf.block_dim.x)
            put(everyone, wf.thread_idx.x, totals)
            wf.barrier()
            ours = [get(everyone, wf.thread_idx.x % self.apart + k * self.apart) for k in range(self.team)]
            return self.of_all(folds, ours)
        if self.team > wf.warp_size:
            return block_reduce(totals, lambda left, right: self.combined(folds, left, right))
        for step in wf.unroll(range(log2(self.team))):
            totals = self.combined(folds, totals, wf.shuffle_xor(totals, 1 << step))
        return totals
