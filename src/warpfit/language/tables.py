"""Constants that are looked up at run time: a captured array, or a long tuple."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, checks, nodes as n, types as t

MOST_BYTES = 1 << 16  # what every GPU has of constant memory
FEWEST_IN_A_TABLE = 9  # fewer are quicker to choose among


@dataclass(frozen=True, eq=False)
class Table:
    dtype: t.DType
    values: tuple[t.Number, ...]  # in C order
    shape: tuple[int, ...]
    start: n.Expr

    @staticmethod
    def of_array(array: Any) -> Table:
        if type(array) is not np.ndarray or array.dtype.name not in t.BY_NAME or array.nbytes > MOST_BYTES:
            raise CompileError(
                f"only a NumPy array of up to {MOST_BYTES:,} bytes of numbers can be captured or be a "
                "compile-time value; pass it as an argument"
            )
        return Table(t.BY_NAME[array.dtype.name], tuple(array.ravel().tolist()), array.shape, a.expr(0))

    def subscript(self, items: tuple[Any, ...], at: n.Location) -> Table | n.Expr:
        if len(items) > len(self.shape):
            raise CompileError(f"this table has {len(self.shape)} dimension(s); index it with no more")
        start = self.start
        for axis, item in enumerate(items):
            index, extent = a.index(item), self.shape[axis]
            if isinstance(index, n.Const) and index.value < 0:
                index = a.add(index, extent)
            index = checks.subscript(index, a.expr(extent), "a table", f"axis {axis}", at)
            start = a.add(start, a.mul(index, math.prod(self.shape[axis + 1 :])))
        if len(items) < len(self.shape):
            return replace(self, shape=self.shape[len(items) :], start=start)
        return looked_up(self.dtype, self.values, start)


def looked_up(dtype: t.DType, values: tuple[t.Number, ...], index: n.Expr) -> n.Expr:
    if isinstance(index, n.Const) and 0 <= index.value < len(values):
        return n.Const(dtype, values[int(index.value)])
    held = t.float32 if dtype.is_float and dtype.bits == 16 else dtype
    return a.cast(n.Lookup(held, index, values or (0,)), dtype)


def among_constants(items: tuple[Any, ...], index: n.Expr) -> n.Expr | None:
    """None unless they are many numbers of one type."""
    constants = [a.expr(x) for x in items if type(x) in t.PYTHON_TYPES or isinstance(x, n.Const)]
    if not FEWEST_IN_A_TABLE <= len(items) == len(constants):
        return None
    types, values = {x.type for x in constants}, tuple(x.value for x in constants if isinstance(x, n.Const))
    if types == {t.weak_int, t.weak_float} and all(float(x) == x for x in values):
        return looked_up(t.weak_float, tuple(map(float, values)), index)
    return looked_up(types.pop(), values, index) if len(types) == 1 else None
