"""An array of any rank, as a list of the rows that run along its last axis."""

import math
from collections.abc import Callable
from typing import Any

import warpfit as wf

CPU_LANES = 16
CPU_COLUMNS = 1024  # whose totals stay in the cache
FEWEST_CPU_PIECES = 4
THREADS_TO_FILL = 1 << 18  # a GPU
MOST_CPU_WORKERS = 256  # that each have scratch of their own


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


def workers_for(x: wf.Array) -> wf.Int:
    return min(row_count(x), MOST_CPU_WORKERS) if wf.this_chip.is_cpu else row_count(x)


def each_row(x: wf.Array, visit: Callable[[wf.Int, Any], None]) -> None:
    """In a kernel. `visit` gets a worker's number, which is no other thread's, and a row's subscripts."""
    rows, line = row_count(x), max(x.shape[-2], 1) if x.ndim > 1 else 1
    for worker in wf.grid(workers_for(x)):
        if not wf.this_chip.is_cpu or x.ndim == 1:
            visit(worker, position(x.shape[:-1], worker))
            continue
        start, stop = [min(k * wf.ceil_div(rows, MOST_CPU_WORKERS), rows) for k in (worker, worker + 1)]
        while start < stop:  # a line at a time, since a short row takes less time than a division
            *outer, first = position(x.shape[:-1], start)
            for last in range(first, min(line, first + stop - start)):
                visit(worker, (*outer, last))
            start += max(line - first, 1)


def total_of_lanes(op: Callable[[Any, Any], Any], vector: wf.Vector) -> wf.Number:
    """On a CPU, where each comparison of two lanes by themselves would be a branch that is mispredicted."""
    for step in wf.unroll(range(1, len(vector).bit_length())):
        vector = op(vector, wf.vector(*[vector[k ^ len(vector) >> step] for k in range(len(vector))]))
    return vector[0]


def even_share(count: wf.Int, most: wf.Int) -> wf.Int:
    """The length of each of the fewest parts, so that no thread is left to finish a long one alone."""
    return max(wf.ceil_div(count, max(wf.ceil_div(count, max(most, 1)), 1)), 1)


def piece_width(columns: wf.Int, others: wf.Int) -> wf.Int:
    """How many columns a CPU thread takes. They are fewer where `others` pieces would leave threads idle."""
    most = min(max(wf.ceil_div(columns * others, FEWEST_CPU_PIECES * 64), 4) * 64, CPU_COLUMNS)
    return wf.ceil_div(even_share(columns, most), 64) * 64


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
