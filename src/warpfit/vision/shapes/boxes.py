"""Upright boxes, for scalars and vectors alike. Every other shape is found by the one that bounds it."""

import math
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.shapes.gaussians import Gaussian, of_rectangle

ROUNDING = 2.0**-21  # of a few steps in float32, with room to spare
LONGEST_SIDE = 2.0**40  # of a shape that is not upright, so that no volume overflows or underflows


class Box(NamedTuple):
    x1: wf.Vector
    y1: wf.Vector
    x2: wf.Vector
    y2: wf.Vector
    label: wf.Vector = 0  # of its class
    source: wf.Vector = 0  # the number of the shape that it stands for

    @property
    def size(self) -> wf.Vector:
        return (self.x2 - self.x1) * (self.y2 - self.y1)

    @property
    def is_proper(self) -> wf.Vector:
        """Not flipped, empty, infinite or NaN."""
        return (self.x1 < self.x2) & (self.size > 0) & (self.size < math.inf)

    @property
    def bounds(self) -> "Box":
        return self

    @property
    def gaussian(self) -> Gaussian:
        width, height = self.x2 - self.x1, self.y2 - self.y1
        return of_rectangle(wf.vector(self.x1, self.y1, width / 2, height / 2), width, height, 1, 0)

    def corners(self, x: wf.Float, y: wf.Float) -> tuple[wf.Vector, wf.Vector]:
        """As seen from (x, y)."""
        xs, ys = wf.vector(self.x1, self.x2, self.x2, self.x1), wf.vector(self.y1, self.y1, self.y2, self.y2)
        return xs - x, ys - y

    def overlap(self, other: "Box") -> wf.Vector:
        """Step for step as torchvision's CPU kernel rounds it."""
        width = max(0, min(self.x2, other.x2) - max(self.x1, other.x1))
        height = max(0, min(self.y2, other.y2) - max(self.y1, other.y1))
        return width * height

    def core(self, share: wf.Float) -> "Box":
        """What every box that overlaps this share of each side reaches. It is flipped above a half."""
        across, down = share * (self.x2 - self.x1), share * (self.y2 - self.y1)
        return Box(self.x1 + across, self.y1 + down, self.x2 - across, self.y2 - down, self.label)

    def reaches(self, core: "Box") -> wf.Vector:
        """Five comparisons, which spare nearly every pair the exact test."""
        across = (self.x1 <= core.x2) & (core.x1 <= self.x2)
        return across & (self.y1 <= core.y2) & (core.y1 <= self.y2) & (self.label == core.label)


NOWHERE = Box(math.nan, math.nan, math.nan, math.nan)


def around(x: wf.Float, y: wf.Float, across: wf.Float, down: wf.Float) -> Box:
    """So far each way from a point, and enough more to cover rounding."""
    across, down = across + (abs(x) + across) * ROUNDING, down + (abs(y) + down) * ROUNDING
    return Box(x - across, y - down, x + across, y + down)


def is_side(length: wf.Float) -> wf.Bool:
    return 1 / LONGEST_SIDE < length < LONGEST_SIDE


def clamp(value: wf.Vector, low: wf.Vector, high: wf.Vector) -> wf.Vector:
    """NaN gives `low`."""
    return min(high, max(low, value))


def unless_noise(share: wf.Float) -> wf.Float:
    """Shapes that only touch must give 0, or a threshold of 0 would suppress them."""
    return min(share, 1) if share > (2.0**-40 if share.dtype == wf.float64 else 2.0**-20) else 0


def bits_of(flags: Any) -> wf.Int:
    return sum(wf.uint32(x) << k for k, x in enumerate(flags))


def total(lanes: wf.Vector) -> wf.Float:
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])


def following(lanes: wf.Vector) -> wf.Vector:
    return wf.vector(lanes[1], lanes[2], lanes[3], lanes[0])
