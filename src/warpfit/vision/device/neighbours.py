"""A warp's walk through the boxes that may be near its own: all of them, or those in nearby cells."""

from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.device.candidates import Boxes
from warpfit.vision.device.ranking import SpatialHash, searched
from warpfit.vision.device.spatial_hash import bucket_of, reach_of
from warpfit.vision.shapes.boxes import Box, bits_of

NOBODY = 0xFFFFFFFF  # a rank below all
AT_ONCE = 2  # boxes that a lane takes in a step
AT_ONCE_WITHOUT_CELLS = 4
BOXES_FOR_A_CELL = 4  # looking one up costs about as much as testing these
MOST_CELLS = 1 << 24


class Batch(NamedTuple):
    """What a lane has loaded in one step. Nothing waits for those loads until `near` is asked."""

    ranks: Any
    boxes: Any
    core: Box
    limit: wf.Int
    labels: wf.Array | None  # by rank, if the boxes only borrow the core's

    @property
    def near(self) -> Any:
        return [(x < self.limit) & self.boxes[k].reaches(self.core) for k, x in enumerate(self.ranks)]

    def is_of_the_class(self, k: wf.Int) -> wf.Bool:
        """For one that is near."""
        return self.labels is None or self.labels[self.ranks[k]] == self.core.label

    def passing(self, near: Any, test: Callable[[Any, Any], Any], is_costly: bool) -> wf.Int:
        """A bit for each that is near, and whose rank and box pass. Lanes take a costly test side by side."""
        passed, left = wf.uint32(0), bits_of(near)
        while is_costly and left:
            k, left = wf.trailing_zeros(left), left & left - 1
            passed |= wf.uint32(self.is_of_the_class(k) and test(self.ranks[k], self.boxes[k])) << k
        for j, box in enumerate(self.boxes):
            if not is_costly and near[j] and self.is_of_the_class(j) & test(self.ranks[j], box):
                passed |= 1 << j
        return passed


class Walk(NamedTuple):
    """Better boxes come first, and one may come twice. Its methods give True as soon as `visit` does."""

    box: Box
    share: wf.Float
    limit: Callable[[], Any]  # only better ranks than this are wanted
    visit: Callable[[Batch], Any]

    def through(self, everyone: Boxes, cells: SpatialHash | None) -> wf.Bool:
        if cells is None:
            return self.through_all(everyone, AT_ONCE_WITHOUT_CELLS)
        windows, first = wf.shared(wf.uint32, (wf.warp_count(), wf.warp_size, 4))[wf.warp_idx], wf.int32(0)
        while first < cells.summary[0]:
            number, reach = first + wf.int32(wf.lane_idx), reach_of(self.box, self.share, cells.summary[1])
            grid = cells.grids[number]
            window, is_wanted = reach.window(grid), (number < cells.summary[0]) & reach.includes(grid)
            size = wf.uint32(min(window.size, MOST_CELLS) if is_wanted else 0)
            total = wf.warp_sum(size)
            if total >= min(self.limit() // BOXES_FOR_A_CELL, MOST_CELLS):
                return self.through_all(everyone, AT_ONCE)
            wf.warp_barrier()
            wf.store(windows, (wf.lane_idx, 0), wf.vector(*[wf.uint32(x) for x in (grid, *window[:3])]))
            wf.warp_barrier()
            if self.through_windows(cells, everyone.labels, windows, size, total):
                return True
            first += wf.warp_size
        return False

    def through_all(self, everyone: Boxes, at_once: int) -> wf.Bool:
        first = wf.uint32(0)
        while first < self.limit():
            others = [first + wf.uint32(wf.lane_idx + k * wf.warp_size) for k in range(at_once)]
            if self.offer(others, [everyone.get(min(other, self.limit() - 1)) for other in others]):
                return True
            first += at_once * wf.warp_size
        return False

    def through_windows(
        self, cells: SpatialHash, labels: Any, windows: wf.Array, size: wf.Int, total: wf.Int
    ) -> wf.Bool:
        """Each lane brings one, and their cells are dealt out to all the lanes."""
        number = wf.uint32(wf.lane_idx)
        while wf.ballot(number < total):
            holder, place = wf.int32(0), wf.uint32(0)
            holders, before = wf.ballot(size), wf.uint32(0)
            while holders:
                lane, holders = wf.int32(wf.trailing_zeros(holders)), holders & holders - 1
                if number >= before:
                    holder, place = lane, number - before
                before += wf.shuffle(size, lane)
            held, left, columns, top = wf.load(windows, (holder, 0), lanes=4)
            start, stop = wf.uint32(0), wf.uint32(0)
            if number < total:
                row, column = divmod(place, max(columns, 1))
                bucket = bucket_of(held, left + column, top + row, self.box.label, len(cells.spans))
                start, stop = wf.load(cells.spans, (searched(bucket), 0), lanes=2)
            if self.through_spans(cells, labels, start, stop):
                return True
            number += wf.warp_size
        return False

    def through_spans(self, cells: SpatialHash, labels: Any, start: wf.Int, stop: wf.Int) -> wf.Bool:
        """Each lane brings one. At every step, those with wanted boxes left share the lanes evenly."""
        board = wf.shared(wf.uint32, (wf.warp_count(), wf.warp_size, 2))[wf.warp_idx]
        unfinished = wf.ballot(start < stop)
        while unfinished:
            if start < stop:
                wf.store(board, (wf.popcount(unfinished & wf.lanes_below()), 0), wf.vector(start, stop))
            wf.warp_barrier()
            mine, next_lanes = [(wf.lane_idx + k) * wf.popcount(unfinished) // wf.warp_size for k in (0, 1)]
            start, stop = wf.load(board, (mine, 0), lanes=2)
            wf.warp_barrier()
            ends = wf.ballot(mine != next_lanes) & wf.lanes_below()
            start += wf.uint32(wf.lane_idx - (ends.dtype.bits - wf.leading_zeros(ends))) * AT_ONCE
            places = [min(start + k, stop - 1) for k in range(AT_ONCE)]
            others = [cells.ranks[i] if start + k < stop else NOBODY for k, i in enumerate(places)]
            boxes = [cells.boxes.get(i)._replace(label=self.box.label) for i in places]
            if self.offer(others, boxes, labels):
                return True
            start = start + AT_ONCE if mine != next_lanes and others[-1] < self.limit() else stop
            unfinished = wf.ballot(start < stop)
        return False

    def offer(self, ranks: Any, boxes: Any, labels: Any = None) -> wf.Bool:
        return self.visit(Batch(ranks, boxes, self.box.core(self.share), self.limit(), labels))
