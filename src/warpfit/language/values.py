"""What a Python expression means to the compiler.

It is an IR expression or an array view, known only at run time; or any Python object, known now; or a
tuple that mixes them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import FunctionType, MethodType
from typing import Any, ClassVar

import numpy as np

from warpfit.errors import CompileError
from warpfit.ir import nodes as n, types as t
from warpfit.ir.arithmetic import Operand
from warpfit.ir.view import View
from warpfit.language.structs import Complex
from warpfit.language.tables import Table

Value = Any
Path = tuple[int, ...]


class Symbolic:
    """A value that only the compiler understands, so Python is never asked to compute with it."""

    noun = "a compiler object"
    remedy = "check this operand"  # for one that stands where a number should
    attributes: ClassVar[tuple[str, ...]] = ()  # that compiled code may read


@dataclass(frozen=True)
class Span(Symbolic):
    """A `range` with bounds that are known only at run time."""

    noun = "a run-time range"
    bounds: tuple[Operand, Operand, Operand]


@dataclass(frozen=True)
class GridSpan(Symbolic):
    noun = "a wf.grid"
    remedy = "loop over it, as in `for i in wf.grid(n)`"
    extents: tuple[Operand, ...]


@dataclass(frozen=True)
class Text(Symbolic):
    noun = "an f-string of run-time values"
    parts: n.Message


@dataclass(eq=False)
class Lazy(Symbolic):
    """A generator, `zip` or `enumerate`. The code for each item goes where that item is asked for."""

    noun = "an iterator"
    remedy = "make it a tuple first"
    items: Iterator[Value] | None  # None once something has taken them
    loop_depth: int


def fields(value: tuple[Value, ...]) -> tuple[Value, ...]:
    """The items, whatever a named tuple's own methods would say."""
    return tuple.__getitem__(value, slice(None))


def is_number(value: Value) -> bool:
    return isinstance(value, n.Expr) or type(value) in t.PYTHON_TYPES


def is_static(value: Value) -> bool:
    return not any(isinstance(leaf, (n.Expr, View, Table, Symbolic)) for leaf in leaves(value))


def leaves(value: Value) -> Iterator[Value]:
    if isinstance(value, tuple):
        for item in fields(value):
            yield from leaves(item)
    elif isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    else:
        yield value


def map_leaves(change: Callable[[Value, Path], Value], value: Value, path: Path = ()) -> Value:
    if not isinstance(value, tuple):
        return change(value, path)
    return like(value, [map_leaves(change, item, (*path, k)) for k, item in enumerate(fields(value))])


def map_expressions(change: Callable[[n.Expr], n.Expr], value: Value) -> Value:
    """Reaches the expressions inside views, slices, ranges, f-strings and bound methods too."""

    def visit(leaf: Value, _: Path = ()) -> Value:
        if isinstance(leaf, View):
            return leaf.map(change)
        if isinstance(leaf, Table):
            return replace(leaf, start=change(leaf.start))
        if isinstance(leaf, slice):
            return slice(*map(visit, leaves(leaf)))
        if isinstance(leaf, (Span, GridSpan)):
            return type(leaf)(map_leaves(visit, leaf.bounds if isinstance(leaf, Span) else leaf.extents))
        if isinstance(leaf, Text):
            parts = (x if isinstance(x, str) else replace(x, value=change(x.value)) for x in leaf.parts)
            return Text(tuple(parts))
        if isinstance(leaf, MethodType) and not is_static(leaf.__self__):
            return MethodType(leaf.__func__, map_leaves(visit, leaf.__self__))
        return change(leaf) if isinstance(leaf, n.Expr) else leaf

    return map_leaves(visit, value)


def like(original: tuple[Value, ...], items: list[Value]) -> tuple[Value, ...]:
    """The items in a tuple of the same class, so that named tuples serve as structs."""
    return tuple.__new__(type(original), items)


def leaf_name(name: str, value: Value, path: Path) -> str:
    """`box_x1` for a field of a named tuple, `pair_0` for an item of a plain one."""
    for position in path:
        name += f"_{value._fields[position] if hasattr(value, '_fields') else position}"
        value = fields(value)[position]
    return name


_ALREADY_NORMAL = frozenset({n.Var, n.Apply, n.Cast, n.Load, View, int, bool, type(None), FunctionType})


def normalise(value: Value) -> Value:
    """Gives each constant one form: a Python number if it is weak, a `Const` if it is sized."""
    if type(value) in _ALREADY_NORMAL:
        return value
    if isinstance(value, n.Const):
        return value.value if value.type.is_python or value.type is t.bool_ else value
    if isinstance(value, np.generic) and value.dtype.name in t.BY_NAME:
        return normalise(n.Const(t.BY_NAME[value.dtype.name], value.item()))
    if isinstance(value, int) and type(value) not in t.PYTHON_TYPES:
        return int(value)
    if isinstance(value, tuple):
        return like(value, [normalise(item) for item in fields(value)])
    if isinstance(value, list):
        return tuple(map(normalise, value))
    if isinstance(value, (complex, np.complexfloating)):
        return Complex(normalise(value.real), normalise(value.imag))
    return Table.of_array(value) if hasattr(type(value), "__dlpack__") else value


def describe(value: Value) -> str:
    if isinstance(value, n.Expr):
        return f"a {'constant' if isinstance(value, n.Const) else 'run-time'} {value.type}"
    if isinstance(value, View):
        return f"an array of {value.ndim} dimension(s)"
    if isinstance(value, Table):
        return "a captured array, which is read one element at a time"
    if isinstance(value, Symbolic):
        return value.noun
    if isinstance(value, tuple):
        return f"a {type(value).__name__} of {len(fields(value))}"
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"


def number(value: Value) -> Operand:
    if is_number(value):
        return value  # type: ignore[no-any-return]
    remedy = value.remedy if isinstance(value, Symbolic) else Symbolic.remedy
    if isinstance(value, (View, tuple)):
        remedy = "index it down to one element" + ", or spread it with *" * isinstance(value, tuple)
    raise CompileError(f"a number is needed here, not {describe(value)}; {remedy}")


def array(value: Value) -> View:
    if isinstance(value, View):
        return value
    raise CompileError(f"an array is needed here, not {describe(value)}; pass the array and the index apart")


def as_tuple(value: Value) -> tuple[Value, ...]:
    return value if isinstance(value, tuple) else (value,)


def as_dtype(value: Value) -> t.DType:
    """wf's types, NumPy's, and Python's bool, int and float."""
    if isinstance(value, t.DType):
        return value
    if isinstance(value, type) and value in t.PYTHON_TYPES:
        return t.PYTHON_TYPES[value]
    if is_numpy_type(value) and np.dtype(value).name in t.BY_NAME:
        return t.BY_NAME[np.dtype(value).name]
    raise CompileError(f"a dtype is needed here, not {describe(value)}; use wf.float32 or x.dtype, say")


def is_numpy_type(value: Value) -> bool:
    return isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic))


def choice(what: str, value: Value, options: tuple[Any, ...]) -> Any:
    if not is_static(value) or value not in options:
        raise CompileError(f"{what} is one of {', '.join(map(repr, options))}, fixed at compile time")
    return value
