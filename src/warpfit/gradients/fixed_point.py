"""Atomic sums of floats that have the same bits in any order.

A first launch finds each element's largest term. A second adds the terms as integers, in units of 2^-30 of
that, and a float64's remainders in units of 2^-61. That leaves room for 2^32 terms. A third converts them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from warpfit.errors import CompileError
from warpfit.gradients.accesses import Lost, with_lost_values
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.view import View
from warpfit.ir.visit import find, rewrite, walk
from warpfit.language import maths, memory
from warpfit.language.context import Context, Unit
from warpfit.language.launches import KernelDefinition
from warpfit.language.lower import settle
from warpfit.language.threads import grid
from warpfit.passes.dead_code import without_dead_code


class Sums(NamedTuple):
    """Arrays that lie in memory as the one that is being added to."""

    peaks: Any
    high: Any
    low: Any  # None, unless it is of float64


def sums_for(cx: Context, array: View) -> Sums:
    reaches = [a.mul(a.greatest(a.sub(x, 1), 0), y) for x, y in zip(array.shape, array.strides, strict=True)]
    below, span = a.expr(0), a.expr(1)
    for reach in reaches:
        below, span = (
            a.add(below, a.greatest(a.operate(n.Op.NEG, reach), 0)),
            a.add(span, a.operate(n.Op.ABS, reach)),
        )

    def alike(name: str, dtype: t.DType) -> View:
        cx.name_hint = name
        whole = cx.call(memory.scratch, [dtype, span, True], {})
        return View(whole.buffer, array.shape, array.strides, (n.Axis(below, a.expr(1)),))

    is_wide = array.dtype is t.float64
    peaks = alike("peaks", t.uint64 if is_wide else t.uint32)
    return Sums(peaks, alike("sums", t.int64), alike("remainders", t.int64) if is_wide else None)


def summed_buffers(kernel: n.Kernel) -> set[n.Buffer]:
    additions = [x for x in find(kernel, n.Atomic) if _is_sum(x)]
    for stmt in additions:
        buffer = stmt.address.buffer
        is_read = stmt.target and walk(kernel).count(stmt.target) > 1
        is_mixed = walk(kernel.body).count(buffer) > sum(x.address.buffer is buffer for x in additions)
        if is_read or is_mixed or buffer.space != "global":
            raise CompileError(
                f"the sum at {stmt.at.chain} cannot be made reproducible, since {kernel.name} reads or "
                f"stores to {buffer.name} too; add to an argument that it uses for nothing else"
            )
    return {x.address.buffer for x in additions}


def _is_sum(stmt: n.Stmt) -> bool:
    return isinstance(stmt, n.Atomic) and stmt.op == "add" and stmt.address.buffer.dtype.is_float


def finding_peaks(unit: Unit, kernel: n.Kernel, sums: Mapping[n.Buffer, Sums]) -> n.Kernel:
    """The kernel with no other effect."""

    def as_load(stmt: n.Atomic) -> Any:
        if not (stmt.op == "exchange" and stmt.target and stmt.target.type.is_float):
            return stmt
        load = n.Assign(stmt.target, n.Load(stmt.target.type, stmt.address), at=stmt.at)
        return load, n.Store(stmt.address, stmt.args[0], at=stmt.at)

    def quiet(stmt: Any) -> Any:
        if _is_sum(stmt):
            return _inlined(unit, _note_peak, stmt, sums)
        return () if isinstance(stmt, n.Print) or stmt.address.buffer.space == "global" else stmt

    kernel = with_lost_values(rewrite(kernel, as_load, n.Atomic))
    left: n.Kernel = without_dead_code(rewrite(kernel, quiet, n.Store, n.Atomic, n.Print))
    for lost in find(left, Lost):
        raise CompileError(
            f"{kernel.name} cannot be made reproducible: {lost.why}; split it into two kernels"
        )
    return left


def adding_integers(unit: Unit, kernel: n.Kernel, sums: Mapping[n.Buffer, Sums]) -> n.Kernel:
    return rewrite(kernel, lambda x: _inlined(unit, _add_term, x, sums) if _is_sum(x) else x, n.Atomic)


def _inlined(unit: Unit, function: Any, stmt: n.Atomic, sums: Mapping[n.Buffer, Sums]) -> n.Body:
    def lower(cx: Context) -> None:
        cx.checked, buffer = False, stmt.address.buffer
        element = cx.frozen("index", View(buffer, (), (), stmt.address.axes))
        shadows = Sums(*[x and replace(element, buffer=x.buffer) for x in sums[buffer]])
        term = cx.let("term", a.cast(stmt.args[0], t.float64 if shadows.low else t.float32))
        cx.call(function, [element, shadows, term], {})

    return settle(unit, "kernel", lower).body


def _unit(peak: Any) -> Any:
    """The power of two at or below it, and no less than the least normal one."""
    real, digits = (t.float64, 52) if peak.dtype == t.uint64 else (t.float32, 23)
    return maths.bitcast(peak.dtype(max(peak >> digits, 1)) << digits, real)


def _note_peak(element: Any, sums: Sums, term: Any) -> None:
    if maths.isfinite(term):
        memory.atomic_max(sums.peaks, (), maths.bitcast(abs(term), sums.peaks.dtype))


def _add_term(element: Any, sums: Sums, term: Any) -> None:
    if maths.isfinite(term):
        units = term / _unit(sums.peaks[()]) * 2**30
        memory.atomic_add(sums.high, (), t.int64(maths.rint(units)))
        if sums.low is not None:
            memory.atomic_add(sums.low, (), t.int64(maths.rint((units - maths.rint(units)) * 2**31)))
    else:
        memory.atomic_add(element, (), term)


def _convert_sums(array: Any, sums: Sums) -> None:
    for i in grid(array.size):
        unit = _unit(sums.peaks.flat[i])
        remainder = 0 if sums.low is None else unit.dtype(sums.low.flat[i]) * 2.0**-31
        array.flat[i] += (unit.dtype(sums.high.flat[i]) + remainder) * 2.0**-30 * unit


convert_sums = KernelDefinition(_convert_sums, checked=False)
