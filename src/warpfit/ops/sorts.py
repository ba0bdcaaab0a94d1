"""Sorting along an axis: stable in both directions, with NaN largest and -0.0 tied with 0.0."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.arguments import EXAMPLES, Axis, Rows, array_operator, rows_of
from warpfit.ops.device.sort import SHORT, sort_rows
from warpfit.ops.device.topk import top_of_rows
from warpfit.ops.moves import put_back
from warpfit.ops.tiles import Tile

SELECTING_BLOCKS = (256, 512, 1024)  # a block selects one element a thread; for more, rows are sorted whole


class TopK(NamedTuple):
    values: Any
    indices: Any


@array_operator(template="x=T[...n] descending -> [...n]")
def sort(x: wf.Array, axis: Axis = -1, descending: bool = False) -> wf.Plan:
    """The elements in order, each with the very bits that it had. NaN is largest."""
    rows = rows_of("x", x, axis)
    return wf.Result(x.dtype, rows.shape), lambda out: _sort(rows, descending, x, None, out, None)


@array_operator(template="x=T[...n] descending -> [...n]")
def argsort(x: wf.Array, axis: Axis = -1, descending: bool = False) -> wf.Plan:
    """The int64 indices that sort `x`. Ties go by rising index, whichever the direction."""
    rows = rows_of("x", x, axis)
    return wf.Result(wf.int64, rows.shape), partial(_sort, rows, descending, x, None, None)


@array_operator(
    results=("keys", "values"),
    template="keys=T[...n] values=int32[...n] descending -> [...n] [...n]",
    examples=[x | {"values": f"{x['dtype']}[n]"} for x in EXAMPLES],
)
def sort_pairs(keys: wf.Array, values: wf.Array, axis: Axis = -1, descending: bool = False) -> wf.Plan:
    """`(keys, values)`, both in the order of the keys."""
    rows = rows_of("keys", keys, axis)
    fill = partial(_sort, rows, descending, keys, values)
    return wf.Result(keys.dtype, rows.shape), wf.Result(values.dtype, rows.shape), fill


@array_operator(
    results=TopK,
    template="x=T[...n] k=1 largest -> [...k] [...k]",
    examples=[x | {"k": min(max(x["n"] // 1000, 1), 1000)} for x in EXAMPLES],
)
def topk(x: wf.Array, k: int, axis: Axis = -1, largest: bool = True) -> wf.Plan:
    """`(values, indices)` of the `k` largest or smallest elements, best first and ties by lower index."""
    rows = rows_of("x", x, axis)
    if wf.is_constant(rows.length):  # before so many are allocated
        _check_count(k, rows.length)

    def fill(values: wf.Array, indices: wf.Array) -> None:
        _check_count(k, rows.length)
        if k == 0:
            return
        source, best, places = rows.of(x, values, indices)
        run = partial(top_of_rows, source, best, places, largest, rows.counter())
        for threads in (*SELECTING_BLOCKS, None):
            if threads is None or k <= threads:
                _with_tile(rows, partial(run, threads))
                return

    return wf.Result(x.dtype, rows.with_axis(k)), wf.Result(wf.int64, rows.with_axis(k)), fill


@sort.backward("x")
def _of_sort(gradient: Any, x: Any, axis: int | None, descending: bool) -> Any:
    return put_back(gradient, argsort(x, axis, descending), axis, x.shape)


@sort_pairs.backward("keys", "values")
def _of_sort_pairs(gradient: Any, keys: Any, axis: int | None, descending: bool) -> Any:
    order = argsort(keys, axis, descending)
    return [put_back(x, order, axis, keys.shape) if wf.dtype_of(x).is_float else None for x in gradient]


@topk.backward("x")
def _of_topk(gradient: TopK, result: TopK, x_shape: tuple[int, ...], axis: int | None) -> Any:
    return put_back(gradient.values, result.indices, axis, x_shape)


def _check_count(k: int, length: int) -> None:
    if not 0 <= k <= length:
        raise wf.ArgumentError(f"k is {k}, but the axis has {length} elements; pass from 0 to {length}")


def _sort(rows: Rows, descending: bool, keys: wf.Array, values: Any, out_keys: Any, out_values: Any) -> None:
    if values is not None and keys.shape != values.shape:
        raise wf.ArgumentError(
            f"keys has shape {tuple(keys.shape)}, but values has {tuple(values.shape)}; give one for each key"
        )
    arrays: tuple[Any, Any, Any, Any] = rows.of(keys, values, out_keys, out_values)
    _with_tile(rows, partial(sort_rows, *arrays, descending, rows.counter()))


def _with_tile(rows: Rows, run: Callable[[Tile | None], None]) -> None:
    if rows.length <= SHORT.size:
        run(None)
    else:
        rows.with_tile("sort", run)
