"""Stable selection by a mask. The count falls out of the scan, and the same pass pads the rest."""

import math
import operator
from typing import Any

import warpfit as wf
from warpfit.ops.block import scan_of_warps, warp_count
from warpfit.ops.device.chunks import my_chunk
from warpfit.ops.device.lookback import chain_tiles
from warpfit.ops.device.rows import apart_from, position
from warpfit.ops.tiles import Tile
from warpfit.ops.warp import warp_scan


@wf.program
def select(
    mask: wf.Array,
    x: wf.Array | None,
    out: wf.Array,
    count: wf.Array | None,
    fill: wf.Number | None,
    counter: wf.Const[Any],
    tile: wf.Const[Tile],
) -> wf.Int | None:
    """Takes 1-D arrays; with no `x`, it selects indices. With no `count`, it waits and returns that.

    `counter` is a dtype that can hold the length. With no `fill`, `out` may be short, and takes the first.
    """
    flags, values = apart_from([out], mask), apart_from([out], x)
    total = wf.scratch(wf.int64, ()) if count is None else count
    if wf.this_chip.is_cpu:
        select_serially[1](flags, values, out, total, fill)
    else:
        fitted = tile.fitted(max(mask.dtype.itemsize, 4 if x is None else x.dtype.itemsize))
        tiles = max(wf.ceil_div(len(mask), fitted.size), 1)

        def launch(chain: Any) -> None:
            select_tiles[tiles, fitted.threads](flags, values, out, total, fill, chain, counter, fitted.items)

        chain_tiles(launch, 1, tiles, operator.add, counter(0))
    return total[()] if count is None else None


@wf.kernel(checked=False)
def select_tiles(
    mask: wf.Array,
    x: wf.Array | None,
    out: wf.Array,
    count: wf.Array,
    fill: wf.Number | None,
    chain: Any,
    counter: wf.Const[Any],
    items: wf.Const[int],
) -> None:
    _, tile = chain.take_tile()
    chunk = my_chunk(
        len(mask), tile, items, max(mask.dtype.itemsize, 4 if x is None else x.dtype.itemsize, 4)
    )
    values, flags = None if x is None else chunk.read(x), chunk.nonzero(mask)

    # Each warp packs its choice into shared memory, to write it in whole lines later.
    staged = wf.shared(wf.uint16 if x is None else x.dtype, (warp_count(), chunk.size))[wf.warp_idx]
    chosen = wf.int32(0)
    for run in range(chunk.runs):
        mine = wf.uint32(flags >> run * chunk.width) % (1 << chunk.width)
        lanes = warp_scan(wf.int32(wf.popcount(mine)))
        place = chosen + lanes.exclusive
        for k in range(chunk.width):
            if mine & 1 << k:
                staged[place] = chunk.place(run, k) - chunk.start if values is None else values[run, k]
                place += 1
        chosen += lanes.total

    warps = scan_of_warps(chosen, operator.add, 0)
    earlier_tiles = chain.prefix(0, tile, counter(warps.total), operator.add, counter(0))
    if earlier_tiles is None:
        return
    before = int(earlier_tiles) + int(warps.exclusive)
    wf.warp_barrier()
    for i in range(wf.lane_idx, min(int(chosen), chunk.size, len(out) - before), wf.warp_size):
        out[before + i] = chunk.start + int(staged[i]) if x is None else staged[i]
    if fill is not None:  # what is rejected pads the output from its end
        last = len(mask) - 1 - (chunk.start - before)
        for i in range(wf.lane_idx, min(chunk.size, len(mask) - chunk.start) - int(chosen), wf.warp_size):
            out[last - i] = fill
    if tile == wf.grid_dim.x - 1 and wf.thread_idx.x == 0:
        count[()] = min(int(earlier_tiles) + int(warps.total), len(out))


@wf.kernel(block=1, checked=False)
def select_serially(
    mask: wf.Array, x: wf.Array | None, out: wf.Array, count: wf.Array, fill: wf.Number | None
) -> None:
    chosen = 0
    for i in range(len(mask)):
        if chosen == len(out):
            break
        out[chosen] = i if x is None else x[i]  # a branch here would be mispredicted half the time
        chosen += mask[i] != 0
    if fill is not None:
        for i in range(chosen, len(out)):
            out[i] = fill
    count[()] = chosen


@wf.program
def take(x: wf.Array, indices: wf.Array, out: wf.Array, fill: Any, axis: wf.Const[int]) -> None:
    """The slices of `x` along an axis. An index of -1 gives `fill`."""
    take_slices(apart_from([out], x), indices, out, fill, axis)


@wf.kernel(checked=False)
def take_slices(x: wf.Array, indices: wf.Array, out: wf.Array, fill: Any, axis: wf.Const[int]) -> None:
    for i in wf.grid(math.prod(out.shape)):
        here = position(out.shape, i)
        source = indices[here[axis]]
        if source >= 0:
            out[here] = x[(*here[:axis], source, *here[axis + 1 :])]
        elif fill is not None:
            out[here] = fill
