"""An array of any rank, as a list of the rows that run along its last axis."""

import math
from typing import Any

import warpfit as wf


def row_count(x: wf.Array) -> wf.Int:
    return math.prod(x.shape[:-1])


def position(shape: Any, number: wf.Int) -> Any:
    """The subscripts of an element, from its number in C order."""
    if len(shape) <= 1:
        return (number,)[: len(shape)]
    extent = max(shape[-1], 1)  # which it is anyway, but now the division needs no guard
    return (*position(shape[:-1], number // extent), number % extent)


def row(x: Any, number: wf.Int) -> Any:
    return None if x is None else x[position(x.shape[:-1], number)]


@wf.kernel(checked=False)
def copy(x: wf.Array, out: wf.Array) -> None:
    """Fills `out` from the corner of `x` that has its shape."""
    for i in wf.grid(math.prod(out.shape)):
        out[position(out.shape, i)] = x[position(out.shape, i)]


def apart_from(outputs: Any, x: wf.Array | None) -> Any:
    """`x`, or a copy if writing the outputs might change it."""
    if x is None or not any(wf.may_overlap(x, out) for out in outputs if out is not None):
        return x
    original = wf.scratch(x.dtype, x.shape)
    copy(x, original)
    return original
