"""The C signature of an exported function: dense arrays, each axis with a parameter or a fixed length."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from warpfit.backends import ffi
from warpfit.emit.names import Namespace
from warpfit.errors import ArgumentError
from warpfit.ir import types as t
from warpfit.ir.types import DType
from warpfit.language.launches import axis_names

Shapes = Mapping[str, Sequence[int | str | None]]
OWN_PARAMETERS = {
    "workspace": "void *workspace",
    "workspace_bytes": "size_t workspace_bytes",
    "stream": "void *stream",
}


class Parameter(NamedTuple):
    name: str
    dtype: DType
    is_pointer: bool = False
    is_const: bool = False

    def __str__(self) -> str:
        return f"{'const ' * self.is_const}{c_type(self.dtype)} {'*' * self.is_pointer}{self.name}"


@dataclass(frozen=True)
class DenseArray:
    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    is_aligned: bool  # to 16 bytes
    may_overlap: bool
    is_written: bool = False

    @property
    def strides(self) -> list[str]:
        return [product(self.shape[k + 1 :]) for k in range(len(self.shape))]


class Interface:
    """`arguments` follow the function's own. Each extent comes after the first array that has it."""

    def __init__(
        self, key: ffi.Key, names: Sequence[str], types: Mapping[str, DType], shapes: Shapes, aligns: bool
    ) -> None:
        arrays = {
            name: x for name, x in zip(names, key.arguments, strict=True) if isinstance(x, ffi.ArrayKey)
        }
        _check_shapes(shapes, arrays)
        self._names = Namespace()
        for name in OWN_PARAMETERS:
            self._names.add(name)
        spelled = {name: self._names.add(name) for name in names}
        self._extents: dict[str, str] = {}
        self.limit = ffi.WIDE if key.wide else ffi.NARROW  # of an integer, or of an array's elements
        self.results: list[Parameter] = []
        self.arguments: list[DenseArray | Parameter | None] = []
        for name, x in zip(names, key.arguments, strict=True):
            if isinstance(x, ffi.ArrayKey):
                assert x.dtype
                shape = self._shape(name, shapes.get(name, [None] * x.ndim))
                aligned = aligns and x.aligned and _keeps_rows_aligned(shape, x.dtype)
                self.arguments.append(DenseArray(spelled[name], x.dtype, shape, aligned, x.overlaps))
            else:
                self.arguments.append(
                    Parameter(spelled[name], _scalar_type(x, types.get(name))) if x else None
                )
        floats = {k: x for k, x in enumerate(key.arguments) if isinstance(x, DType) and x.is_float}
        self.key = replace(key, arguments=tuple(map(_key_of, self.arguments))).with_scalars(floats)

    def _shape(self, array: str, given: Sequence[int | str | None]) -> tuple[int | str, ...]:
        def extent(wanted: int | str | None, default: str) -> int | str:
            if isinstance(wanted, str) and wanted not in self._extents:
                self._extents[wanted] = self._names.add(wanted)
            return self._names.add(default) if wanted is None else self._extents.get(str(wanted), wanted)

        return tuple(map(extent, given, axis_names(array, len(given))))

    def learn(self, written: frozenset[int], results: Sequence[DType]) -> None:
        """What only compiling tells."""
        for k in written:
            array = self.arguments[k]
            assert isinstance(array, DenseArray)
            self.arguments[k] = replace(array, is_written=True)
        self.results = [Parameter(self._names.add("result"), x, is_pointer=True) for x in results]

    @property
    def arrays(self) -> list[DenseArray]:
        return [x for x in self.arguments if isinstance(x, DenseArray)]

    @property
    def parameters(self) -> list[Parameter]:
        found: list[Parameter] = []
        for x in filter(None, self.arguments):
            if isinstance(x, DenseArray):
                found.append(Parameter(x.name, x.dtype, True, not x.is_written))
                found += [Parameter(extent, t.int64) for extent in x.shape if isinstance(extent, str)]
            else:
                found.append(x)
        return [*dict.fromkeys(found), *self.results]

    @property
    def numbers(self) -> list[Parameter]:
        return [x for x in self.parameters if not x.is_pointer]


def c_type(dtype: DType) -> str:
    if dtype.weak:
        return "double" if dtype.is_float else "int64_t"
    if dtype.is_float:
        return {16: "uint16_t", 32: "float", 64: "double"}[dtype.bits]
    return "bool" if dtype is t.bool_ else f"{dtype.kind}{dtype.bits}_t"


def product(extents: Sequence[int | str]) -> str:
    fixed, named = (
        math.prod(x for x in extents if isinstance(x, int)),
        [x for x in extents if isinstance(x, str)],
    )
    return " * ".join([*named, str(fixed)] if fixed != 1 or not named else named)


def _scalar_type(passed: DType, annotated: DType | None) -> DType:
    """The annotation outranks the example. A float of any width travels as a double, to be rounded once."""
    wanted = passed if annotated in (None, t.bool_) else annotated
    assert wanted
    return t.weak_float if wanted.is_float else wanted


def _keeps_rows_aligned(shape: Sequence[int | str], dtype: DType) -> bool:
    if len(shape) < 2:
        return bool(shape)
    return isinstance(shape[-1], int) and shape[-1] * dtype.itemsize % 16 == 0


def _key_of(argument: DenseArray | Parameter | None) -> ffi.ArrayKey | DType | None:
    if not isinstance(argument, DenseArray):
        return argument.dtype if argument else None
    ndim = len(argument.shape)
    return ffi.ArrayKey(argument.dtype, ndim, ndim - 1, argument.is_aligned, argument.may_overlap)


def _check_shapes(shapes: Shapes, arrays: Mapping[str, ffi.ArrayKey]) -> None:
    for name, shape in shapes.items():
        if name not in arrays:
            raise ArgumentError(f"shapes has {name!r}, which is no array; name some of {', '.join(arrays)}")
        is_tuple = isinstance(shape, (tuple, list)) and len(shape) == arrays[name].ndim
        if not (
            is_tuple and all(x is None or isinstance(x, str) or (type(x) is int and x >= 0) for x in shape)
        ):
            raise ArgumentError(
                f"the shape of {name} is {shape!r}; give a tuple of {arrays[name].ndim}, with a length, "
                "a name or None for each axis"
            )
