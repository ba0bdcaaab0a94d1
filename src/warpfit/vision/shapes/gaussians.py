"""The Gaussian with a shape's mean and covariance, which is what ProbIoU compares.

The covariance is kept as two vectors whose outer products add up to it. Determinants are then sums of
squares, which lose no digits where two shapes are nearly alike.
"""

import math
from typing import NamedTuple

import warpfit as wf

FARTHEST = 32  # past this Bhattacharyya distance, two have nothing in common
_HALVINGS = 7


class Gaussian(NamedTuple):
    mean: wf.Vector  # a point, and a step from it
    first: wf.Vector
    second: wf.Vector

    @property
    def centre(self) -> tuple[wf.Float, wf.Float]:
        return self.mean[0] + self.mean[2], self.mean[1] + self.mean[3]

    @property
    def deviations(self) -> wf.Vector:
        return wf.sqrt(self.first * self.first + self.second * self.second)

    def hellinger_distance(self, other: "Gaussian") -> wf.Float:
        own, others = _cross(self.first, self.second), _cross(other.first, other.second)
        scale, apart = 1 / (own + others), other.mean - self.mean

        def cross(one: wf.Vector, another: wf.Vector) -> wf.Float:
            return _cross(one, another) * scale

        stretch = cross(self.first, other.first) - cross(self.second, other.second)
        twist = cross(self.first, other.second) + cross(self.second, other.first)
        alike, unlike = 4 * (own * scale) * (others * scale), _squares((own - others) * scale, stretch, twist)
        step = wf.vector(apart[0] + apart[2], apart[1] + apart[3])
        offsets = [cross(x, step) for x in (self.first, self.second, other.first, other.second)]
        distance, in_shape = _squares(*offsets) / (4 * (alike + unlike)), wf.sqrt(alike / (alike + unlike))
        square = unlike / (alike + unlike) / (1 + in_shape) + in_shape * _one_less_exp(distance)
        return wf.sqrt(square) if distance < FARTHEST and square < 1 else 1


def of_rectangle(
    mean: wf.Vector, width: wf.Float, height: wf.Float, cos: wf.Float, sin: wf.Float
) -> Gaussian:
    along, aside = width * (1 / math.sqrt(12)), height * (1 / math.sqrt(12))
    return Gaussian(mean, wf.vector(along * cos, along * sin), wf.vector(-aside * sin, aside * cos))


def _cross(one: wf.Vector, other: wf.Vector) -> wf.Float:
    return one[0] * other[1] - one[1] * other[0]


def _squares(*values: wf.Float) -> wf.Float:
    return wf.add_n([x * x for x in values])


def _one_less_exp(x: wf.Float) -> wf.Float:
    """1 - exp(-x), up to FARTHEST. A library's would differ between targets."""
    small, series = x / (1 << _HALVINGS), x.dtype(1)
    for k in wf.unroll(range(13 if x.dtype == wf.float64 else 7, 1, -1)):
        series = 1 - small * (1 / k) * series
    result = small * series
    for _ in range(_HALVINGS):
        result *= 2 - result
    return result
