"""Keeps subscripts inside their arrays, and Python's integers inside their neighbours' types.

The host proves or refutes what it can. The rest becomes a `Check` on the tape, which the kernel makes.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

from warpfit.errors import failed_check
from warpfit.fusion.formula import Check
from warpfit.fusion.lengths import is_known
from warpfit.fusion.spans import span_of
from warpfit.fusion.tape import Node, Tape, result_type
from warpfit.ir import types as t
from warpfit.language import maths

_KEEP_INSIDE = (
    "keep it inside even under wf.where, which computes both sides: write x[wf.maximum(i - 1, 0)], "
    "x[wf.minimum(i + 1, x.shape[0] - 1)] or x[i % len(x)]"
)


def bounds_check(remedy: str = _KEEP_INSIDE) -> Check:
    return Check((f"out of bounds: {_authors_line()}: index ", 0, " on an axis of extent ", 2, f"; {remedy}"))


def failure(check: Check, *operands: int) -> Exception:
    return failed_check("".join(x if isinstance(x, str) else str(operands[x]) for x in check.message))


def in_bounds(tape: Tape, index: int, source: int, axis: int) -> int:
    """The index as a subscript that is safe on this axis of the source."""
    extent, span = tape.nodes[source].shape[axis], span_of(tape, index)
    if tape.is_vacuous or (span.low >= 0 and is_known(extent) and span.high < extent):
        return tape.convert(index, t.weak_int)
    if span.line and is_known(extent):
        raise failure(bounds_check(), span.low if span.low < 0 else span.high, 0, extent)
    return _checked(tape, bounds_check(), index, 0, tape.scalar(extent, ("extent", source, axis)))


def fitted(tape: Tape, number: int, dtype: t.DType) -> int:
    """A weak integer that the dtype holds, converted to it. A literal takes its neighbour's type anyway."""
    node = tape.nodes[number]
    known = node.what.value if node.kind == "literal" else None
    known = tape.scalars[node.what] if node.kind == "scalar" and is_known(tape.scalars[node.what]) else known
    low, high, is_exact = span_of(tape, number) if known is None else (known, known, True)
    is_used = known is not None or (node.size and not tape.is_vacuous)
    if is_used and (low < dtype.min or high > dtype.max):
        remedy = f" does not fit in {dtype}; first convert the array beside it to a wider type, with astype"
        check = Check((f"out of range: {_authors_line()}: ", 0, remedy))
        if is_exact:
            raise failure(check, low if low < dtype.min else high)
        number = _checked(tape, check, number, dtype.min, tape.number(dtype.max + 1))
    return number if node.kind == "literal" else tape.convert(number, dtype)


def apply_by_value(tape: Tape, operation: Any, args: Sequence[int]) -> int:
    """As in NumPy, a weak integer takes the type of the sized ones beside it, and must fit in that."""
    types = [tape.nodes[k].dtype for k in args]
    dtype, weak = _shared_type(operation, *types)
    if dtype is None:
        return tape.apply(operation, *args)
    return tape.apply(
        operation, *[fitted(tape, x, dtype) if k in weak else x for k, x in enumerate(args)], dtype=dtype
    )


@lru_cache(maxsize=4096)
def _shared_type(operation: Any, *types: t.DType) -> tuple[t.DType | None, list[int]]:
    """The type that weak integers take, and which operands they are. Comparisons and `/` convert none."""
    values = range(operation is maths.where, len(types))
    weak = [k for k in values if types[k] is t.weak_int]
    others = [types[k] for k in values if k not in weak]
    if not (weak and any(x.is_integer for x in others)) or any(x.is_float for x in others):
        return None, []
    dtype = reduce(t.promote, others)
    result = result_type(operation, *[dtype if k in weak else x for k, x in enumerate(types)])
    return (dtype, weak) if result.is_integer else (None, [])


def _checked(tape: Tape, check: Check, number: int, start: int, stop: int) -> int:
    args = (number, tape.number(start), stop)
    return tape.add(Node("apply", check, t.weak_int, tape.nodes[number].shape, args))


def _authors_line() -> str:
    frame = inspect.currentframe()
    assert frame, "CPython has frames"
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
