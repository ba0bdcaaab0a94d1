"""Sums, extremes and other totals along an axis. Each gives the same bits on every run."""

from functools import partial
from operator import mul
from typing import Any

import warpfit as wf
from warpfit.ops.arguments import EXAMPLES, Axis, Rows, array_operator, number_for, rows_of
from warpfit.ops.device.monoids import Monoid
from warpfit.ops.device.reduce import FEW, reduce_columns, reduce_few, reduce_rows
from warpfit.ops.keys import order_key
from warpfit.ops.warp import Operator

LONGEST_FOR_A_TEAM = 512


def _nan_or_least(value: Any) -> Any:
    key = order_key(value)
    return key + 1 if value.dtype.is_float else key  # only NaN's key wraps


ARGMAX = Monoid(None, None, commutative=True, key=lambda value: order_key(value, descending=True))
ARGMIN = Monoid(None, None, commutative=True, key=_nan_or_least)


TEMPLATE = "x=T[...n] axis=-1 -> [...]"
PRODUCTS = [x | {"op": mul, "identity": 1} for x in EXAMPLES]


@array_operator(template=TEMPLATE)
def argmax(x: wf.Array, axis: Axis = None) -> wf.Plan:
    """The int64 index of the first NaN, or else of the first greatest element."""
    return reduction(x, axis, ARGMAX, wf.int64, "argmax")


@array_operator(template=TEMPLATE)
def argmin(x: wf.Array, axis: Axis = None) -> wf.Plan:
    """The int64 index of the first NaN, or else of the first least element."""
    return reduction(x, axis, ARGMIN, wf.int64, "argmin")


@array_operator(template=TEMPLATE, examples=PRODUCTS)
def reduce(
    x: wf.Array, op: wf.Const[Operator], identity: wf.Const[int | float], axis: Axis = None
) -> wf.Plan:
    """The total under `op`, a function of two numbers in the kernel language.

    It must be associative and need not commute. `op(identity, v)` and `op(v, identity)` must both be `v`.
    """
    return reduction(x, axis, Monoid(op, number_for("identity", identity, wf.dtype_of(x))), x.dtype)


def reduction(x: wf.Array, axis: int | None, monoid: Monoid, dtype: Any, extreme: str = "") -> wf.Plan:
    """`extreme` names what an empty axis does not have."""
    rows = rows_of("x", x, axis)
    return wf.Result(dtype, rows.with_axis()), partial(_reduce, rows, x, monoid, extreme)


def _reduce(rows: Rows, x: wf.Array, monoid: Monoid, extreme: str, out: wf.Array) -> None:
    if extreme and rows.length == 0:
        raise wf.ArgumentError(
            f"x has shape {tuple(x.shape)}, and an empty axis has no {extreme}; test for that first"
        )
    (values, totals), closer = wf.coalesced((wf.ravel(x) if rows.is_flattened else x, out), rows.axis)
    if 0 < rows.length <= FEW:
        reduce_few(values, totals, monoid)
    elif closer and totals.shape[-1] > 1 and rows.length > 0:
        reduce_columns(values, totals, monoid, closer > 1)
    elif rows.length <= LONGEST_FOR_A_TEAM:
        reduce_rows(values, totals, monoid, None)
    else:
        rows.with_tile("reduce", partial(reduce_rows, values, totals, monoid))
