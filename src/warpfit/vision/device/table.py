"""A CPU's spatial hash: boxes by bucket, so that a row of cells is a run of vectors."""

from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.bitonic import covering
from warpfit.vision.device.columns import LANES, STRUCK_OUT, Columns, columns_for
from warpfit.vision.device.rules import Rule
from warpfit.vision.device.spatial_hash import (
    AMPLE_SHARE,
    SAMPLES,
    Survey,
    bucket_of,
    grid_count,
    home_of,
    reach_of,
    sampled,
    surveyed,
)
from warpfit.vision.shapes.boxes import NOWHERE, Box

MOST_IN_ONE_BUCKET = 512  # so few are quicker to test than to find


class Shelves(NamedTuple):
    """Room for several tables, which each take LANES more places than they have boxes."""

    boxes: Columns
    starts: wf.Array

    def table(
        self, first: wf.Int, rule: Rule, box_at: Callable[[Any], Box], homes: wf.Array, placed: Any
    ) -> "Table":
        """Of a box for each of the `homes`, which it overwrites. It calls `placed(i, place)` for each."""
        count, real = len(homes), self.boxes.corners.dtype
        buckets = covering(count) if count > MOST_IN_ONE_BUCKET else 1
        boxes, starts = self.boxes.after(first), self.starts[2 * first :][: buckets + 1]
        grids, in_use, used = wf.local(wf.uint16, grid_count(real)), wf.local(wf.bool_, grid_count(real)), 0
        finest = wf.int32(0)
        if buckets > 1 and rule.least_share(rule.least_threshold) < AMPLE_SHARE:
            finest = _survey(rule, box_at, count, real).finest(count)
        for grid in range(len(in_use)):
            in_use[grid] = False
        for bucket in range(len(starts)):
            starts[bucket] = 0
        for i in range(count):
            box, homes[i] = box_at(i), buckets  # inert boxes lie past the last bucket
            if not rule.is_inert(box):
                grid, homes[i] = home_of(box, finest, buckets)
                if not in_use[grid]:
                    in_use[grid], grids[used], used = True, grid, used + 1
            starts[homes[i]] += 1
        total = wf.uint32(0)
        for bucket in range(len(starts)):
            total += starts[bucket]
            starts[bucket] = total
        for i in range(count):
            place = starts[homes[i]] = starts[homes[i]] - 1
            boxes.put(place, box_at(i) if homes[i] < buckets else NOWHERE)
            placed(i, place)
        boxes.clear_lanes(count)
        return Table(boxes, starts, grids[:used], finest, rule)


def shelves_for(given: Any, places: wf.Int) -> Shelves:
    return Shelves(columns_for(given, places), wf.scratch(wf.uint32, 2 * places))


def _survey(rule: Rule, box_at: Callable[[Any], Box], count: wf.Int, real: wf.DType) -> Survey:
    samples, found = wf.local(real, (4, SAMPLES)), Survey(wf.int32(0), wf.int32(0), wf.int32(0))
    for k in range(SAMPLES):
        box = box_at(sampled(k, count))
        for corner, value in enumerate((NOWHERE if rule.is_inert(box) else box)[:4]):
            samples[corner, k] = value
    for k in range(SAMPLES):
        found += surveyed(samples, k)
    return found


class Table(NamedTuple):
    boxes: Columns
    starts: wf.Array  # of each bucket, and the end of the last
    grids: wf.Array  # those in use
    finest: wf.Int
    rule: Rule

    def is_struck_out(self, place: wf.Int) -> wf.Bool:
        return self.boxes.corners[2, place] == STRUCK_OUT

    def strike_out(self, place: wf.Int) -> None:
        self.boxes.corners[2, place] = STRUCK_OUT

    def for_vectors_near(self, box: Box, visit: Callable[[Any], Any]) -> None:
        """Gives the first place of each. They may run on into other buckets, and a box may come twice."""
        if self.rule.is_inert(box):
            return
        buckets, reach = len(self.starts) - 1, reach_of(box, self.rule.share(box), self.finest)
        for grid in self.grids:
            if reach.includes(grid):
                window = reach.window(grid)
                takes_all = window.size >= wf.float32(buckets)
                for row in range(window.top, window.top + (1 if takes_all else window.rows)):
                    first = 0 if takes_all else bucket_of(grid, window.left, row, box.label, buckets)
                    stop = buckets if takes_all else first + int(window.columns)
                    while stop > 0:  # twice if the row runs round the end
                        for place in range(self.starts[first], self.starts[min(stop, buckets)], LANES):
                            visit(place)
                        first, stop = 0, stop - buckets
                if takes_all:
                    break

    def for_boxes_near(self, box: Box, visit: Callable[[Any], None]) -> None:
        def visit_all(place: wf.Int) -> bool:
            visit(place)
            return False

        core = self.rule.core(box)
        self.for_vectors_near(box, lambda first: self.boxes.any_near(first, core, visit_all))

    def keep(self, place: wf.Int, suppressed: Callable[[Any], None] | None = None) -> None:
        """Strikes out the best box that is left, and those that it suppresses, whose places it can report."""
        box = self.boxes.get(place)
        threshold = self.rule.threshold_for(box)

        def strike_one(other: wf.Int) -> None:
            if self.rule.suppresses(box, self.boxes.get(other), threshold):
                self.strike_out(other)
                if suppressed is not None:
                    suppressed(other)

        def strike_a_vector(first: wf.Int) -> None:
            others = self.boxes.get(first, LANES)
            struck = wf.where(self.rule.suppresses(box, others, threshold), STRUCK_OUT, others.x2)
            wf.store(self.boxes.corners, (2, first), struck)

        if self.rule.is_costly or suppressed is not None:
            self.strike_out(place)
            self.for_boxes_near(box, strike_one)
        else:
            self.for_vectors_near(box, strike_a_vector)
