"""From an array to an operand."""

from typing import Any

import warpfit as wf
from warpfit.matrix.layout import Operand, lanes, packed, per_word
from warpfit.ops.swizzled import memory_of, place

DTYPES = (wf.float16, wf.bfloat16, wf.float32, wf.int8)


def load(x: wf.Array, row: wf.Int, column: wf.Int, shape: tuple[int, ...], side: str, tf32: bool) -> Operand:
    assert x.ndim == 2, "an operand is loaded from a matrix; index or reshape the array"
    assert x.dtype in DTYPES, f"an operand is float16, bfloat16, float32 or int8; convert this {x.dtype} one"
    assert x.dtype == wf.float32 or not tf32, f"tf32 is a rounding of float32; leave it out for {x.dtype}"
    (height, depth), me, step = shape, lanes(), 8 * per_word(x.dtype)
    assert all(wf.is_constant(extent) for extent in shape), "an operand's shape must be known at compile time"
    assert height > 0 and height % 16 == 0, f"an operand is a multiple of 16 across the sum, not {height}"
    assert depth > 0 and depth % step == 0, f"{x.dtype} is summed over a multiple of {step}, not {depth}"
    words = wf.local(wf.uint32, (height // me.rows, depth // per_word(x.dtype) // me.columns))
    is_inside = 0 <= row <= x.shape[0] - height and 0 <= column <= x.shape[1] - depth
    if _has_ldmatrix(memory_of(x)) and is_inside:
        for i in range(0, len(words), 2):
            for k in range(0, words.shape[1], 2):
                corner = row + 8 * i, column + step // 2 * k
                four = _four_words(_line(x, *corner, side), x, *corner, side)
                for quarter, word in enumerate(four):
                    down, along = _quarter(quarter, side)
                    words[i + down, k + along] = word
    else:
        for i in range(len(words)):
            for k in range(words.shape[1]):
                words[i, k] = _word(x, row + i * me.rows, column + k * me.columns * per_word(x.dtype))
    if tf32:
        for i in range(len(words)):
            for k in range(words.shape[1]):
                words[i, k] = _as_tf32(words[i, k])
    return Operand(words, x.dtype, side, tf32)


def _word(x: wf.Array, row: wf.Int, column: wf.Int) -> wf.Int:
    """This lane's, when the grid's corner lies there."""
    i, first = row + lanes().row, column + lanes().column * per_word(x.dtype)
    places = [first + k for k in range(per_word(x.dtype))]
    return packed([x[i, j] if i < x.shape[0] and j < x.shape[1] else x.dtype(0) for j in places])


def _as_tf32(word: wf.Int) -> wf.Int:
    """To ten bits of fraction, with ties away from zero. Tensor cores would only cut the rest off."""
    return wf.uint32(0x7FC00000) if word & 0x7FFFFFFF > 0x7F800000 else word + 0x1000 & 0xFFFFE000


def _has_ldmatrix(x: Any) -> bool:
    can_transpose = x.unit_axis == 0 and x.dtype.bits == 16
    return bool(wf.this_chip.has_mma and x.space == "shared" and (x.unit_axis == 1 or can_transpose))


def _quarter(quarter: wf.Int, side: str) -> Any:
    """Of one of four grids, in the order in which a product wants them in registers."""
    return (quarter % 2, quarter // 2) if side == "left" else (quarter // 2, quarter % 2)


def _line(x: Any, row: wf.Int, column: wf.Int, side: str) -> wf.Array:
    """Each lane names 16 bytes of a quarter, from which the hardware hands four words to four lanes."""
    (down, along), line = _quarter(wf.lane_idx // 8, side), wf.lane_idx % 8
    i, j = row + 8 * down, column + 4 * per_word(x.dtype) * along
    memory = memory_of(x)
    i, j = place(x, i + line, j) if memory.unit_axis == 1 else place(x, i, j + line)
    found: wf.Array = memory[i, j:] if memory.unit_axis == 1 else memory[i:, j]
    return found


def _ldmatrix(line: wf.Array, x: Any, *_: Any) -> str:
    transposed = ".trans" * (memory_of(x).unit_axis == 0)
    return f"ldmatrix.sync.aligned.m8n8.x4{transposed}.shared.b16 $result, [$line];"


@wf.native(ptx=_ldmatrix, aligned=16)
def _four_words(line: wf.Array, x: wf.Array, row: wf.Int, column: wf.Int, side: str) -> Any:
    places = [_quarter(quarter, side) for quarter in range(4)]
    return [_word(x, row + 8 * down, column + 4 * per_word(x.dtype) * along) for down, along in places]
