"""What an operator's declaration can ask of its arguments, whether Python runs it or a program has it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import methodcaller
from typing import Any

from warpfit.ir import nodes as n
from warpfit.ir.view import View
from warpfit.jit import arrays
from warpfit.jit.functions import kernel, program
from warpfit.language import values as v
from warpfit.language.context import Context, compiled_as, intrinsic
from warpfit.language.definitions import Array
from warpfit.language.memory import may_overlap, scratch
from warpfit.language.threads import grid


@intrinsic
def _is_constant(cx: Context, number: Any) -> bool:
    return isinstance(number, n.Const) or v.is_static(number)


@compiled_as(_is_constant)
def is_constant(number: Any) -> bool:
    """Whether its value is known now. In compiled code, and while PyTorch traces, a length may not be."""
    return isinstance(number, (int, float))


@compiled_as(lambda x: x.dtype)
def dtype_of(x: Array) -> Any:
    """The dtype of any library's array, as one of wf's."""
    return arrays.DTYPES.get(getattr(x, "dtype", None)) or arrays.dtype_of("the array", x)


@compiled_as(lambda x: x.unit_axis)
def unit_axis(x: Any) -> int | None:
    """The last axis along which elements are neighbours in memory, if any is known to be."""
    if arrays.library_of(type(x)) == "jax":
        return x.ndim - 1 if x.ndim else None
    return max((k for k, stride in enumerate(arrays.strides_of(x)) if stride == 1), default=None)


@intrinsic
def _transposed(cx: Context, x: Any, order: tuple[int, ...]) -> Any:
    return v.array(x).transposed(order)


@compiled_as(_transposed)
def permuted(x: Any, order: tuple[int, ...]) -> Any:
    return arrays.permuted(x, order)


def moveaxis(x: Array, source: int, destination: int) -> Any:
    """A view with one axis in another place, and the others in their order."""
    axes = tuple(range(x.ndim))
    if axes[source] == axes[destination]:
        return x
    rest = tuple(k for k in axes if k != axes[source])
    return permuted(x, (*rest[: axes[destination]], axes[source], *rest[axes[destination] :]))


def _with_axis_last(operands: Any, axis: int, order: Any) -> Any:
    whole = (*[k for k in order if k != axis], axis)
    without = tuple(k - (k > axis) for k in whole[:-1])
    return [None if x is None else permuted(x, whole if x.ndim == len(whole) else without) for x in operands]


def _uncoalesced(operands: Any, axis: int) -> Any:
    """Compiled code knows of no stride but a unit one."""
    axes = tuple(range(operands[0].ndim))
    closest = axes[-1] if operands[0].unit_axis is None else operands[0].unit_axis
    order = (*axes[:closest], *axes[closest + 1 :], closest)
    return _with_axis_last(operands, axis, order), order[::-1].index(axis)


@compiled_as(_uncoalesced)
def coalesced(operands: Sequence[Any], axis: int) -> tuple[Sequence[Any], int]:
    """Views with `axis` last. The other axes are in the first array's memory order, and merged if possible.

    A later array may lack `axis`, or be None. It also gives how many of the other axes lie closer in memory
    than `axis`. A program merges none, and takes all but a unit stride to be in C order.
    """
    shape = operands[0].shape
    steps = [
        math.inf if n == 1 or x == 0 else abs(x) for n, x in zip(shape, _strides(operands[0]), strict=True)
    ]
    order = sorted(range(len(shape)), key=lambda k: -steps[k])
    views, others = _with_axis_last(operands, axis, order), [k for k in order if k != axis]
    groups: list[tuple[int, list[int]]] = []  # an extent, and its stride in each array
    for place, k in enumerate(others):
        strides = [_strides(x)[place] for x in views if x is not None]
        if groups and groups[-1][1] == [x * shape[k] for x in strides]:
            groups.append((groups.pop()[0] * shape[k], strides))
        elif shape[k] != 1:
            groups.append((shape[k], strides))
    leading = [n for n, _ in groups]
    if others and not leading:  # so that a batch of one is compiled as any other
        leading = [1]
    views = [None if x is None else arrays.merged(x, (*leading, *x.shape[len(others) :])) for x in views]
    return views, sum(0 < abs(strides[0]) < steps[axis] for _, strides in groups)


def _strides(x: Any) -> Sequence[int]:
    """In the library's own unit, since a field of NumPy's records need not step by whole elements."""
    return x.strides if hasattr(x, "strides") else x.stride()  # type: ignore[no-any-return]


@kernel(checked=False)
def copy(x: Array, out: Array) -> None:
    for i in grid(math.prod(x.shape)):
        here = [i // math.prod(x.shape[k + 1 :]) % x.shape[k] for k in range(x.ndim)]
        out[here] = x[here]


@intrinsic
def _ravel(cx: Context, x: Any) -> Any:
    if v.array(x).ndim == 1:
        return x
    if not x.is_dense:
        cx.call(copy, [x, x := cx.call(scratch, [x.dtype, x.shape], {})], {})
    return View.dense(x.buffer, [v.array(x).size])


@compiled_as(_ravel)
def ravel(x: Any) -> Any:
    """The elements along one axis. It is a copy unless the strides are known to allow a view."""
    if x.ndim == 1:
        return x
    if (library := arrays.library_of(type(x))) != "pyopencl.array":
        return arrays.viewed(x, methodcaller("ravel") if library == "cupy" else methodcaller("reshape", -1))
    if not x.flags.c_contiguous:
        copy(x, x := arrays.empty_like(x, x.shape, dtype_of(x)))
    return arrays.merged(x, (x.size,))


@program
def overlaps(one: Array, other: Array) -> bool:
    return may_overlap(one, other)
