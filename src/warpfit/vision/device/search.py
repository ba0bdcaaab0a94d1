"""A warp's search for a kept suppressor of its box: among all the better boxes, or in a spatial hash."""

from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.device.boxes import Box, Boxes
from warpfit.vision.device.ranking import DROPPED, KEPT, UNDECIDED, SpatialHash
from warpfit.vision.device.spatial_hash import LAST_LEVEL, Reach, bucket_of, reach_of

NOBODY = 0xFFFFFFFF  # a rank below all
AT_ONCE = 2  # boxes that a lane tests in a step
AT_ONCE_WITHOUT_CELLS = 4
BOXES_FOR_A_CELL = 4  # looking one up costs about as much as testing these


class Search(NamedTuple):
    """Its methods give True once they have found a kept suppressor. Better boxes go first, being likelier."""

    rank: wf.Int
    box: Box
    core: Box
    threshold: wf.Float
    state_of: Callable[[Any], Any]
    pending: (
        wf.Array
    )  # a suppressor for each lane, not waited for until need be: meanwhile the search goes on

    def finds_a_kept_suppressor(self, everyone: Boxes, cells: SpatialHash | None) -> wf.Bool:
        self.pending[0] = NOBODY
        if cells is None:
            return self.among_all(everyone, AT_ONCE_WITHOUT_CELLS) or self.among_pending()
        reach = reach_of(self.box, self.threshold, LAST_LEVEL - cells.levels[0], cells.levels[1])
        is_near = reach.has_fewer_cells_than(self.rank // BOXES_FOR_A_CELL)
        return (
            self.in_cells(cells, reach) if is_near else self.among_all(everyone, AT_ONCE)
        ) or self.among_pending()

    def among_all(self, everyone: Boxes, at_once: int) -> wf.Bool:
        for first in range(0, self.rank, at_once * wf.warp_size):
            others = [wf.uint32(first + wf.lane_idx + k * wf.warp_size) for k in range(at_once)]
            if self.among(others, [everyone.get(min(other, self.rank)) for other in others]):
                return True
        return False

    def in_cells(self, cells: SpatialHash, reach: Reach) -> wf.Bool:
        columns = wf.uint32(reach.across.most_cells(reach.lowest))
        area = columns * wf.uint32(reach.down.most_cells(reach.lowest))
        total = area * wf.uint32(reach.highest - reach.lowest + 1)
        for batch in range(0, total, wf.warp_size):
            number = wf.uint32(batch + wf.lane_idx)
            level = reach.lowest + wf.int32(number // area)
            start, stop = wf.uint32(0), wf.uint32(0)
            if number < total:
                (left, right), (top, bottom) = reach.across.cells(level), reach.down.cells(level)
                row, column = divmod(number % area, columns)
                row, column = top + wf.int32(row), left + wf.int32(column)
                if column <= right and row <= bottom:
                    bucket = bucket_of(level, column, row, self.box.label, len(cells.spans))
                    start, stop = wf.load(cells.spans, (cells.bucket_for(bucket), 0), lanes=2)
            if self.in_spans(cells, start, stop):
                return True
        return False

    def in_spans(self, cells: SpatialHash, start: wf.Int, stop: wf.Int) -> wf.Bool:
        """Each lane brings one. At every step, those with better boxes left share the lanes evenly."""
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
            if self.among(others, [cells.boxes.get(i) for i in places]):
                return True
            start = start + AT_ONCE if mine != next_lanes and others[-1] < self.rank else stop
            unfinished = wf.ballot(start < stop)
        return False

    def among(self, others: Any, boxes: Any) -> wf.Bool:
        """The ranks that this lane has loaded, and their boxes."""
        if self.poll():
            return True
        near = [(other < self.rank) & boxes[k].reaches(self.core) for k, other in enumerate(others)]
        if not wf.ballot(any(near)):
            return False
        suppressors = wf.uint32(0)
        for k, box in enumerate(boxes):
            if near[k] and box.suppresses(self.box, self.threshold):
                suppressors |= 1 << k
        while wf.ballot(suppressors):
            if suppressors and self.pending[0] == NOBODY:
                self.pending[0], suppressors = (
                    others[wf.trailing_zeros(suppressors)],
                    suppressors & suppressors - 1,
                )
            if wf.ballot(suppressors) and self.poll():
                return True
        return False

    def among_pending(self) -> wf.Bool:
        while wf.ballot(self.pending[0] != NOBODY):
            if self.poll():
                return True
        return False

    def poll(self) -> wf.Bool:
        state = UNDECIDED if self.pending[0] == NOBODY else self.state_of(self.pending[0])
        if state == DROPPED:
            self.pending[0] = NOBODY
        return bool(wf.ballot(state == KEPT))
