"""How a warp's lanes hold a matrix.

They form a grid, which is laid over the matrix again and again. Each time, a lane gets one 32-bit word of an
operand, or two neighbouring sums. For 32 lanes the grid is 8 x 4, as NVIDIA's tensor cores want it.
"""

from typing import Any, NamedTuple

import warpfit as wf


class Lanes(NamedTuple):
    rows: int
    columns: int
    row: wf.Int
    column: wf.Int


def lanes() -> Lanes:
    """There are twice as many rows as columns or more, so one register of the lanes has a grid's sums."""
    columns = 4 if wf.warp_size >= 32 else 2 if wf.warp_size >= 8 else 1
    return Lanes(wf.warp_size // columns, columns, wf.lane_idx // columns, wf.lane_idx % columns)


class Operand(NamedTuple):
    """A right operand is held transposed, so the rows of both run along the sum."""

    words: wf.Array
    dtype: Any
    side: str
    is_tf32: bool


class Sums(NamedTuple):
    pairs: wf.Array


def per_word(dtype: Any) -> int:
    return int(4 // dtype.itemsize)


def packed(values: Any) -> wf.Int:
    word = wf.uint32(0)
    for k, value in enumerate(values):
        word |= wf.uint32(wf.bitcast(value, value.dtype.unsigned)) << k * value.dtype.bits
    return word


def unpacked(word: wf.Int, dtype: Any) -> Any:
    return [wf.bitcast(dtype.unsigned(word >> k * dtype.bits), dtype) for k in range(per_word(dtype))]
