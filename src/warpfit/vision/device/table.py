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
    Window,
    bucket_of,
    grid_count,
    home_of,
    reach_of,
    sampled,
    surveyed,
)
from warpfit.vision.shapes.boxes import NOWHERE, Box, bits_of

MOST_IN_ONE_BUCKET = 512  # so few are quicker to test than to find
SHORT_SPAN, QUEUE = 8, 128  # vectors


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
        for k in range(used, used + LANES):
            grids[k] = 0
        return Table(boxes, starts, grids, used, finest, rule)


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
    grid_count: wf.Int
    finest: wf.Int
    rule: Rule

    def is_struck_out(self, place: wf.Int) -> wf.Bool:
        return self.boxes.corners[2, place] == STRUCK_OUT

    def strike_out(self, place: wf.Int) -> None:
        self.boxes.corners[2, place] = STRUCK_OUT

    def for_spans_near(self, box: Box, visit: Callable[[Any, Any], Any]) -> None:
        """Gives the start and the stop of each run of places. A box may come twice."""
        if self.rule.is_inert(box):
            return
        buckets, reach = len(self.starts) - 1, reach_of(box, self.rule.share(box), self.finest)
        for group in range(0, self.grid_count, LANES):
            grids = wf.load(self.grids, group, lanes=LANES)
            windows, wanted = reach.window(grids), bits_of(reach.includes(grids))
            wanted &= (1 << min(self.grid_count - group, LANES)) - 1
            while wanted:
                k, wanted = wf.trailing_zeros(wanted), wanted & wanted - 1
                window = Window(*[x[k] for x in windows])
                takes_all = window.size >= wf.float32(buckets)
                for row in range(window.top, window.top + (1 if takes_all else window.rows)):
                    first = 0 if takes_all else bucket_of(grids[k], window.left, row, box.label, buckets)
                    stop = buckets if takes_all else first + int(window.columns)
                    while stop > 0:  # twice if the row runs round the end
                        visit(self.starts[first], self.starts[min(stop, buckets)])
                        first, stop = 0, stop - buckets
                if takes_all:
                    return

    def for_vectors_near(self, box: Box, visit: Callable[[Any], Any]) -> None:
        """Gives the first place of each. Short spans are queued, which spares each a mispredicted branch."""
        queue, queued = wf.local(wf.uint32, QUEUE + SHORT_SPAN), wf.local(wf.uint32, 1)
        queued[0] = 0

        def visit_span(start: wf.Int, stop: wf.Int) -> None:
            if self.rule.is_costly or stop - start > SHORT_SPAN * LANES or queued[0] > QUEUE:
                for first in range(start, stop, LANES):
                    visit(first)
            else:
                wf.store(
                    queue, queued[0], start + wf.vector(*[wf.uint32(k * LANES) for k in range(SHORT_SPAN)])
                )
                queued[0] += (stop - start + LANES - 1) // LANES

        self.for_spans_near(box, visit_span)
        if not self.rule.is_costly:
            for k in range(queued[0]):
                visit(queue[k])

    def for_boxes_near(self, box: Box, visit: Callable[[Any], None]) -> None:
        def visit_all(place: wf.Int) -> bool:
            visit(place)
            return False

        core = self.rule.core(box)
        self.for_vectors_near(box, lambda first: self.boxes.any_near(first, core, visit_all))

    def keep(self, place: wf.Int, suppressed: Callable[[Any], None] | None = None) -> None:
        """Strikes out the best box that is left, and those that it suppresses, whose places it can report."""
        box = self.boxes.get(place)
        if self.rule.is_costly or suppressed is not None:
            self.strike_out(place)
        self.strike_with(box, suppressed)

    def strike_with(self, box: Box, suppressed: Callable[[Any], None] | None = None) -> None:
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
            self.for_boxes_near(box, strike_one)
        else:
            self.for_vectors_near(box, strike_a_vector)
