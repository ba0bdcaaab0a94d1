"""Sums, extremes and other totals along an axis. Each gives the same bits on every run."""

from typing import Any

import warpfit as wf
from warpfit.errors import ArgumentError
from warpfit.ops.arguments import Rows, monoid_of, output, rows_of, scalar_if_numpy, sum_type
from warpfit.ops.device.monoids import MAX, MIN, SUM, Monoid
from warpfit.ops.device.reduce import reduce_rows
from warpfit.ops.keys import order_key
from warpfit.ops.warp import Operator


def _nan_or_least(value: Any) -> Any:
    key = order_key(value)
    return key + 1 if value.dtype.is_float else key  # only NaN's key wraps


ARGMAX = Monoid(None, None, commutative=True, key=lambda value: order_key(value, descending=True))
ARGMIN = Monoid(None, None, commutative=True, key=_nan_or_least)


def sum(x: wf.Array, axis: int | None = None, *, out: wf.Array | None = None) -> Any:
    """Integers add up in 64 bits and halves in float32. With `out`, they add up in its dtype."""
    rows = rows_of("x", x, axis)
    return _reduce(rows, SUM, sum_type(rows.dtype, out), out)


def max(x: wf.Array, axis: int | None = None, *, out: wf.Array | None = None) -> Any:
    """NaN if any element is."""
    rows = _not_empty("max", x, axis)
    return _reduce(rows, MAX, rows.dtype, out)


def min(x: wf.Array, axis: int | None = None, *, out: wf.Array | None = None) -> Any:
    """NaN if any element is."""
    rows = _not_empty("min", x, axis)
    return _reduce(rows, MIN, rows.dtype, out)


def argmax(x: wf.Array, axis: int | None = None, *, out: wf.Array | None = None) -> Any:
    """The int64 index of the first NaN, or else of the first greatest element."""
    return _reduce(_not_empty("argmax", x, axis), ARGMAX, wf.int64, out)


def argmin(x: wf.Array, axis: int | None = None, *, out: wf.Array | None = None) -> Any:
    """The int64 index of the first NaN, or else of the first least element."""
    return _reduce(_not_empty("argmin", x, axis), ARGMIN, wf.int64, out)


def reduce(
    x: wf.Array, op: Operator, identity: float, axis: int | None = None, *, out: wf.Array | None = None
) -> Any:
    """The total under `op`, a function of two numbers in the kernel language.

    It must be associative and need not commute. `op(identity, v)` and `op(v, identity)` must both be `v`.
    """
    rows = rows_of("x", x, axis)
    return _reduce(rows, monoid_of(op, identity, rows.dtype), rows.dtype, out)


def _not_empty(what: str, x: Any, axis: Any) -> Rows:
    rows = rows_of("x", x, axis)
    if not rows.length:
        raise ArgumentError(
            f"x has shape {tuple(x.shape)}, and an empty axis has no {what}; test for that first"
        )
    return rows


def _reduce(rows: Rows, monoid: Monoid, dtype: Any, out: Any) -> Any:
    result = output(out, rows.array, rows.shape_of_totals, dtype)
    reduce_rows(rows.of(rows.array), result, monoid, rows.tile_unless_serial("reduce"))
    return scalar_if_numpy(result) if out is None else out
