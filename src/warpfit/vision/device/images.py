"""What the operators that sample images share: bilinear taps, changes of layout, and sums of channels."""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.device.rows import position

TILE = 128, 32  # channels and pixels


def real_type(*dtypes: wf.DType) -> wf.DType:
    """Of coordinates and sums."""
    return wf.float64 if any(x == wf.float64 for x in dtypes) else wf.float32


class Taps(NamedTuple):
    """The two pixels on either side of a coordinate, and how far it is from the first to the second."""

    low: wf.Int
    high: wf.Int
    fraction: wf.Float

    def mix(self, at_low: wf.Vector, at_high: wf.Vector) -> wf.Vector:
        return (1 - self.fraction) * at_low + self.fraction * at_high


def taps(coordinate: wf.Float, extent: wf.Int) -> Taps:
    """Past either end, and for NaN, an end's pixel. The extent is at least 1."""
    inside = min(max(0, coordinate), coordinate.dtype(extent - 1))
    low = min(max(int(wf.int32(inside)), 0), extent - 1)
    return Taps(low, min(low + 1, extent - 1), inside - coordinate.dtype(low))


def whole(coordinate: wf.Float, most: wf.Int) -> wf.Int:
    """A float as an integer from 0 to `most`. NaN gives 0."""
    return min(max(int(wf.int32(min(max(0, coordinate), 2**30))), 0), most)


def zeros(dtype: wf.DType, lanes: int) -> wf.Vector:
    return wf.vector(*[dtype(0)] * lanes)


def _vector_add(row: Any, values: Any) -> str | None:
    suits = wf.this_chip.has_vector_atomic_add and row.dtype == wf.float32
    return "red.global.add.v4.f32 [$row], $values;" if suits else None


@wf.native(ptx=_vector_add, aligned=16)
def _add_four(row: wf.Array, values: Any) -> None:
    for k, value in enumerate(values):
        wf.atomic_add(row, k, value)


def add_channels(row: wf.Array, first: wf.Int, values: wf.Vector, lanes: int) -> None:
    """A CPU's atomic sums are slow, so there the caller gives each thread its own channels.

    Four go in one instruction where the row's length is known to be a multiple of four.
    """
    if wf.this_chip.is_cpu:
        wf.store(row, first, wf.load(row, first, lanes=lanes) + values)
    elif lanes == 1:
        wf.atomic_add(row, first, values)
    else:
        for k in wf.unroll(range(0, lanes, 4)):
            _add_four(row[first + k :], tuple(values)[k : k + 4])


@wf.kernel(checked=False)
def clear(out: wf.Array) -> None:
    lanes = 1 if wf.this_chip.is_cpu else 16 // out.dtype.itemsize
    for i in wf.grid(len(out) // lanes):
        wf.store(out, i * lanes, zeros(out.dtype, lanes))
    for i in wf.grid(len(out) % lanes):
        out[len(out) - 1 - i] = 0


@wf.kernel(checked=False)
def convert(x: wf.Array, out: wf.Array) -> None:
    lanes = 1 if wf.this_chip.is_cpu else 4
    for i in wf.grid(len(out) // lanes):
        wf.store(out, i * lanes, wf.load(x, i * lanes, lanes=lanes))
    for i in wf.grid(len(out) % lanes):
        out[len(out) - 1 - i] = x[len(out) - 1 - i]


def channels_last(flat: wf.Array, shape: Any, lanes: int) -> Any:
    """A view of shape (N, C, H, W), which shows the compiler that `lanes` divides C."""
    images, channels, height, width = shape
    return wf.moveaxis(flat.reshape(images, height, width, channels // lanes * lanes), 3, 1)


def copy_images(x: wf.Array, out: wf.Array) -> None:
    """In a program. Both are read or written as they lie in memory, whichever has its channels last."""
    images, channels, height, width = x.shape
    tiles = images * height * wf.ceil_div(channels, TILE[0]) * wf.ceil_div(width, TILE[1])
    _copy_tiles[tiles, 1 if wf.this_chip.is_cpu else min(256, wf.widest_block())](x, out)


@wf.kernel(checked=False)
def _copy_tiles(x: wf.Array, out: wf.Array) -> None:
    images, channels, height, width = x.shape
    counts = images, wf.ceil_div(channels, TILE[0]), height, wf.ceil_div(width, TILE[1])
    image, slab, y, piece = position(counts, wf.block_idx.x)
    tile = (wf.local if wf.this_chip.is_cpu else wf.shared)(out.dtype, (TILE[0], TILE[1] + 1))

    def each(array: Any, visit: Any) -> None:
        for k in range(TILE[0] * TILE[1] // wf.block_dim.x):
            number = k * wf.block_dim.x + wf.thread_idx.x
            i, j = divmod(number, TILE[0])[::-1] if array.unit_axis == 1 else divmod(number, TILE[1])
            if slab * TILE[0] + i < channels and piece * TILE[1] + j < width:
                visit((i, j), (image, slab * TILE[0] + i, y, piece * TILE[1] + j))

    each(x, lambda place, pixel: wf.store(tile, place, x[pixel]))
    if not wf.this_chip.is_cpu:
        wf.barrier()
    each(out, lambda place, pixel: wf.store(out, pixel, tile[place]))
