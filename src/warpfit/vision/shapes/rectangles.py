"""Rotated rectangles, and the 3-D boxes that stand on them.

Clipping one polygon by another must decide on which side each corner lies, and goes wrong where edges
coincide. Here no such decision is made. One outline is pressed into the other rectangle, point by point,
and the area that it still encloses is their overlap. That is continuous in every input.
"""

from typing import NamedTuple

import warpfit as wf
from warpfit.vision.shapes.boxes import (
    LONGEST_SIDE,
    Box,
    around,
    clamp,
    following,
    is_side,
    total,
    unless_noise,
)
from warpfit.vision.shapes.double_word import LARGEST_ANGLE, DoubleWord, cos_and_sin, difference, vector_of
from warpfit.vision.shapes.gaussians import Gaussian, of_rectangle


class Rectangle(NamedTuple):
    frame: wf.Vector  # the centre, the width and the height
    turn: wf.Vector  # the cosine and the sine, each as two words

    @property
    def size(self) -> wf.Float:
        return self.frame[2] * self.frame[3]

    @property
    def is_proper(self) -> wf.Bool:
        x, y, width, height = self.frame
        return is_side(width) and is_side(height) and abs(x) + abs(y) < LONGEST_SIDE**2

    @property
    def axis(self) -> tuple[DoubleWord, DoubleWord]:
        return DoubleWord(self.turn[0], self.turn[1]), DoubleWord(self.turn[2], self.turn[3])

    @property
    def bounds(self) -> Box:
        (x, y, width, height), (cos, sin) = self.frame, [abs(x.rounded) for x in self.axis]
        return around(x, y, (width * cos + height * sin) / 2, (width * sin + height * cos) / 2)

    @property
    def gaussian(self) -> Gaussian:
        (x, y, width, height), (cos, sin) = self.frame, self.axis
        return of_rectangle(wf.vector(x, y, 0, 0), width, height, cos.rounded, sin.rounded)

    def corners(self, x: wf.Float, y: wf.Float) -> tuple[wf.Vector, wf.Vector]:
        """As seen from (x, y)."""
        (centre_x, centre_y, width, height), (cos, sin) = self.frame, self.axis
        xs, ys = outline(Box(-width / 2, -height / 2, width / 2, height / 2), cos.rounded, sin.rounded)
        return xs + (centre_x - x), ys + (centre_y - y)

    def overlap(self, other: "Rectangle") -> wf.Float:
        small, large = (self, other) if self.size <= other.size else (other, self)
        across, down = small.frame[2] / 2, small.frame[3] / 2
        area = _area_within(*small.sees(large), across, down)
        return unless_noise(area / small.size) * small.size

    def sees(self, other: "Rectangle") -> tuple[wf.Vector, wf.Vector]:
        """The other's corners, in this one's frame. What lies far outside is cut off, to keep the digits."""
        (x, y, width, height), (other_x, other_y, other_width, other_height) = self.frame, other.frame
        right, below, (own_cos, own_sin) = difference(other_x, x), difference(other_y, y), self.axis
        cos, sin = other.axis
        # The step between the centres, and this one's axis, along the other's two axes.
        dots = vector_of(right, below, own_cos, own_cos) * vector_of(cos, cos, cos, sin)
        dots += vector_of(below, right, own_sin, own_sin) * vector_of(sin, -sin, sin, -cos)
        _, _, cos, sin = dots.rounded
        along, aside = width * abs(cos) + height * abs(sin), width * abs(sin) + height * abs(cos)
        sides = wf.vector(-other_width, -other_height, other_width, other_height) / 2
        centre = vector_of(*[dots.lane(k % 2) for k in range(4)])
        limits = wf.vector(along, aside, along, aside)
        return outline(Box(*clamp(centre.high + sides + centre.low, -limits, limits)), cos, sin)


def rectangle(x: wf.Float, y: wf.Float, width: wf.Float, height: wf.Float, angle: wf.Float) -> Rectangle:
    cos, sin = cos_and_sin(angle)
    return Rectangle(
        wf.vector(x, y, width if abs(angle) <= LARGEST_ANGLE else 0, height), wf.vector(*cos, *sin)
    )


def outline(box: Box, cos: wf.Float, sin: wf.Float) -> tuple[wf.Vector, wf.Vector]:
    """The corners of a box that is turned about the origin."""
    along, aside = box.corners(0, 0)
    return along * cos - aside * sin, along * sin + aside * cos


def _area_within(xs: wf.Vector, ys: wf.Vector, across: wf.Float, down: wf.Float) -> wf.Float:
    """Of a polygon, so far each way from the origin: the integral of clamped y along clamped x."""

    def clamped(start: wf.Vector, stop: wf.Vector, limit: wf.Float) -> tuple[wf.Vector, ...]:
        """The ends of each edge, and how far along it they are."""
        first, last, scale = clamp(start, -limit, limit), clamp(stop, -limit, limit), 1 / (stop - start)
        return first, last, clamp((first - start) * scale, 0, 1), clamp((last - start) * scale, 0, 1)

    first_x, last_x, enters, leaves = clamped(xs, following(xs), across)
    rise = following(ys) - ys
    first_y, last_y, enters, leaves = clamped(ys + enters * rise, ys + leaves * rise, down)
    return total((first_x - last_x) * (last_y + (first_y - last_y) * (enters + leaves) / 2))


class Cuboid(NamedTuple):
    frame: wf.Vector
    turn: wf.Vector
    rise: wf.Vector  # the z of the centre, and the height

    @property
    def footprint(self) -> Rectangle:
        return Rectangle(self.frame, self.turn)

    @property
    def size(self) -> wf.Float:
        return self.footprint.size * self.rise[1]

    @property
    def is_proper(self) -> wf.Bool:
        return self.footprint.is_proper and is_side(self.rise[1]) and wf.isfinite(self.rise[0])

    @property
    def bounds(self) -> Box:
        return self.footprint.bounds

    def corners(self, x: wf.Float, y: wf.Float) -> tuple[wf.Vector, wf.Vector]:
        return self.footprint.corners(x, y)

    def shared_height(self, other: "Cuboid") -> wf.Float:
        (z, height, _, _), (other_z, other_height, _, _) = self.rise, other.rise
        gap = difference(max(z, other_z), min(z, other_z))
        return min(height, other_height, (difference(height / 2, -other_height / 2) - gap).rounded)

    def overlap(self, other: "Cuboid") -> wf.Float:
        shared = self.shared_height(other)
        return self.footprint.overlap(other.footprint) * shared if shared > 0 else 0


def cuboid(*columns: wf.Float) -> Cuboid:
    x, y, z, width, length, height, angle = columns
    return Cuboid(*rectangle(x, y, width, length, angle), wf.vector(z, height, 0, 0))
