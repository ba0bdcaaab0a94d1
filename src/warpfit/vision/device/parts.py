"""Greedy NMS of a long list on a CPU.

The classes are dealt into parts, for threads to share. A part lists its boxes by cell. Then each box that
is kept marks those that it suppresses, a vector at a time, so that the others cost no search.
"""

import math
from typing import NamedTuple

import warpfit as wf
from warpfit.ops.bitonic import covering
from warpfit.vision.device.boxes import Box, Candidates, as_label
from warpfit.vision.device.columns import LANES, Columns, Sorting, columns_for, finish, sorting_for
from warpfit.vision.device.spatial_hash import (
    LAST_LEVEL,
    Reach,
    bucket_of,
    home_of,
    level_of,
    longest_side,
    reach_of,
    scrambled,
)

MOST_PARTS = 64
FEWEST_IN_A_PART = 2048  # on average, to be worth waking a thread
SUPPRESSED = -math.inf  # the x2 of a box that is out, which then overlaps nothing


class Deal(NamedTuple):
    starts: wf.Array  # of each part, and the end of the last
    sources: wf.Array  # by part, and within each rising
    is_kept: wf.Array  # by source


def suppress_in_parts(given: Candidates, keep: wf.Array, count: wf.Array, padded: bool) -> None:
    """In a program."""
    n = len(given.scores)
    parts = 1 if given.boxes.labels is None else min(n // FEWEST_IN_A_PART + 1, MOST_PARTS)
    dealt = Deal(wf.scratch(wf.int64, parts + 2, True), wf.scratch(wf.uint32, n), wf.scratch(wf.bool_, n))
    sorting, room = sorting_for(given.scores, 2, n), n + parts * LANES
    deal[1](given, dealt)
    table = Table(columns_for(given, room), wf.scratch(wf.uint32, room), wf.scratch(wf.uint32, 2 * room))
    suppress_parts(given, dealt, sorting, table, len(keep))
    collect[1](given.scores, dealt.is_kept, sorting, keep, count, padded)


@wf.kernel(block=1, checked=False)
def deal(given: Candidates, dealt: Deal) -> None:
    starts, labels = dealt.starts, given.boxes.labels

    def part_of(i: wf.Int) -> wf.Int:
        return (
            0 if labels is None else int(wf.uint64(scrambled(as_label(labels[i]))) * (len(starts) - 2) >> 32)
        )

    for i in range(len(given.scores)):
        dealt.is_kept[i] = given.passes(i) and given.is_inert(given.boxes.get(i))
        starts[part_of(i) + 2] += given.passes(i) and not dealt.is_kept[i]
    for part in range(2, len(starts)):
        starts[part] += starts[part - 1]
    for i in range(len(given.scores)):
        if given.passes(i) and not dealt.is_kept[i]:
            dealt.sources[starts[part_of(i) + 1]] = i
            starts[part_of(i) + 1] += 1


class Table(NamedTuple):
    """Boxes by bucket."""

    boxes: Columns
    sources: wf.Array
    starts: wf.Array  # of each bucket, and the end of the last

    def piece(self, first: wf.Int, buckets: wf.Int) -> "Table":
        labels = None if self.boxes.labels is None else self.boxes.labels[first:]
        boxes = Columns(self.boxes.corners[:, first:], labels)
        return Table(boxes, self.sources[first:], self.starts[2 * first :][: buckets + 1])

    def fill(self, given: Candidates, sources: wf.Array, sorting: Sorting) -> tuple[wf.Int, wf.Int]:
        """Leaves each box's score and place to be sorted. Gives the lowest level and the highest."""
        starts, homes = self.starts, sorting.values[1]
        lowest, highest = wf.int32(LAST_LEVEL), wf.int32(0)
        for bucket in range(len(starts)):
            starts[bucket] = 0
        for i in range(len(sources)):
            box = given.boxes.get(sources[i])
            level, homes[i] = level_of(longest_side(box)), home_of(box, len(starts) - 1)
            lowest, highest = min(lowest, level), max(highest, level)
            starts[homes[i]] += 1
        total = wf.uint32(0)
        for bucket in range(len(starts)):
            total += starts[bucket]
            starts[bucket] = total
        for i in range(len(sources)):
            place = starts[homes[i]] = starts[homes[i]] - 1
            self.boxes.put(place, given.boxes.get(sources[i]))
            self.sources[place] = sources[i]
            sorting.put(i, given.scores[sources[i]], place)
        self.boxes.clear_lanes(len(sources))
        return lowest, highest

    def suppress_neighbours(self, box: Box, reach: Reach, threshold: wf.Float) -> None:
        buckets = len(self.starts) - 1
        if not reach.has_fewer_cells_than(buckets):
            self.suppress_in_buckets(box, 0, buckets, threshold)
            return
        for level in range(reach.lowest, reach.highest + 1):
            (left, right), (top, bottom) = reach.across.cells(level), reach.down.cells(level)
            for row in range(top, bottom + 1):
                first = bucket_of(level, left, row, box.label, buckets)
                stop = first + int(right - left) + 1
                self.suppress_in_buckets(box, first, min(stop, buckets), threshold)
                if stop > buckets:
                    self.suppress_in_buckets(box, 0, stop - buckets, threshold)

    def suppress_in_buckets(
        self, box: Box, first_bucket: wf.Int, stop_bucket: wf.Int, threshold: wf.Float
    ) -> None:
        """What the last vector holds of later buckets is marked just as rightly."""
        for k in range(self.starts[first_bucket], self.starts[stop_bucket], LANES):
            others = self.boxes.get(k, LANES)
            suppressed = box.suppresses(others, threshold)
            wf.store(self.boxes.corners, (2, k), wf.where(suppressed, SUPPRESSED, others.x2))


@wf.kernel(checked=False)
def suppress_parts(given: Candidates, dealt: Deal, sorting: Sorting, whole: Table, wanted: int) -> None:
    for part in wf.grid(len(dealt.starts) - 2):
        start, stop = dealt.starts[part], dealt.starts[part + 1]
        table = whole.piece(start + part * LANES, covering(stop - start))
        own = Sorting(sorting.keys[:, start:stop], sorting.values[:, start:stop])
        levels, kept = table.fill(given, dealt.sources[start:stop], own), 0
        for place in own.sorted(stop - start):
            if kept == wanted:
                break
            if table.boxes.corners[2, place] != SUPPRESSED:
                box = table.boxes.get(place)
                dealt.is_kept[table.sources[place]] = True
                table.suppress_neighbours(box, reach_of(box, given.threshold, *levels), given.threshold)
                kept += 1


@wf.kernel(block=1, checked=False)
def collect(
    scores: wf.Array,
    is_kept: wf.Array,
    sorting: Sorting,
    keep: wf.Array,
    count: wf.Array,
    padded: wf.Const[bool],
) -> None:
    kept = 0
    for i in range(len(scores)):
        sorting.put(kept, scores[i], i)
        kept += is_kept[i]
    order = sorting.sorted(kept)[: len(keep)]
    for i in range(len(order)):
        keep[i] = order[i]
    finish(keep, len(order), count, padded)
