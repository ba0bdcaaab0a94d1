"""The reductions that a fused function can record. On several axes, they are fused functions themselves."""

import math
from functools import partial
from typing import Any

import warpfit as wf
from warpfit.derived.portable import copy
from warpfit.fusion.functions import fuse
from warpfit.fusion.traced import axes_of
from warpfit.language.context import Context, compiled_as, intrinsic, program_intrinsic
from warpfit.ops.arguments import array_operator, sum_type
from warpfit.ops.device.monoids import MAX, MEAN, MIN, SUM, accumulator
from warpfit.ops.reductions import TEMPLATE, reduction

Axes = wf.Const[int | tuple[int, ...] | None]
Flag = wf.Const[bool]


@array_operator(template=TEMPLATE)
def sum(x: wf.Array, axis: Axes = None, *, keepdims: Flag = False, out: Any = None) -> wf.Plan:
    """The sum. Integers add up in 64 bits and halves in float32. With `out`, they add up in its dtype."""
    dtype = sum_type(wf.dtype_of(x), out)
    if keepdims or isinstance(axis, tuple):
        return _fused("sum", x, axis, keepdims, dtype, out)
    return reduction(x, axis, SUM, dtype)


@array_operator(template=TEMPLATE)
def max(x: wf.Array, axis: Axes = None, *, keepdims: Flag = False, out: Any = None) -> wf.Plan:
    """The greatest element, or NaN if any is."""
    if keepdims or isinstance(axis, tuple):
        return _fused("max", x, axis, keepdims, wf.dtype_of(x), out)
    return reduction(x, axis, MAX, x.dtype, "max")


@array_operator(template=TEMPLATE)
def min(x: wf.Array, axis: Axes = None, *, keepdims: Flag = False, out: Any = None) -> wf.Plan:
    """The least element, or NaN if any is."""
    if keepdims or isinstance(axis, tuple):
        return _fused("min", x, axis, keepdims, wf.dtype_of(x), out)
    return reduction(x, axis, MIN, x.dtype, "min")


@array_operator(template=TEMPLATE)
def mean(x: wf.Array, axis: Axes = None, *, keepdims: Flag = False, out: Any = None) -> wf.Plan:
    """The mean. Of integers it is float32, and of no elements NaN."""
    dtype = wf.dtype_of(x)
    if keepdims or isinstance(axis, tuple) or not dtype.is_float:
        return _fused("mean", x, axis, keepdims, dtype if dtype.is_float else wf.float32, out)
    return reduction(x, axis, MEAN, dtype)


@fuse
def total(x: Any, method: str, axis: Any, keepdims: bool, dtype: Any) -> Any:
    if method == "sum" and dtype is not sum_type(x.dtype):
        return x.astype(accumulator(dtype)).sum(axis, keepdims=keepdims).astype(dtype)
    return getattr(x, method)(axis, keepdims=keepdims)


def _fused(method: str, x: wf.Array, axis: Any, keepdims: bool, dtype: Any, out: Any) -> wf.Plan:
    axes = _axes(axis, x.ndim)
    shape = [1 if k in axes else x.shape[k] for k in range(x.ndim) if keepdims or k not in axes]
    return wf.Result(dtype, tuple(shape)), partial(_fill, (x, method, axes, keepdims, dtype), out is None)


@compiled_as(intrinsic(lambda cx, axis, ndim: axes_of(axis, ndim)))
def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return axes_of(axis, ndim)


@program_intrinsic
def _lower_fill(cx: Context, args: Any, is_fresh: bool, out: Any) -> None:
    if is_fresh:
        total.lower_call(cx, list(args), {}, [out])
    else:
        cx.call(copy, [total.lower_call(cx, list(args), {}), out], {})


@compiled_as(_lower_fill)
def _fill(args: Any, is_fresh: bool, out: wf.Array) -> None:
    """The caller's own `out` may have gaps, or overlap the input."""
    if is_fresh:
        total.fill([out], args, {})
    else:
        copy(total.run(args, {})[...], out)


@fuse
def _spread(gradient: Any, shape: tuple[int, ...], axes: tuple[int, ...], count: int) -> Any:
    """To every element that was reduced."""
    kept = [k for k in range(len(shape)) if k not in axes]
    if gradient.ndim == len(shape):
        gradient = gradient[tuple(0 if k in axes else slice(None) for k in range(len(shape)))]
    return wf.compute(shape, lambda *index: gradient[tuple(index[k] for k in kept)] / count)


@fuse
def _to_extremes(gradient: Any, x: Any, result: Any, axes: tuple[int, ...]) -> Any:
    """Ties share it."""
    is_extreme = (x == _spread(result, x.shape, axes, 1)) | wf.isnan(x)
    shares = is_extreme.astype(accumulator(x.dtype)).sum(axes, keepdims=True)
    return wf.where(is_extreme, _spread(gradient, x.shape, axes, 1) / shares, 0).astype(x.dtype)


@sum.backward("x")
def _of_sum(gradient: Any, x_shape: tuple[int, ...], axis: Any) -> Any:
    return _spread(gradient, x_shape, axes_of(axis, len(x_shape)), 1)


@mean.backward("x")
def _of_mean(gradient: Any, x_shape: tuple[int, ...], axis: Any) -> Any:
    axes = axes_of(axis, len(x_shape))
    return _spread(gradient, x_shape, axes, math.prod(x_shape[k] for k in axes))


@max.backward("x")
@min.backward("x")
def _of_extreme(gradient: Any, x: Any, result: Any, axis: Any) -> Any:
    return _to_extremes(gradient, x, result, axes_of(axis, x.ndim))
