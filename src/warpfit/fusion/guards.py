"""Whether tracing a function again would give the same tape: its arguments, and the state that it reads."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import math
import operator
import sys
from collections.abc import Iterator
from types import CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

import warpfit
from warpfit.errors import CompileError
from warpfit.ir.types import DType
from warpfit.jit.arrays import library_of
from warpfit.language.captures import ABSENT, Captures, is_ours
from warpfit.language.context import Intrinsic

_ATOMS = frozenset({NoneType, EllipsisType, bool, int, str, DType})
_PURE = [
    abs, all, any, bool, dict, divmod, enumerate, filter, float, int, isinstance, len, list, map, max, min,
    pow, range, reversed, round, set, slice, sorted, str, sum, tuple, type, zip, functools.partial,
    functools.reduce, np.dtype, np.finfo, np.iinfo, np.prod, warpfit, itertools, math, operator,
]  # fmt: skip
_PURE += [x for module in (itertools, math, operator) for x in vars(module).values() if callable(x)]
_EFFECTS = ("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME", "LOAD_BUILD_CLASS")


class _Record(NamedTuple):
    """Has what every named tuple does."""

    field: int


def key_of(args: Any, kwargs: dict[str, Any], arrays: list[Any]) -> Any:
    """Equal for arguments that trace alike, or None if there is no telling. It gathers their arrays."""
    key: list[Any] = [len(kwargs), *kwargs]
    try:
        _spell_out((*args, *kwargs.values()) if kwargs else args, key, arrays)
    except (TypeError, RuntimeError):  # a tensor may have no strides
        return None
    return tuple(key)


def _spell_out(values: Any, key: list[Any], arrays: list[Any]) -> None:
    """Into one flat list, which is quicker to make and to hash than nested tuples."""
    for value in values:
        kind = type(value)
        if kind in _ATOMS:
            key += kind, value
        elif (library := library_of(kind)) and library != "jax":
            for number, earlier in enumerate(arrays) if arrays else ():
                if earlier is value:
                    key += "again", number
                    break
            else:
                key += kind, value.dtype, value.shape, value.stride() if library == "torch" else value.strides
                arrays.append(value)
        elif kind is float:
            key += kind, value.hex()  # in which 0.0 and -0.0 differ
        elif kind is tuple or kind is list or kind is dict or _is_plain_record(kind):
            key += kind, len(value)
            _spell_out((*value, *value.values()) if kind is dict else value, key, arrays)
        elif isinstance(value, np.number | np.bool_):
            key += kind, value.tobytes()
        elif _is_dtype(value):
            key += kind, value
        else:
            raise TypeError


def is_self_contained(value: Any, captures: Captures, within: tuple[Any, ...] = ()) -> bool:
    """Whether using it has no effect, and reads only such state as `captures` now watches."""
    if hasattr(type(value), "lower_call"):
        value = vars(value).get("function", value)
    if any(value is x for x in (*within, *_PURE)):
        return True
    kind, within = type(value), (*within, value)
    if kind in (tuple, list, dict, frozenset) or _is_plain_record(kind):
        items = [*value, *value.values()] if kind is dict else value
        return all(is_self_contained(x, captures, within) for x in items)
    if kind is functools.partial:
        return is_self_contained((value.func, value.args, value.keywords), captures, within)
    if kind is FunctionType:
        return is_ours(value.__globals__.get("__name__")) or _reads_only_what_is_watched(
            value, captures, within
        )
    if isinstance(value, type):
        return _is_dtype(value) or _is_plain_record(value) or issubclass(value, Exception)
    is_number = kind in (float, range, slice) or isinstance(value, np.number | np.bool_)
    return kind in _ATOMS or is_number or _is_dtype(value) or isinstance(value, np.ufunc | Intrinsic)


def _reads_only_what_is_watched(function: FunctionType, captures: Captures, within: tuple[Any, ...]) -> bool:
    captures.function(function)
    read: list[Any] = [function.__defaults__, function.__kwdefaults__, captures.contents(vars(function))]
    steps = [x for x in _instructions(function.__code__) if x.opname != "EXTENDED_ARG"]
    for number, step in enumerate(steps):
        is_outer = step.opname.endswith("_DEREF") and step.argval in function.__code__.co_freevars
        if step.opname in _EFFECTS or (is_outer and step.opname != "LOAD_DEREF"):
            return False
        if is_outer or step.opname == "LOAD_GLOBAL":
            try:
                value = captures.free_name(function, step.argval)
            except CompileError:
                return False
            for later in itertools.takewhile(
                lambda x: x.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[number + 1 :]
            ):
                if not isinstance(value, ModuleType) and is_self_contained(value, captures, within):
                    break
                value = _attribute(value, later.argval, captures)
            read.append(value)
    return is_self_contained(read, captures, within)


def _attribute(owner: Any, name: str, captures: Captures) -> Any:
    """ABSENT for a property, since even to look might have an effect."""
    is_computed = isinstance(inspect.getattr_static(owner, name, None), property | functools.cached_property)
    return ABSENT if is_computed else captures.attribute(owner, name, ABSENT)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _is_dtype(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, np.generic) or value in (bool, int, float)
    return isinstance(value, (np.dtype, getattr(sys.modules.get("torch"), "dtype", np.dtype)))


def _is_plain_record(kind: type) -> bool:
    """A named tuple with no methods of its own, which could read anything."""
    fields = getattr(kind, "_fields", None) if kind.__bases__ == (tuple,) else None
    return fields is not None and not vars(kind).keys() - vars(_Record).keys() - set(fields)
