"""The public reductions. They are traced in a fused function, and otherwise run the quickest way there is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warpfit.fusion.functions import fuse
from warpfit.fusion.traced import Trace
from warpfit.jit.arrays import dtype_of
from warpfit.language.context import tracing
from warpfit.language.definitions import Array
from warpfit.ops import reductions
from warpfit.ops.arguments import output, sum_type
from warpfit.ops.device.monoids import accumulator

Axes = int | tuple[int, ...] | None


def sum(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Any:
    """Integers add up in 64 bits and halves in float32."""
    return _reduce("sum", reductions.sum, x, axis, keepdims, out)


def max(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Any:
    """NaN if any element is."""
    return _reduce("max", reductions.max, x, axis, keepdims, out)


def min(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Any:
    """NaN if any element is."""
    return _reduce("min", reductions.min, x, axis, keepdims, out)


def mean(x: Array, axis: Axes = None, *, keepdims: bool = False, out: Array | None = None) -> Any:
    """Of integers it is float32, and of no elements NaN."""
    return _reduce("mean", None, x, axis, keepdims, out)


@fuse
def total(x: Any, method: str, axis: Axes, keepdims: bool) -> Any:
    return getattr(x, method)(axis, keepdims=keepdims)


@fuse
def sum_in(x: Any, dtype: Any, axis: Axes, keepdims: bool) -> Any:
    return x.astype(accumulator(dtype)).sum(axis, keepdims=keepdims).astype(dtype)


def _reduce(
    name: str, on_one_axis: Callable[..., Any] | None, x: Any, axis: Any, keepdims: bool, out: Any
) -> Any:
    if tracing.get():
        return getattr(Trace.current(f"wf.{name}").traced(x), name)(axis, keepdims=keepdims, out=out)
    if on_one_axis and not keepdims and not isinstance(axis, tuple):
        return on_one_axis(x, axis, out=out)
    dtype = dtype_of("x", x)
    if name == "sum" and out is not None:
        result = sum_in(x, sum_type(dtype, out), axis, keepdims)
    else:
        result = total(x, name, axis, keepdims)
    if out is None:
        return result
    output(out, x, tuple(result.shape), dtype_of("the result", result[...]))[...] = result
    return out
