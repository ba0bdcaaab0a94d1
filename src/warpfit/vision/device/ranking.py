"""Getting a long list ready for a GPU's warps: in order of rank, and listed by cell."""

import operator
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.bitonic import covering
from warpfit.ops.block import block_of
from warpfit.ops.device.onesweep import Pairs, radix_sort
from warpfit.ops.keys import ranked
from warpfit.ops.tiles import Tile
from warpfit.vision.device.candidates import UNDECIDED, Boxes, Candidates, boxes_for
from warpfit.vision.device.spatial_hash import (
    AMPLE_SHARE,
    SAMPLES,
    Survey,
    grid_count,
    home_of,
    sampled,
    surveyed,
)
from warpfit.vision.shapes.boxes import NOWHERE

COUNTED_AT_ONCE = 8
UNSEARCHED = 0  # the bucket of the boxes that can suppress nothing
MOST_BUCKETS = 1 << 22
COPIES = 16  # of the flags that every thread sets, so that their stores do not queue


class InCells(NamedTuple):
    bucket_bits: int
    tile: Tile


class Ranking(NamedTuple):
    """By rank."""

    sources: wf.Array | None  # None if each is its rank
    boxes: Boxes
    states: wf.Array
    length: wf.Array | None = None  # where only the device knows how many there are

    @property
    def size(self) -> wf.Int:
        return len(self.states) if self.length is None else min(int(self.length[0]), len(self.states))

    def source(self, rank: wf.Int) -> wf.Int:
        return rank if self.sources is None else self.sources[rank]

    def enter(self, given: Any, rank: wf.Int, source: wf.Int) -> Any:
        box, state = given.entry(rank, source)
        self.boxes.put(rank, box)
        self.states[rank] = state
        return box, state


class SpatialHash(NamedTuple):
    """The boxes by bucket, and within each by rank."""

    ranks: wf.Array
    boxes: Boxes  # with no labels, since the hash keeps nearly all of the other classes away
    spans: wf.Array  # each bucket's start and stop
    grids: wf.Array  # those in use
    summary: wf.Array  # how many those are, and the finest level


def searched(bucket: wf.Int) -> wf.Int:
    return max(bucket, UNSEARCHED + 1)


def empty_ranking(given: Any, n: wf.Int, length: wf.Array | None = None) -> Ranking:
    states = wf.scratch(wf.uint32, n, zeroed=length is not None)
    return Ranking(wf.scratch(wf.uint32, n), boxes_for(given, wf.scratch, n), states, length)


def rank_by_counting(given: Candidates) -> Ranking:
    """In a program. Up to some thousands of boxes, one quadratic launch is quicker than a sort's five."""
    ranking = empty_ranking(given, len(given.scores))
    count_better[wf.ceil_div(len(given.scores), COUNTED_AT_ONCE), block_of(256)](given, ranking)
    return ranking


@wf.kernel(checked=False)
def count_better(given: Candidates, ranking: Any) -> None:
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


def sort_by_score(scores: wf.Array, order: Any, tile: Tile, length: wf.Array | None = None) -> None:
    """In a program."""
    by_score = Pairs(wf.scratch(scores.dtype, len(scores)), order)
    radix_sort(Pairs(scores, None), by_score, True, scores.dtype.bits, wf.uint32, tile, length)


def enter_and_hash(given: Any, ranking: Ranking, in_cells: InCells) -> SpatialHash:
    """In a program: fills a ranking that has only its sources."""
    n, (bucket_bits, tile) = len(ranking.states), in_cells
    buckets, most_grids = min(2 * covering(n), 1 << bucket_bits, MOST_BUCKETS), grid_count(given.real)
    spans, summary = wf.scratch(wf.uint32, (buckets, 2), zeroed=True), wf.scratch(wf.int32, 2, zeroed=True)
    grids = wf.scratch(wf.int32, most_grids, zeroed=True)
    in_use = wf.scratch(wf.uint8, (COPIES, most_grids), zeroed=True)
    ranks = wf.scratch(wf.uint32, n)
    sorted_homes, homes = [wf.scratch(wf.uint16 if bucket_bits <= 16 else wf.uint32, n) for _ in range(2)]
    if given.rule.least_share(given.rule.least_threshold) < AMPLE_SHARE:
        survey[1, block_of(SAMPLES)](given, ranking, summary)
    find_homes(given, ranking, summary, buckets, homes, in_use)
    by_home = Pairs(sorted_homes, ranks)
    radix_sort(Pairs(homes, None), by_home, False, bucket_bits, wf.uint32, tile, ranking.length)
    boxes = ranking.boxes.like_but_unlabelled()  # in the sort's memory
    cells = SpatialHash(ranks, boxes, spans, grids, summary)
    fill_cells(ranking, cells, sorted_homes, in_use)
    return cells


@wf.kernel(checked=False)
def survey(given: Any, ranking: Ranking, summary: wf.Array) -> None:
    samples, found = wf.shared(given.real, (4, SAMPLES)), Survey(wf.int32(0), wf.int32(0), wf.int32(0))
    if ranking.size == 0:
        return
    for k in range(wf.thread_idx.x, SAMPLES, wf.block_dim.x):
        rank = sampled(k, ranking.size)
        box, state = given.entry(rank, ranking.source(rank))
        for corner, value in enumerate((box if state == UNDECIDED else NOWHERE)[:4]):
            samples[corner, k] = value
    wf.barrier()
    for k in range(wf.thread_idx.x, SAMPLES, wf.block_dim.x):
        found += surveyed(samples, k)
    found = wf.block_reduce(found, operator.add)
    if wf.thread_idx.x == 0:
        summary[1] = found.finest(ranking.size)


@wf.kernel(checked=False)
def find_homes(
    given: Any, ranking: Ranking, summary: wf.Array, buckets: int, homes: wf.Array, in_use: wf.Array
) -> None:
    for rank in wf.grid(len(homes)):
        if rank >= ranking.size:
            break
        box, state = ranking.enter(given, rank, ranking.source(rank))
        homes[rank] = UNSEARCHED
        if state == UNDECIDED:
            grid, bucket = home_of(box, summary[1], buckets)
            homes[rank] = searched(bucket)
            wf.store(in_use, (wf.block_idx.x % COPIES, grid), 1, order="volatile")


@wf.kernel(checked=False)
def fill_cells(ranking: Ranking, cells: SpatialHash, homes: wf.Array, in_use: wf.Array) -> None:
    for grid in wf.grid(len(cells.grids)):
        if sum(in_use[k, grid] for k in range(COPIES)):
            cells.grids[wf.atomic_add(cells.summary, 0, 1)] = grid
    for i in wf.grid(len(homes)):
        if i >= ranking.size:
            break
        cells.boxes.put(i, ranking.boxes.get(cells.ranks[i]))
        if i == 0 or homes[i - 1] != homes[i]:
            cells.spans[homes[i], 0] = i
        if i == ranking.size - 1 or homes[i + 1] != homes[i]:
            cells.spans[homes[i], 1] = i + 1
