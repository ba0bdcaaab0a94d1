"""Numbers as the sum of two floats, for twice the digits without float64, which most GPUs are slow at.

Every step is + - * or a fused multiply-add, so that all targets give the same bits, sines included.
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

import warpfit as wf

LARGEST_ANGLE = 2.0**20
_PI = Fraction("3.14159265358979323846264338327950288419716939937510582")
_TERMS = 18  # of the series: the next is below 2^-50


def _words(value: Fraction, dtype: Any, count: int) -> tuple[float, ...]:
    """Floats that add up to the value, each the nearest to what is left."""
    nearest = float(np.dtype(str(dtype)).type(value))
    return (nearest, *_words(value - Fraction(nearest), dtype, count - 1)) if count else ()


_HALF_PI = {real: _words(_PI / 2, real, 3) for real in (wf.float32, wf.float64)}
_TAYLOR = {  # of the cosine and the sine by turns
    real: tuple(_words(Fraction((-1) ** (k // 2), math.factorial(k)), real, 2) for k in range(_TERMS))
    for real in (wf.float32, wf.float64)
}


class DoubleWord(NamedTuple):
    high: wf.Vector
    low: wf.Vector

    def __neg__(self) -> "DoubleWord":
        return DoubleWord(-self.high, -self.low)

    def __add__(self, other: "DoubleWord") -> "DoubleWord":  # type: ignore[override]
        high, lost = difference(self.high, -other.high)
        return DoubleWord(high, lost + (self.low + other.low))

    def __sub__(self, other: "DoubleWord") -> "DoubleWord":
        return self + -other

    def __mul__(self, other: "DoubleWord") -> "DoubleWord":  # type: ignore[override]
        high = self.high * other.high
        lost = wf.fma(self.high, other.high, -high)
        return DoubleWord(high, wf.fma(self.high, other.low, wf.fma(self.low, other.high, lost)))

    @property
    def rounded(self) -> wf.Vector:
        return self.high + self.low

    def lane(self, k: int) -> "DoubleWord":
        return DoubleWord(self.high[k], self.low[k])


def difference(a: wf.Vector, b: wf.Vector) -> DoubleWord:
    """Exactly, by Knuth's two-sum."""
    high = a - b
    taken = a - high
    return DoubleWord(high, (a - (high + taken)) + (taken - b))


def vector_of(*lanes: DoubleWord) -> DoubleWord:
    return DoubleWord(wf.vector(*[x.high for x in lanes]), wf.vector(*[x.low for x in lanes]))


def cos_and_sin(angle: wf.Float) -> tuple[DoubleWord, DoubleWord]:
    """Within 2^-44, up to LARGEST_ANGLE. A thin shape's far end needs more than one float's digits."""
    real = angle.dtype
    first, second, third = [real(x) for x in _HALF_PI[real]]
    quarters = wf.rint(angle * (2 / math.pi))
    rest = DoubleWord(wf.fma(-quarters, first, angle), real(0))  # exact
    rest -= DoubleWord(quarters, real(0)) * DoubleWord(second, third)
    square = rest * rest

    def coefficients(k: int) -> DoubleWord:
        return vector_of(*[DoubleWord(real(high), real(low)) for high, low in _TAYLOR[real][k : k + 2]])

    series = coefficients(_TERMS - 2)
    for k in wf.unroll(reversed(range(0, _TERMS - 2, 2))):
        series = series * square + coefficients(k)
    cos, sin = series.lane(0), series.lane(1) * rest
    turn = wf.int32(quarters if abs(angle) <= LARGEST_ANGLE else 0)
    cos, sin = (-sin, cos) if turn & 1 else (cos, sin)
    return (-cos, -sin) if turn & 2 else (cos, sin)
