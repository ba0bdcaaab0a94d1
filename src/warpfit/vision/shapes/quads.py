"""Convex quadrilaterals.

The smaller of two is clipped by the other's edges, in a frame whose axes are its own diagonals. However thin
or far away it is, it has an area of 1/2 there, so that rounding costs the same few digits everywhere.
"""

from typing import NamedTuple

import warpfit as wf
from warpfit.vision.shapes.boxes import LONGEST_SIDE, Box, following, unless_noise
from warpfit.vision.shapes.double_word import DoubleWord, difference
from warpfit.vision.shapes.gaussians import Gaussian

MOST_CORNERS = 20  # exactly, 8. But with rounding a cut might add half as many again


class Step(NamedTuple):
    """From one point to another, exactly."""

    x: DoubleWord
    y: DoubleWord

    def cross(self, other: "Step") -> wf.Vector:
        return (self.x * other.y - self.y * other.x).rounded


def step(x: wf.Vector, y: wf.Vector, to_x: wf.Vector, to_y: wf.Vector) -> Step:
    return Step(difference(to_x, x), difference(to_y, y))


class Quad(NamedTuple):
    """The corners run from x towards y. A triangle has one of them twice."""

    xs: wf.Vector
    ys: wf.Vector
    facts: wf.Vector  # the area, and how far along each diagonal the other crosses it

    @property
    def size(self) -> wf.Float:
        return self.facts[0]

    @property
    def is_proper(self) -> wf.Bool:
        return self.size > LONGEST_SIDE**-2 and all(abs(self.xs) + abs(self.ys) < LONGEST_SIDE)

    @property
    def bounds(self) -> Box:
        return Box(min(*self.xs), min(*self.ys), max(*self.xs), max(*self.ys))

    @property
    def gaussian(self) -> Gaussian:
        """From the moments in the diagonals' frame, by a Cholesky factor."""
        (_, a, b, _), xs, ys = self.facts, self.xs, self.ys
        first, second = wf.vector(xs[2] - xs[0], ys[2] - ys[0]), wf.vector(xs[3] - xs[1], ys[3] - ys[1])
        spread = wf.sqrt((1 - a + a * a) / 18)
        lean = (1 - 2 * a) * (2 * b - 1) / (36 * spread)
        rest = wf.sqrt((1 - b + b * b) / 18 - lean * lean)
        mean = first * ((1 + a) / 3) + second * ((1 - 2 * b) / 3)
        return Gaussian(wf.vector(xs[0], ys[0], *mean), first * spread + second * lean, second * rest)

    def corners(self, x: wf.Float, y: wf.Float) -> tuple[wf.Vector, wf.Vector]:
        """As seen from (x, y)."""
        return self.xs - x, self.ys - y

    def between(self, start: int, stop: int) -> Step:
        return step(self.xs[start], self.ys[start], self.xs[stop], self.ys[stop])

    def overlap(self, other: "Quad") -> wf.Float:
        small, large = (self, other) if self.size <= other.size else (other, self)
        edges = step(large.xs, large.ys, following(large.xs), following(large.ys))
        depths = edges.cross(step(large.xs, large.ys, small.xs[0], small.ys[0]))
        slopes = edges.cross(small.between(0, 2)), edges.cross(small.between(1, 3))
        _, a, b, _ = small.facts
        points, count = wf.local(a.dtype, (2, MOST_CORNERS, 2)), wf.int32(4)
        for k, corner in enumerate(((0, 0), (a, -b), (1, 0), (a, 1 - b))):
            points[0, k, 0], points[0, k, 1] = corner
        for k in range(4):
            count = _cut(points[k % 2, :count], depths[k], slopes[0][k], slopes[1][k], points[1 - k % 2])
        twice = a.dtype(0)
        for k in range(count):
            (x, y), (next_x, next_y) = points[0, k], points[0, k + 1 if k + 1 < count else 0]
            twice += x * next_y - y * next_x
        return unless_noise(twice) * small.size


def _cut(points: wf.Array, depth: wf.Float, across: wf.Float, down: wf.Float, kept: wf.Array) -> wf.Int:
    """A step of Sutherland and Hodgman's: the part where depth + across * x + down * y is not negative."""
    count = wf.int32(0)
    for k in range(len(points)):
        (x, y), (next_x, next_y) = points[k], points[k + 1 if k + 1 < len(points) else 0]
        here, there = depth + across * x + down * y, depth + across * next_x + down * next_y
        if here >= 0:
            kept[count, 0], kept[count, 1] = x, y
            count += 1
        if (here >= 0) != (there >= 0):
            along = here / (here - there)
            kept[count, 0], kept[count, 1] = x + along * (next_x - x), y + along * (next_y - y)
            count += 1
    return count


def quad(*columns: wf.Float) -> Quad:
    """The convex hull of four points in any order.

    The triangles that leave out each point have signed areas which split them in two (Radon's theorem):
    into the diagonals, or into a triangle and a point inside it.
    """
    xs, ys = wf.vector(*columns[::2]), wf.vector(*columns[1::2])
    edges = step(xs, ys, following(xs), following(ys))
    turns = edges.cross(step(xs, ys, following(following(xs)), following(following(ys))))
    signs = following(turns) * wf.vector(1, -1, 1, -1) >= 0
    if sum(signs) % 2:
        inside = signs == (sum(signs) == 1)
        xs, ys = wf.where(inside, following(xs), xs), wf.where(inside, following(ys), ys)
    elif signs[0] == signs[1]:
        xs, ys = _ordered(xs, ys, 0, 2, 1, 3)
    elif signs[0] == signs[3]:
        xs, ys = _ordered(xs, ys, 0, 1, 3, 2)
    if Quad(xs, ys, 0).between(0, 2).cross(Quad(xs, ys, 0).between(1, 3)) < 0:
        xs, ys = _ordered(xs, ys, 0, 3, 2, 1)
    first, second, side = [Quad(xs, ys, 0).between(*ends) for ends in ((0, 2), (1, 3), (0, 1))]
    twice = first.cross(second)
    return Quad(xs, ys, wf.vector(twice / 2, side.cross(second) / twice, side.cross(first) / twice, 0))


def _ordered(xs: wf.Vector, ys: wf.Vector, *order: int) -> tuple[wf.Vector, wf.Vector]:
    return wf.vector(*[xs[k] for k in order]), wf.vector(*[ys[k] for k in order])
