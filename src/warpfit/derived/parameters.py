"""What an operator's annotations ask of its arguments, and the conversions that get them there."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from inspect import Parameter as Declared
from itertools import product
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import numpy as np

from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.ir.types import DType
from warpfit.jit import jax_arrays
from warpfit.jit.arrays import dtype_of, from_host, library_of
from warpfit.jit.binding import flag
from warpfit.language.definitions import Array
from warpfit.language.values import as_tuple

Kind = Literal[
    "array", "int", "float", "floats", "bool", "number", "integers", "choice", "str", "function", "other"
]

_KINDS: dict[frozenset[Any], Kind] = {
    frozenset(types): kind
    for types, kind in list[tuple[list[Any], Kind]]([
        ([Array], "array"), ([Declared.empty], "array"), ([int], "int"), ([float], "float"), ([bool], "bool"),
        ([int, float], "number"), ([int, tuple], "integers"), ([Literal], "choice"), ([str], "str"),
        ([Callable], "function"), ([float, Array], "floats"),
    ])
}  # fmt: skip


class Parameter(NamedTuple):
    declared: Declared
    kind: Kind
    is_optional: bool
    choices: tuple[Any, ...]
    compiled_in: tuple[Any, ...] = ()  # the choices that are marked `wf.Const`, among others that are not
    checks: tuple[Callable[..., Any], ...] = ()  # for each number of a list; or what makes an array of one

    @staticmethod
    def of(declared: Declared, annotation: Any) -> Parameter:
        annotation, *marks = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
        options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
        marked = [get_args(x)[0] for x in options if get_origin(x) is Annotated and x.__origin__ is not Any]
        given = [
            x for x in options if x is not NoneType and getattr(x, "__origin__", x) not in marked
        ] + marked
        kind = _KINDS.get(frozenset(map(_python_type, given)), "other")
        choices, compiled_in = [
            sum(map(get_args, x), ()) if kind == "choice" else () for x in (given, marked)
        ]
        is_optional = NoneType in options or declared.default is None
        return Parameter(declared, kind, is_optional, choices, compiled_in, tuple(filter(callable, marks)))

    @property
    def name(self) -> str:
        return self.declared.name

    def quick_test(self) -> str:
        """Text that is true only of a value that needs no conversion."""
        test = _QUICK_TESTS.get(self.kind, "True").format(self.name, self.choices)
        return f"({self.name} is None or {test})" if self.is_optional else test

    def key(self) -> str:
        """Text for items that are equal only where the argument is alike, once it has passed a quick test."""
        if self.kind in ("float", "floats", "number"):  # 0.0 equals -0.0, and 1 equals 1.0
            return f"{self.name} or wf_str({self.name})" + f", wf_type({self.name})" * (self.kind == "number")
        if self.kind != "array":
            return self.name
        items = _ARRAY_KEY.format(self.name)
        return f"{self.name} is None or ({items})" if self.is_optional else items

    def is_array(self, value: Any) -> bool:
        """Once it has been converted."""
        return value is not None and (
            self.kind == "array" or (self.kind == "floats" and hasattr(value, "shape"))
        )

    def joined(self, value: Any) -> Any:
        """An array in place of a list, if its annotation says how. Whoever is tracing the call sees that."""
        is_list = self.kind == "array" and self.checks and isinstance(value, (list, tuple))
        return self.checks[0](self.name, value) if is_list else value

    def converted(self, value: Any, like: Any) -> Any:
        """`like` is an array of the call's."""
        if value is None and self.is_optional:
            return None
        if self.kind == "floats":
            return self._floats(value, like)
        if self.kind == "choice" and not (isinstance(value, (str, int)) and value in self.choices):
            listed = ", ".join(map(repr, self.choices))
            raise ArgumentError(f"{self.name} is {value!r}; pass one of {listed}")
        if self.kind == "function" and not callable(value):
            raise ArgumentTypeError(f"{self.name} is a {type(value).__name__}; pass a function")
        return _CONVERSIONS[self.kind](self.name, value) if self.kind in _CONVERSIONS else value

    def _floats(self, value: Any, like: Any) -> Any:
        """One float, or an array. A list, or a NumPy array, is checked and goes to the call's device."""
        if (
            isinstance(value, (list, tuple, np.ndarray))
            and type(value) is not jax_arrays.Borrowed
            and np.ndim(value)
        ):
            numbers = [float(real(f"an item of {self.name}", x)) for x in value]
            for check, (k, number) in product(self.checks, enumerate(numbers)):
                check(f"{self.name}[{k}]", number)
            if len(numbers) != 1:
                return (
                    from_host(like, np.array(numbers))
                    if library_of(type(like)) not in (None, "jax")
                    else np.array(numbers)
                )
            value = numbers[0]
        is_array = jax_arrays.is_traced(value) or (library_of(type(value)) and math.prod(value.shape) != 1)
        return value if is_array else float(real(self.name, value))


def _python_type(annotation: Any) -> Any:
    if isinstance(annotation, DType):
        return float if annotation.is_float else int if annotation.is_integer else bool
    return get_origin(annotation) or annotation


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} is a {type(value).__name__}; pass one integer") from None


def real(name: str, value: Any) -> int | float:
    """An array of one element will do, as it does for PyTorch."""
    if library_of(type(value)) and math.prod(value.shape) == 1:
        value = value.item()
    if not isinstance(value, (numbers.Real, np.bool_)):
        raise ArgumentTypeError(f"{name} is a {type(value).__name__}; pass a number, such as 0.5")
    return int(value) if isinstance(value, (numbers.Integral, np.bool_)) else float(value)


def _array(name: str, value: Any) -> Any:
    dtype_of(name, value)
    is_subclass = isinstance(value, np.ndarray) and type(value) is not jax_arrays.Borrowed
    return np.asarray(value) if is_subclass else value  # a matrix would keep every view 2-D


_CONVERSIONS: dict[Kind, Callable[[str, Any], Any]] = {
    "array": _array,
    "int": integer,
    "float": lambda name, x: float(real(name, x)),
    "bool": flag,
    "number": real,
    "integers": lambda name, x: (
        tuple(integer(name, k) for k in x) if isinstance(x, (tuple, list)) else integer(name, x)
    ),
}


def key_of_out(out: Any) -> tuple[Any, ...]:
    """As `Parameter.key`, for one array or a tuple. `_ARRAY_KEY` would be slower for a tensor."""
    return tuple(
        [
            (type(x), x.dtype, x.shape, x.strides if hasattr(x, "strides") else x.stride())
            for x in as_tuple(out)
        ]
    )


_ARRAY_KEY = (
    "wf_type({0}), {0}.dtype, {0}.shape, wf_getattr({0}, 'strides', None) or {0}.ndim and {0}.stride()"
)
_QUICK_TESTS: dict[Kind, str] = {
    "array": "wf_type({0}) in wf_plain and {0}.dtype in wf_dtypes",
    "int": "wf_type({0}) is wf_int",
    "float": "wf_type({0}) is wf_float",
    "floats": "wf_type({0}) is wf_float",
    "bool": "({0} is True or {0} is False)",
    "number": "wf_type({0}) in (wf_int, wf_float)",
    "integers": "wf_type({0}) is wf_int",
    "choice": "wf_type({0}) is wf_str and {0} in {1!r}",
    "function": "wf_callable({0})",
}
