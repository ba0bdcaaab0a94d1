"""Checking the arguments that the array operators share, and turning an axis into rows."""

import math
import numbers
import operator
from typing import Any, NamedTuple

import numpy as np

import warpfit as wf
from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.jit.arrays import dtype_of, empty_like, library_of, merged, move_last
from warpfit.ops.device.monoids import Monoid
from warpfit.ops.device.rows import copy
from warpfit.ops.tiles import Tile, tile_for

# A thread takes a whole row if it is this short, or if neighbouring threads then read neighbouring elements.
LONGEST_FOR_A_THREAD = 16
FEWEST_ROWS_ABREAST = 4096


class Rows(NamedTuple):
    """An array, and the axis to work along."""

    array: Any
    dtype: Any
    axis: int
    shape: tuple[int, ...]

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    @property
    def shape_of_totals(self) -> tuple[int, ...]:
        return self.shape[: self.axis] + self.shape[self.axis + 1 :]

    def of(self, array: Any) -> Any:
        """An array of the same rank, as the programs take it."""
        return None if array is None else move_last(array, self.axis)

    def tile(self, operator: str) -> Tile:
        return tile_for(operator, self.length, math.prod(self.shape))

    def tile_unless_serial(self, operator: str) -> Tile | None:
        abreast = self.axis < len(self.shape) - 1 and math.prod(self.shape_of_totals) >= FEWEST_ROWS_ABREAST
        return None if abreast or self.length <= LONGEST_FOR_A_THREAD else self.tile(operator)


def rows_of(name: str, x: Any, axis: Any) -> Rows:
    """An axis of None flattens the array, which copies it if its strides do not allow a view."""
    dtype = dtype_of(name, x)
    if axis is None:
        flat = x if x.ndim == 1 else _flattened(x, dtype)
        return Rows(flat, dtype, 0, tuple(flat.shape))
    shape = tuple(x.shape)
    return Rows(x, dtype, _axis_of(name, axis, len(shape)), shape)


def _flattened(x: Any, dtype: Any) -> Any:
    library = library_of(type(x))
    if library != "pyopencl.array":
        return x.ravel() if library == "cupy" else (np.asarray(x) if library == "numpy" else x).reshape(-1)
    if not x.flags.c_contiguous:
        x, strided = empty_like(x, x.shape, dtype), x
        copy(strided, x)
    return merged(x, (x.size,))


def _axis_of(name: str, axis: Any, ndim: int) -> int:
    if not -ndim <= (chosen := integer("axis", axis)) < ndim:
        options = f"one from {-ndim} to {ndim - 1}, or None" if ndim else "None"
        raise ArgumentError(f"axis is {axis}, but {name} has {ndim} dimension(s); pass {options}")
    return chosen % ndim


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """From one axis, a tuple of them, or None for all."""
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = tuple(_axis_of("the array", k, ndim) for k in given)
    if len(set(axes)) < len(axes):
        raise ArgumentError(f"the axes {axis} repeat one; name each once")
    return axes


def integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} is a {type(value).__name__}; pass one integer") from None


def counter_for(length: int) -> Any:
    """An unsigned type for indices and counts, with two bits to spare."""
    return wf.uint32 if length < 1 << 30 else wf.uint64


def output(out: Any, like: Any, shape: tuple[int, ...], dtype: Any, name: str = "out") -> Any:
    """The caller's array if there is one, else a new one of the same library and device as `like`."""
    if out is None:
        return empty_like(like, shape, dtype)
    if library_of(type(out)) == "jax":
        raise ArgumentError(f"{name} is a JAX array, and those are never written; use the result instead")
    if (given := dtype_of(name, out)) is not dtype:
        raise ArgumentTypeError(f"{name} holds {given}, but the result is {dtype}; pass an array of {dtype}")
    if out.shape != shape:
        raise ArgumentError(f"{name} has shape {tuple(out.shape)}, but the result needs {shape}; pass that")
    return out


def several_outputs(out: Any, *names: str) -> Any:
    if out is None:
        return (None,) * len(names)
    if not isinstance(out, (tuple, list)) or len(out) != len(names):
        raise ArgumentTypeError(f"out must be a tuple of {len(names)} arrays: ({', '.join(names)})")
    return out


def sum_type(dtype: Any, out: Any) -> Any:
    """As in NumPy, integers add up in 64 bits unless `out` says otherwise."""
    if out is None:
        return dtype if dtype.is_float else wf.uint64 if dtype.kind == "uint" else wf.int64
    wanted = dtype_of("out", out)
    if wanted is wf.bool_ or (dtype.is_float and not wanted.is_float):
        raise ArgumentTypeError(f"out holds {wanted}, which cannot hold sums of {dtype}; pass a wider kind")
    return wanted


def number_for(name: str, value: Any, dtype: Any) -> Any:
    """A Python number that the dtype can hold."""
    if not issubclass(type(value), (numbers.Real, np.bool_)):
        raise ArgumentTypeError(f"{name} is a {type(value).__name__}; pass a number")
    if dtype.is_float:
        return float(value)
    if not (dtype.min <= value <= dtype.max and value == int(value)):
        raise ArgumentError(f"{name} is {value}, which {dtype} cannot hold; pass one that it can")
    return int(value)


def scalar_if_numpy(result: Any) -> Any:
    """NumPy gives a scalar where the others give an array of no dimensions, which needs no wait."""
    return result[()] if type(result) is np.ndarray and not result.ndim else result


def monoid_of(op: Any, identity: Any, dtype: Any) -> Monoid:
    if not callable(op):
        raise ArgumentTypeError(f"op is a {type(op).__name__}; pass a function of two numbers")
    return Monoid(op, number_for("identity", identity, dtype))
