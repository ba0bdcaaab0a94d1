"""A block's copy of a tile into shared memory."""

import math
from typing import Any

import warpfit as wf
from warpfit.ops.swizzled import Swizzled, memory_of, place


def block_copy_async(tile: Any, source: Any, origin: tuple[wf.Int, wf.Int]) -> None:
    """Begins to fill a shared matrix from `source`, starting at that row and column. Past its end are zeros.

    Every thread of the block calls it, and later `wf.wait_for_copies` and `wf.barrier`.
    """
    assert tile.ndim == source.ndim == 2, "wf.block_copy_async takes two matrices; index or reshape them"
    assert all(wf.is_constant(x) for x in tile.shape), "the tile's shape must be known at compile time"
    if source.unit_axis == 0:
        _copy_rows(tile.T, source.T, origin[1], origin[0])
    else:
        _copy_rows(tile, source, origin[0], origin[1])


def _copy_rows(tile: Any, source: wf.Array, row: wf.Int, column: wf.Int) -> None:
    (height, width), (rows, columns) = tile.shape, source.shape
    is_across = isinstance(tile, Swizzled) and tile.memory.unit_axis == 0  # then a piece runs the other way
    lanes = 1 if is_across else math.gcd(16 // tile.dtype.itemsize, width)
    threads, me = wf.block_dim.x * wf.block_dim.y * wf.block_dim.z, wf.warp_idx * wf.warp_size + wf.lane_idx
    across = math.gcd(width // lanes, threads) if wf.is_constant(threads) else 1
    top, left, down = me // across, me % across * lanes, threads // across

    def copy(i: wf.Int, j: wf.Int) -> None:
        wf.copy_async(memory_of(tile), place(tile, i, j), source, (row + i, column + j), lanes=lanes)

    if row + height <= rows and column + width <= columns:
        for i in range(0, height, down):
            for j in range(0, width, across * lanes):
                if i + top < height:
                    copy(i + top, j + left)
        return
    for i in range(top, height, down):
        for j in range(left, width, across * lanes):
            if row + i < rows and column + j + lanes <= columns:
                copy(i, j)
            else:
                for k in range(j, j + lanes):
                    tile[i, k] = source[row + i, column + k] if row + i < rows and column + k < columns else 0
