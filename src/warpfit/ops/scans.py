"""Running totals along an axis. Each gives the same bits on every run."""

from functools import partial
from typing import Any

import warpfit as wf
from warpfit.ops.arguments import Axis, array_operator, number_for, rows_of, sum_type
from warpfit.ops.device.monoids import SUM, Monoid
from warpfit.ops.device.scan import scan_rows
from warpfit.ops.moves import flip
from warpfit.ops.reductions import PRODUCTS
from warpfit.ops.warp import Operator

_scan_operator = partial(
    array_operator, results=("out", "total"), template="x=T[...n] axis=-1 -> [...n] [...]"
)


@_scan_operator()
def cumsum(
    x: wf.Array,
    axis: Axis = None,
    exclusive: wf.Const[bool] = False,
    return_total: wf.Const[bool] = False,
    *,
    out: Any = None,
) -> wf.Plan:
    """Running sums, each leaving out its own element if `exclusive`. The dtypes are those of `wf.sum`.

    With `return_total`, it gives `(sums, total)` from the same pass.
    """
    return _scan(x, axis, SUM, sum_type(wf.dtype_of(x), out), exclusive, return_total)


@_scan_operator(examples=PRODUCTS)
def scan(
    x: wf.Array,
    op: wf.Const[Operator],
    identity: wf.Const[int | float],
    axis: Axis = None,
    exclusive: wf.Const[bool] = False,
    return_total: wf.Const[bool] = False,
) -> wf.Plan:
    """`wf.cumsum` under an associative `op`, as `wf.reduce` takes it. The result has the dtype of `x`."""
    monoid = Monoid(op, number_for("identity", identity, wf.dtype_of(x)))
    return _scan(x, axis, monoid, x.dtype, exclusive, return_total)


def _scan(x: wf.Array, axis: int | None, monoid: Monoid, dtype: Any, exclusive: bool, total: bool) -> wf.Plan:
    rows = rows_of("x", x, axis)

    def fill(out: wf.Array, totals: wf.Array | None = None) -> None:
        source = wf.ravel(x) if rows.is_flattened else x
        (sums, terms, ends), _ = wf.coalesced((out, source, totals), rows.axis)
        run = partial(scan_rows, terms, sums, ends, monoid, exclusive)
        rows.with_tile_unless_serial("scan", run)

    sums = wf.Result(dtype, rows.shape)
    return (sums, wf.Result(dtype, rows.with_axis()), fill) if total else (sums, fill)


@cumsum.backward("x")
def _of_cumsum(gradient: Any, x_shape: tuple[int, ...], axis: int | None, exclusive: bool) -> Any:
    along = 0 if axis is None else axis % len(x_shape)
    later = flip(cumsum(flip(gradient[0], along), along, exclusive), along)
    return (later + gradient[1][(*[slice(None)] * along, None)]).reshape(x_shape)
