"""Choosing elements by a mask, in their order. The padded forms never wait for a GPU."""

from functools import partial
from typing import Any

import warpfit as wf
from warpfit.ops.arguments import Axis, Rows, array_operator, number_for, rows_of
from warpfit.ops.device.select import select, take
from warpfit.ops.moves import put_back

_COUNT = wf.Result(wf.int64, ())


@array_operator(template="x=T[n] -> [n]")
def flatnonzero(x: wf.Array) -> wf.Plan:
    """The int64 indices of the elements that are not zero. With `out`, they are the start of that."""
    rows = rows_of("x", x, None)
    return wf.Result(wf.int64, rows.length, trimmed=0), partial(_select, rows, x, None, None)


@array_operator(results=("out", "count"), template="x=T[n] -> [n] []")
def flatnonzero_padded(x: wf.Array, *, fill: int | float | None = -1) -> wf.Plan:
    """`(indices, count)`, with room for every element. Past the count lies `fill`: -1, unless it is given."""
    rows = rows_of("x", x, None)
    return wf.Result(wf.int64, rows.shape), _COUNT, partial(_select, rows, x, None, _fill(fill, wf.int64))


@array_operator(template="mask=bool[n] x=T[n] -> [n]")
def compress(mask: wf.Array, x: wf.Array, axis: Axis = None, *, out: Any = None) -> wf.Plan:
    """The elements of `x` where `mask` is not zero, or with `axis`, the slices along it.

    `out` needs room for all of them, and its start is returned.
    """
    rows = rows_of("x", x, axis)
    if len(rows.shape) == 1:
        return wf.Result(x.dtype, rows.length, trimmed=0), partial(_select, rows, mask, x, None)
    indices = flatnonzero(mask)
    count = indices.shape[0]

    def fill(chosen: wf.Array) -> int:
        _check_mask(rows, mask, x)
        take(x, indices, chosen[(*[slice(None)] * rows.axis, slice(count))], None, rows.axis)
        return count  # type: ignore[no-any-return]

    is_exact = out is None and wf.is_constant(count)
    return wf.Result(x.dtype, rows.with_axis(count) if is_exact else rows.shape, trimmed=rows.axis), fill


@array_operator(results=("out", "count"), template="mask=bool[n] x=T[n] -> [n] []")
def compress_padded(
    mask: wf.Array, x: wf.Array, axis: Axis = None, *, fill: int | float | None = 0
) -> wf.Plan:
    """`(chosen, count)`, with room for all of `x`. Past the count lies `fill`: 0, unless it is given."""
    rows, padding = rows_of("x", x, axis), _fill(fill, wf.dtype_of(x))

    def by_slices(chosen: wf.Array, count: wf.Array) -> None:
        _check_mask(rows, mask, x)
        take(x, flatnonzero_padded(mask, out=(None, count))[0], chosen, padding, rows.axis)

    by_elements = partial(_select, rows, mask, x, padding)
    return wf.Result(x.dtype, rows.shape), _COUNT, by_elements if len(rows.shape) == 1 else by_slices


@compress.backward("mask", "x")
@compress_padded.backward("mask", "x")
def _of_compress(gradient: Any, mask: Any, x_shape: tuple[int, ...], axis: int | None) -> Any:
    chosen = gradient[0] if isinstance(gradient, tuple) else gradient
    return None, put_back(chosen, flatnonzero_padded(mask)[0], axis, x_shape)


def _check_mask(rows: Rows, mask: wf.Array, x: wf.Array) -> None:
    if mask.shape != (rows.length,) and not (rows.is_flattened and mask.shape == x.shape):
        shapes = f"mask has shape {tuple(mask.shape)}, but x has shape {tuple(x.shape)}"
        if rows.is_flattened:
            raise wf.ArgumentError(
                f"{shapes}; give a flag for each element, or name the axis whose slices it chooses"
            )
        raise wf.ArgumentError(f"{shapes}; give {rows.length} flags for axis {rows.axis}")


def _fill(fill: float | None, dtype: Any) -> Any:
    if fill is None:
        return None
    value = number_for("fill", fill, dtype)
    is_too_large = dtype is wf.uint64 and wf.is_constant(value) and value >> 63
    return value - (1 << 64) if is_too_large else value  # it travels as an int64


def _select(rows: Rows, mask: wf.Array, x: Any, fill: Any, out: wf.Array, count: Any = None) -> Any:
    if x is not None:
        _check_mask(rows, mask, x)
    flags, values = rows.of(mask, x)
    return rows.with_tile("select", partial(select, flags, values, out, count, fill, rows.counter()))
