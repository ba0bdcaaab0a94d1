"""Scalar and vector types, and how they combine."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

from warpfit.errors import CompileError

Kind = Literal["bool", "int", "uint", "float", "bfloat"]
Number = bool | int | float


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """The type of a value. Calling it converts: `wf.float32(i)`.

    A weak type is Python's `int` or `float`: it gives way to whatever sized type it meets.
    There is one object for each type, so `is` and `==` agree.
    """

    kind: Kind
    bits: int
    lanes: int
    weak: bool

    @cached_property
    def is_float(self) -> bool:
        return self.kind in ("float", "bfloat")

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def itemsize(self) -> int:
        return self.bits // 8 * self.lanes

    @property
    def min(self) -> Any:
        """The least value: minus infinity for a float."""
        if self.is_float:
            return -math.inf
        return -(1 << self.bits - 1) if self.kind == "int" else 0

    @property
    def max(self) -> Any:
        """The greatest value: infinity for a float."""
        if self.is_float:
            return math.inf
        return 1 if self.kind == "bool" else (1 << self.bits - (self.kind == "int")) - 1

    @property
    def unsigned(self) -> DType:
        """The unsigned integer type of the same width."""
        return dtype("uint", self.bits, self.lanes)

    @property
    def scalar(self) -> DType:
        return self.with_lanes(1)

    def with_lanes(self, lanes: int) -> DType:
        if lanes == self.lanes:
            return self
        sized = sized_type(self)
        return dtype(sized.kind, sized.bits, lanes)

    def __call__(self, value: Any) -> Any:
        # Kernels never get here: the compiler turns the call into a cast. This serves captured constants.
        return np.dtype(str(self)).type(value)

    def __repr__(self) -> str:
        name = self.kind if self.weak or self.kind == "bool" else f"{self.kind}{self.bits}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.kind, self.bits, self.lanes, self.weak)


_interned = cache(DType)


def dtype(kind: Kind, bits: int, lanes: int = 1, weak: bool = False) -> DType:
    return _interned(kind, bits, lanes, weak)


bool_ = dtype("bool", 8)
int8, int16, int32, int64 = (dtype("int", bits) for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (dtype("uint", bits) for bits in (8, 16, 32, 64))
float16, float32, float64 = (dtype("float", bits) for bits in (16, 32, 64))
bfloat16 = dtype("bfloat", 16)
weak_int = dtype("int", 64, weak=True)
weak_float = dtype("float", 64, weak=True)

_INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
BY_NAME = {str(t): t for t in (bool_, *_INTEGERS, float16, bfloat16, float32, float64)}
PYTHON_TYPES: dict[type, DType] = {bool: bool_, int: weak_int, float: weak_float}


def sized_type(t: DType) -> DType:
    """What a weak type becomes in memory or in a vector."""
    return int64 if t is weak_int else float32 if t is weak_float else t


def vector_alignment(type: DType) -> int:
    return min(type.itemsize, 16)


@cache
def promote(a: DType, b: DType) -> DType:
    """NumPy 2's promotion, except that an integer never makes a float wider."""
    if a is b:
        return a
    if a.lanes > 1 or b.lanes > 1:
        if a.lanes != b.lanes and min(a.lanes, b.lanes) > 1:
            raise CompileError(f"{a} and {b} have different numbers of lanes; use vectors of one width")
        return promote(a.scalar, b.scalar).with_lanes(max(a.lanes, b.lanes))
    if a is bool_ or b is bool_:
        return b if a is bool_ else a
    if a.is_float != b.is_float:
        real, whole = (a, b) if a.is_float else (b, a)
        return float32 if real.weak and not whole.weak else real
    if a.weak or b.weak:
        return b if a.weak else a
    if a.kind == b.kind:
        return a if a.bits > b.bits else b
    if a.is_float:
        return dtype("float", max(a.bits, b.bits, 32))
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    if unsigned is uint64:
        raise CompileError(f"no integer type holds both {signed} and uint64; convert one: wf.uint64(x)")
    return dtype("int", max(signed.bits, 2 * unsigned.bits))


def convert(value: Number, to: DType) -> Number:
    """The value that a cast gives: integers wrap, floats round to nearest even."""
    if to is bool_:
        return bool(value)
    if to.is_integer:
        if isinstance(value, float) and not math.isfinite(value):
            raise CompileError(f"{value} has no value as {to}; keep it in a float")
        return int((int(value) - to.min) % (1 << to.bits) + to.min)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise CompileError("this integer is too large for any float; use math.inf")
    if to is bfloat16:
        return _round_to_bfloat16(float(value))
    with np.errstate(over="ignore"):
        return float(np.dtype(f"float{to.bits}").type(value))


def _round_to_bfloat16(value: float) -> float:
    if not math.isfinite(value):
        return value
    step = 2.0 ** (max(math.frexp(value)[1], -125) - 8)
    rounded = round(abs(value) / step) * step
    return math.copysign(rounded if rounded < 2.0**128 else math.inf, value)
