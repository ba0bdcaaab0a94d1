"""Moving the rows that pass to the front of each image, in their order. The count falls out of the scan."""

import operator
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.block import scan_of_warps, warp_count
from warpfit.ops.device.lookback import chain_tiles
from warpfit.ops.tiles import Tile
from warpfit.ops.warp import lanes_below
from warpfit.vision.device.boxes import arithmetic_type

TILE = Tile(256, 4)
LOADS_IN_FLIGHT = 6
MOST_COLUMNS = 1 << 20  # so that 32 bits can number a warp's elements


class Sieve(NamedTuple):
    data: Any  # (B, N, K)
    floor: Any  # what a score must be above, or None
    score_index: Any
    id_index: Any  # of a class, which must not be negative; -1 if there is none

    def passes(self, image: Any, i: Any) -> Any:
        row = self.data[image, i]
        has_class = (self.id_index < 0) | (row[max(self.id_index, 0)] >= 0)
        return has_class & (self.floor is None or row[self.score_index] > self.floor)


class Sifted(NamedTuple):
    """-1 pads the rows and the indices."""

    count: Any
    rows: Any
    indices: Any


@wf.program
def sift(
    data: wf.Array,
    score_threshold: float | None,
    score_index: int,
    id_index: int,
    count: wf.Array,
    rows: wf.Array,
    indices: wf.Array,
) -> None:
    floor = None if score_threshold is None else arithmetic_type(data)(score_threshold)
    sieve, out = Sieve(data, floor, score_index, id_index), Sifted(count, rows, indices)
    if wf.this_chip.is_cpu:
        sift_serially(sieve, out)
        return
    tile = TILE.fitted(4)
    tiles = max(wf.ceil_div(data.shape[1], tile.size), 1)

    def launch(chain: Any) -> None:
        sift_tiles[len(data) * tiles, tile.threads](sieve, out, chain, tiles, tile.items)

    chain_tiles(launch, len(data), tiles, operator.add, wf.uint32(0))


@wf.kernel
def sift_tiles(sieve: Any, out: Any, chain: Any, tiles: int, items: wf.Const[int]) -> None:
    image, tile = chain.take_tile()
    n, width, size = sieve.data.shape[1], sieve.data.shape[2], wf.warp_size * items
    start = (tile * warp_count() + wf.warp_idx) * size
    places = [k * wf.warp_size + wf.lane_idx for k in range(items)]
    flags = [n > 0 and sieve.passes(image, min(start + place, n - 1)) for place in places]

    sources, chosen = wf.shared(wf.uint16, (warp_count(), size))[wf.warp_idx], wf.int32(0)
    for place, flag in zip(places, flags, strict=True):
        passing = wf.ballot(flag and start + place < n)
        if passing >> wf.lane_idx & 1:
            sources[chosen + wf.popcount(passing & lanes_below())] = place
        chosen += wf.popcount(passing)
    warps = scan_of_warps(chosen, operator.add, 0)
    earlier_tiles = chain.prefix(image, tile, wf.uint32(warps.total), operator.add, wf.uint32(0))
    if earlier_tiles is None:
        return
    wf.warp_barrier()

    # What the warp rejects pads the output from its end, so every row is written once.
    before, mine = int(earlier_tiles) + int(warps.exclusive), max(min(size, n - start), 0)
    padding = n - (start - before) - mine
    for k in range(wf.lane_idx, mine, wf.warp_size):
        passed = k < chosen
        out.indices[image, k + (before if passed else padding)] = start + int(sources[k]) if passed else -1

    def spot(number: Any) -> Any:
        """Neighbouring lanes take neighbouring elements."""
        k, column = divmod(wf.uint32(number), wf.uint32(max(width, 1)))
        return int(k), int(column)

    moved = int(chosen) * width
    for first in range(wf.lane_idx, moved, LOADS_IN_FLIGHT * wf.warp_size):
        spots = [spot(min(first + k * wf.warp_size, moved - 1)) for k in range(LOADS_IN_FLIGHT)]
        values = [sieve.data[image, start + int(sources[k]), column] for k, column in spots]
        for step, (k, column) in enumerate(spots):
            if first + step * wf.warp_size < moved:
                out.rows[image, before + k, column] = values[step]
    for number in range(moved + wf.lane_idx, mine * width, wf.warp_size):
        k, column = spot(number)
        out.rows[image, padding + k, column] = -1
    if tile == tiles - 1 and wf.thread_idx.x == 0:
        out.count[image] = int(earlier_tiles) + int(warps.total)


@wf.kernel
def sift_serially(sieve: Any, out: Any) -> None:
    images, n, width = sieve.data.shape
    for image in wf.grid(images):
        chosen = 0
        for i in range(n):  # a branch here would be mispredicted half the time
            for column in range(width):
                out.rows[image, chosen, column] = sieve.data[image, i, column]
            out.indices[image, chosen] = i
            chosen += sieve.passes(image, i)
        out.count[image] = chosen
        for i in range(chosen, n):
            for column in range(width):
                out.rows[image, i, column] = -1
            out.indices[image, i] = -1
