"""Python's own functions, and those of `math` and NumPy, for when an argument is known only at run time."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.nodes import Op
from warpfit.ir.view import View
from warpfit.language import maths, operators, values as v
from warpfit.language.context import Context, Intrinsic
from warpfit.language.expressions import message
from warpfit.language.operators import combine, operate, unpack
from warpfit.language.values import Value

LOWERED: dict[Any, Intrinsic[..., Any]] = {}
ALWAYS_LOWERED = (print, reversed)


def _lowers(function: Any, lower: Callable[..., Value]) -> None:
    LOWERED[function] = Intrinsic(lower, None)
    LOWERED[function].name = function.__name__


def _len(cx: Context, value: Value) -> Value:
    return value.shape[0] if isinstance(value, View) and value.ndim else len(unpack(cx, value))


def _range(cx: Context, first: Value, stop: Value = None, step: Value = 1) -> Value:
    bounds = (0, first, step) if stop is None else (first, stop, step)
    start, stop, step = (v.normalise(a.index(v.number(bound))) for bound in bounds)
    if step == 0:
        raise CompileError("a range's step must not be zero; use a while loop")
    return range(start, stop, step) if v.is_static((start, stop, step)) else v.Span((start, stop, step))


def _reversed(cx: Context, items: Value) -> Value:
    if isinstance(items, v.Span) and items.bounds[2] == 1:
        return v.Span((a.sub(items.bounds[1], 1), a.sub(items.bounds[0], 1), -1))
    return items[::-1] if isinstance(items, range) else unpack(cx, items)[::-1]


def _extreme(op: Op) -> Callable[..., Value]:
    def lower(cx: Context, first: Value, *others: Value) -> Value:
        items = (first, *others) if others else unpack(cx, first)
        if not items:
            raise CompileError(f"{op.name.lower()}() of no items has no value; add one to start from")
        return reduce(lambda x, y: cx.bounded(a.operate(op, x, y)), map(v.number, items))

    return lower


def _any(cx: Context, items: Value) -> Value:
    if isinstance(items, n.Expr) and items.type.lanes > 1:
        return n.Apply(t.bool_, Op.ANY, (a.cast(items, t.bool_.with_lanes(items.type.lanes)),))
    return combine(cx, ast.BitOr, [operators.truth(cx, x) for x in unpack(cx, items)], False)


def _all(cx: Context, items: Value) -> Value:
    if isinstance(items, n.Expr) and items.type.lanes > 1:
        return a.negation(_any(cx, a.negation(a.cast(items, t.bool_.with_lanes(items.type.lanes)))))
    return combine(cx, ast.BitAnd, [operators.truth(cx, x) for x in unpack(cx, items)], True)


def _to_int(rounding: Intrinsic[..., Any]) -> Callable[..., Value]:
    return lambda cx, x: a.cast(rounding.lower(cx, x), t.weak_int)


def _operator(kind: type[ast.AST]) -> Callable[..., Value]:
    if issubclass(kind, ast.unaryop):
        return lambda cx, x: operate(cx, kind, x)
    return lambda cx, x, y: operate(cx, kind, x, y)


def _real(value: Value) -> Value:
    """What `math` makes of an argument."""
    return value if a.type_of(v.number(value)).is_float else v.normalise(a.cast(value, t.weak_float))


def _type(cx: Context, value: Value) -> type:
    if not isinstance(value, tuple):
        raise CompileError(f"{v.describe(value)} has no Python type; ask for its dtype")
    return type(value)


def _isinstance(cx: Context, value: Value, kind: Value) -> bool:
    if not (isinstance(kind, type) and issubclass(kind, tuple)):
        raise CompileError("isinstance can tell only whether a run-time value is a tuple; ask for its dtype")
    return isinstance(value, kind)


def _print(cx: Context, *values: Value, sep: Value = None, end: Value = None, flush: Value = False) -> None:
    between = message(" " if sep is None else sep)
    parts = [part for value in values for part in (*between, *message(value))]
    cx.emit(n.Print((*parts[len(between) :], *message("\n" if end is None else end))))


_lowers(len, _len)
_lowers(type, _type)
_lowers(isinstance, _isinstance)
_lowers(range, _range)
_lowers(reversed, _reversed)
_lowers(print, _print)
_lowers(min, _extreme(Op.MIN))
_lowers(max, _extreme(Op.MAX))
_lowers(any, _any)
_lowers(all, _all)
_lowers(sum, lambda cx, items, start=0: combine(cx, ast.Add, unpack(cx, items), start))
_lowers(divmod, lambda cx, x, y: (operate(cx, ast.FloorDiv, x, y), operate(cx, ast.Mod, x, y)))
_lowers(bool, lambda cx, x: operators.truth(cx, x))
_lowers(int, lambda cx, x: a.cast(v.number(x), t.weak_int))
_lowers(float, lambda cx, x: a.cast(v.number(x), t.weak_float))
_lowers(round, _to_int(maths.rint))
_lowers(enumerate, lambda cx, items, start=0: tuple(cx.compute(enumerate, unpack(cx, items), start)))
_lowers(
    zip,
    lambda cx, *all, strict=False: cx.compute(tuple, zip(*(unpack(cx, x) for x in all), strict=strict)),
)
for _container in (tuple, list):
    _lowers(_container, lambda cx, items: unpack(cx, items))
for _absolute in (abs, operator.abs, np.abs):
    _lowers(_absolute, lambda cx, x: a.operate(Op.ABS, v.number(x)))
_lowers(math.fabs, lambda cx, x: a.operate(Op.ABS, _real(x)))
_lowers(pow, _operator(ast.Pow))
_lowers(math.pow, lambda cx, x, y: operate(cx, ast.Pow, _real(x), _real(y)))
_lowers(math.prod, lambda cx, items, start=1: combine(cx, ast.Mult, unpack(cx, items), start))
for _kind, (_, _function) in operators.OPERATORS.items():
    _lowers(_function, _operator(_kind))
for _name, _ours in vars(maths).items():
    if isinstance(_ours, Intrinsic) and _name != "where":
        LOWERED |= {getattr(module, _name): _ours for module in (math, np) if hasattr(module, _name)}
for _name in ("floor", "ceil", "trunc"):
    _lowers(getattr(math, _name), _to_int(getattr(maths, _name)))
