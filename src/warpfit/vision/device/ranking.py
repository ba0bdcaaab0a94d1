"""Getting a long list ready for a GPU's warps: in order of rank, and listed by cell."""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.bitonic import covering
from warpfit.ops.block import block_of
from warpfit.ops.device.onesweep import Pairs, radix_sort
from warpfit.ops.keys import ranked
from warpfit.ops.tiles import Tile
from warpfit.vision.device.boxes import Boxes, Candidates
from warpfit.vision.device.spatial_hash import LAST_LEVEL, home_of, level_of, longest_side

DROPPED, KEPT, UNDECIDED = range(3)  # once all are decided, the states are a mask
COUNTED_AT_ONCE = 8
UNSEARCHED = 0  # the bucket of the boxes that can suppress nothing


class Ranking(NamedTuple):
    """By rank."""

    sources: wf.Array
    boxes: Boxes
    states: wf.Array

    def enter(self, given: Candidates, rank: wf.Int, source: wf.Int) -> Any:
        box = given.boxes.get(source)
        state = DROPPED if not given.passes(source) else KEPT if given.is_inert(box) else UNDECIDED
        self.boxes.put(rank, box)
        self.states[rank] = state
        return box, state


class SpatialHash(NamedTuple):
    """The boxes by bucket, and within each by rank."""

    ranks: wf.Array
    boxes: Boxes
    spans: wf.Array  # each bucket's start and stop
    levels: wf.Array  # LAST_LEVEL less the lowest in use, and the highest

    def bucket_for(self, bucket: wf.Int) -> wf.Int:
        return max(bucket, UNSEARCHED + 1)


def _empty_ranking(given: Candidates) -> Ranking:
    n = len(given.scores)
    return Ranking(wf.scratch(wf.uint32, n), given.boxes.like(wf.scratch, n), wf.scratch(wf.uint32, n))


def rank_by_counting(given: Candidates) -> Ranking:
    """In a program. Up to some thousands of boxes, one quadratic launch is quicker than a sort's five."""
    ranking = _empty_ranking(given)
    count_better[wf.ceil_div(len(given.scores), COUNTED_AT_ONCE), block_of(256)](given, ranking)
    return ranking


@wf.kernel(checked=False)
def count_better(given: Candidates, ranking: Ranking) -> None:
    t, first, n = wf.thread_idx.x, wf.block_idx.x * COUNTED_AT_ONCE, len(given.scores)

    def standing(i: wf.Int) -> wf.Int:
        return ranked(wf.order_key(given.scores[i], descending=True), i)

    ranks = wf.shared(wf.uint32, COUNTED_AT_ONCE)
    if t < COUNTED_AT_ONCE:
        ranks[t] = 0
    ours = [standing(min(first + k, n - 1)) for k in range(COUNTED_AT_ONCE)]
    better = [wf.uint32(0) for _ in ours]
    for i in range(t, n, wf.block_dim.x):
        other = standing(i)
        better = [better[k] + (other < mine) for k, mine in enumerate(ours)]
    wf.barrier()
    for k, total in enumerate([wf.warp_sum(part) for part in better]):
        if wf.lane_idx == 0:
            wf.atomic_add(ranks, k, total)
    wf.barrier()
    if t < COUNTED_AT_ONCE and first + t < n:
        ranking.sources[ranks[t]] = first + t
        ranking.enter(given, ranks[t], first + t)


def rank_and_hash(given: Candidates, bucket_bits: int, tile: Tile) -> tuple[Ranking, SpatialHash]:
    """In a program."""
    n, ranking, scores = len(given.scores), _empty_ranking(given), given.scores
    by_score = Pairs(wf.scratch(scores.dtype, n), ranking.sources)
    radix_sort(Pairs(scores, None), by_score, True, scores.dtype.bits, wf.uint32, tile)

    buckets = min(2 * covering(n), 1 << bucket_bits)
    spans, levels = wf.scratch(wf.uint32, (buckets, 2), zeroed=True), wf.scratch(wf.int32, 2, zeroed=True)
    cells = SpatialHash(wf.scratch(wf.uint32, n), given.boxes.like(wf.scratch, n), spans, levels)
    homes, sorted_homes = wf.scratch(wf.uint32, n), wf.scratch(wf.uint32, n)
    find_homes(given, ranking, cells, homes)
    radix_sort(Pairs(homes, None), Pairs(sorted_homes, cells.ranks), False, bucket_bits, wf.uint32, tile)
    fill_cells(ranking, cells, sorted_homes)
    return ranking, cells


@wf.kernel(checked=False)
def find_homes(given: Candidates, ranking: Ranking, cells: SpatialHash, homes: wf.Array) -> None:
    lowest, highest = wf.int32(LAST_LEVEL), wf.int32(0)
    for rank in wf.grid(len(homes)):
        box, state = ranking.enter(given, rank, ranking.sources[rank])
        homes[rank] = cells.bucket_for(home_of(box, len(cells.spans))) if state == UNDECIDED else UNSEARCHED
        if state == UNDECIDED:
            level = level_of(longest_side(box))
            lowest, highest = min(lowest, level), max(highest, level)
    for k, extreme in enumerate((wf.warp_max(LAST_LEVEL - lowest), wf.warp_max(highest))):
        if wf.lane_idx == 0 and extreme > wf.load(cells.levels, k, order="volatile"):
            wf.atomic_max(cells.levels, k, extreme)


@wf.kernel(checked=False)
def fill_cells(ranking: Ranking, cells: SpatialHash, homes: wf.Array) -> None:
    for i in wf.grid(len(homes)):
        cells.boxes.put(i, ranking.boxes.get(cells.ranks[i]))
        if i == 0 or homes[i - 1] != homes[i]:
            cells.spans[homes[i], 0] = i
        if i == len(homes) - 1 or homes[i + 1] != homes[i]:
            cells.spans[homes[i], 1] = i + 1
