"""From the results that a declaration states to the caller's arrays, in Python or in a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from warpfit.derived.portable import copy, dtype_of, overlaps, permuted
from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.jit import arrays
from warpfit.language import values as v
from warpfit.language.context import Context, compiled_as, intrinsic
from warpfit.language.memory import scratch


class Result(NamedTuple):
    """An array that an operator gives. Along `trimmed`, only as many as the fill returns are kept.

    `order` lists its axes as they lie in memory, slowest first.
    """

    dtype: Any
    shape: Any
    trimmed: int | None = None
    order: tuple[int, ...] | None = None


@intrinsic
def _dtype(cx: Context, dtype: Any) -> Any:
    return arrays.translate_dtype(dtype)


@compiled_as(_dtype)
def dtype_named(dtype: Any) -> Any:
    return arrays.translate_dtype(dtype)


@compiled_as(lambda result: result.shape if isinstance(result.shape, tuple) else (result.shape,))
def shape_of(result: Result) -> tuple[Any, ...]:
    return tuple(result.shape) if isinstance(result.shape, (tuple, list)) else (result.shape,)


@compiled_as(lambda like, dtype, shape: scratch(dtype_named(dtype), shape))
def _empty(like: Any, dtype: Any, shape: Any) -> Any:
    return arrays.empty_like(like, shape, dtype)


def allocated(like: Any, result: Result) -> Any:
    if result.order is None:
        return _empty(like, result.dtype, result.shape)
    in_memory = _empty(like, result.dtype, tuple(result.shape[k] for k in result.order))
    return permuted(in_memory, tuple(result.order.index(k) for k in range(len(result.order))))


@intrinsic
def _require_array(cx: Context, name: str, out: Any) -> None:
    v.array(out)


@compiled_as(_require_array)
def require_writable(name: str, out: Any) -> None:
    arrays.dtype_of(name, out)
    if arrays.library_of(type(out)) == "jax":
        raise ArgumentError(f"{name} is a JAX array, and those are never written; use the result instead")


def plainly_suits(out: Any, result: Result) -> bool:
    """In Python: a quick test that is enough in place of `checked`."""
    return (
        type(out) in arrays.PLAIN
        and out.shape == result[1]
        and arrays.DTYPES.get(out.dtype) is arrays.DTYPES.get(result[0], result)
        and result[2] is None
    )


def checked(name: str, out: Any, result: Result) -> Any:
    require_writable(name, out)
    given, dtype, shape = dtype_of(out), dtype_named(result.dtype), shape_of(result)
    if given is not dtype:
        raise ArgumentTypeError(f"{name} holds {given}, but the result is {dtype}; pass an array of {dtype}")
    if out.shape != shape:
        raise ArgumentError(f"{name} has shape {tuple(out.shape)}, but the result needs {shape}; pass that")
    return out


def filled(
    inputs: Sequence[Any], results: Sequence[Result], fill: Callable[..., Any], outs: Any, guards: bool
) -> tuple[Any, Any]:
    """The arrays, and what the fill returns. `outs` has a name and an array or None for each result.

    With `guards`, an array that overlaps an input is filled by way of a fresh one.
    """
    pairs = tuple(zip(outs, results, strict=True))
    wanted = [allocated(inputs[0], x) if out is None else checked(name, out, x) for (name, out), x in pairs]
    apart = [guards and out is not None and any(overlaps(out, x) for x in inputs) for _, out in outs]
    written = [allocated(inputs[0], x) if apart[k] else wanted[k] for k, x in enumerate(results)]
    count = fill(*written)
    for k, result in enumerate(results):
        if apart[k]:
            copy(trimmed(written[k], result, count), wanted[k])
    return wanted, count


def trimmed(array: Any, result: Result, count: Any) -> Any:
    if result.trimmed is None:
        return array
    if count is None:
        raise ArgumentTypeError("a result is trimmed, but the fill returns no count; return one")
    return array[(*[slice(None)] * (result.trimmed % array.ndim), slice(count))]


def finished(fresh: Any, result: Result, count: Any) -> Any:
    """In Python, of an array that nobody else has seen."""
    if result.trimmed is None:
        return scalar_if_numpy(fresh)
    if type(result.shape) is int and count is not None and 0 <= count <= result.shape:
        return arrays.shortened(fresh, count)
    return trimmed(fresh, result, count)


def scalar_if_numpy(result: Any) -> Any:
    """NumPy gives a scalar where the others give an array of no dimensions, which needs no wait."""
    return result[()] if type(result) is np.ndarray and not result.ndim else result
