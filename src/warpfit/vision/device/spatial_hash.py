"""A spatial hash of boxes, so that a long list needs few tests.

A cell on level L has sides of 2^L. A box belongs to a grid whose cells are longer than it both ways, and
there to the cell with its corner (x1, y1). Cells are square, unless the box is thin. Neighbours overlap by a
share of each one's width and height, which leaves a few grids, and a few cells of each. Cells are hashed,
with the class, so neither the scale of the coordinates nor an outlier matters. No box here may be inert.
"""

import math
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.shapes.boxes import Box

LEVELS_TO_AN_ASPECT = 5
ASPECT_BITS = 4
ASPECTS = 1 << ASPECT_BITS
MOST_ASPECT = ASPECTS // 2 - 1
SAMPLES = 128
AMPLE_SHARE = 0.25  # from here up, a box's neighbours are never much smaller than it


def _float_layout(dtype: wf.DType) -> tuple[int, int]:
    """The bits of the fraction, and the bias of the exponent."""
    return (52, 1023) if dtype == wf.float64 else (23, 127)


def level_of(length: wf.Float) -> wf.Int:
    """Levels are numbered by the exponent's bits."""
    return wf.int32(wf.bitcast(abs(length), length.dtype.unsigned) >> _float_layout(length.dtype)[0])


def _cells_per_unit(level: wf.Int, dtype: wf.DType) -> wf.Float:
    fraction, bias = _float_layout(dtype)
    return wf.bitcast(dtype.unsigned(2 * bias - level) << fraction, dtype) * 0.5


def _cell(scaled: wf.Float) -> wf.Int:
    """Clamping keeps the order, and so the search exact."""
    integer = wf.int64 if scaled.dtype == wf.float64 else wf.int32
    return integer(wf.floor(min(max(scaled, integer.min // 4), -(integer.min // 4))))


def scrambled(label: wf.Int, salt: wf.Int = 0) -> wf.Int:
    mixed = wf.uint32(wf.uint64(label) * 0x9E3779B97F4A7C15 >> 32) + wf.uint32(salt)
    return (mixed ^ mixed >> 15) * 0x2C1B3C6D


def bucket_of(grid: wf.Int, column: wf.Int, row: wf.Int, label: wf.Int, buckets: wf.Int) -> wf.Int:
    """Of a power of two. The cells of a row follow each other, round the end."""
    mixed = scrambled(label, wf.uint32(row) * 0x85EBCA77 + wf.uint32(grid) * 0xC2B2AE3D)
    return int((mixed ^ mixed >> 13) + wf.uint32(column) & wf.uint32(buckets - 1))


def grid_count(real: wf.DType) -> int:
    return 2 * (_float_layout(real)[1] + 1) * ASPECTS


def levels_of(grid: wf.Int) -> tuple[wf.Int, wf.Int]:
    """Of the width and the height. A grid's number holds the greater, and how they differ."""
    level = wf.int32(grid) >> ASPECT_BITS
    wider = ((wf.int32(grid) & ASPECTS - 1) - MOST_ASPECT) * LEVELS_TO_AN_ASPECT
    return level + min(wider, 0), level - max(wider, 0)


def home_of(box: Box, finest: wf.Int, buckets: wf.Int) -> tuple[wf.Int, wf.Int]:
    """The grid and the bucket. No cell is finer than its coordinates can tell apart, even for a point."""
    real = box.x1.dtype
    across, down = [
        max(level_of(stop - start), level_of(start) - _float_layout(real)[0] - 1, finest)
        for start, stop in ((box.x1, box.x2), (box.y1, box.y2))
    ]
    grid = max(across, down) * ASPECTS + MOST_ASPECT
    if abs(across - down) < LEVELS_TO_AN_ASPECT:
        across = down = max(across, down)
    else:
        aspect = min(abs(across - down) // LEVELS_TO_AN_ASPECT, MOST_ASPECT)
        grid += aspect if across > down else -aspect
        across, down = levels_of(grid)
    column, row = _cell(box.x1 * _cells_per_unit(across, real)), _cell(box.y1 * _cells_per_unit(down, real))
    return grid, bucket_of(grid, column, row, box.label, buckets)


class Extent(NamedTuple):
    """Along one axis: where a box starts, the last place where a neighbour can, and its greatest length."""

    start: wf.Float
    last_start: wf.Float
    longest: wf.Float
    slack: wf.Float  # the part of a neighbour that may stick out
    lowest: wf.Int  # level

    def cells(self, level: wf.Int) -> tuple[wf.Int, wf.Int]:
        """The first in which a neighbour on that level can start, and how many there are."""
        scale = _cells_per_unit(level, self.start.dtype)
        first = _cell(self.start * scale - self.slack * min(1, self.longest * scale))
        first = max(first, _cell(self.start * scale) - 1)
        return first, _cell(self.last_start * scale) - first + 1


class Window(NamedTuple):
    """Cells of one grid."""

    left: wf.Int
    columns: wf.Int
    top: wf.Int
    rows: wf.Int

    @property
    def size(self) -> wf.Float:
        """A float, since it can be vast."""
        return wf.float32(self.columns) * wf.float32(self.rows)


class Reach(NamedTuple):
    across: Extent
    down: Extent
    highest: wf.Int

    def includes(self, grid: wf.Int) -> wf.Bool:
        across, down = levels_of(grid)
        return (
            (across >= self.across.lowest) & (down >= self.down.lowest) & (max(across, down) <= self.highest)
        )

    def window(self, grid: wf.Int) -> Window:
        across, down = levels_of(grid)
        return Window(*self.across.cells(across), *self.down.cells(down))


def reach_of(box: Box, share: wf.Float, finest: wf.Int) -> Reach:
    def extent(start: wf.Float, stop: wf.Float) -> Extent:
        least = share * (stop - start)
        return Extent(start, stop - least, (stop - start) / share, 1 - share, level_of(least))

    across, down = extent(box.x1, box.x2), extent(box.y1, box.y2)
    return Reach(across, down, max(level_of(across.longest), level_of(down.longest), finest))


class Survey(NamedTuple):
    """How far apart boxes lie, from a sample.

    Where any overlap counts, a box would have to look through countless cells for one speck. So no cells are
    finer than would hold a few boxes each.
    """

    gaps: wf.Int  # the sum of the levels of each one's distance to the nearest other
    counted: wf.Int
    highest: wf.Int  # level of a box

    def __add__(self, other: "Survey") -> "Survey":  # type: ignore[override]
        return Survey(self.gaps + other.gaps, self.counted + other.counted, max(self.highest, other.highest))

    def finest(self, count: wf.Int) -> wf.Int:
        """Boxes in clusters lie closer than a sample shows, so cells stay smaller than the largest."""
        closer = wf.int32(64 - wf.leading_zeros(int(count) // (2 * SAMPLES))) // 2
        return max(min(self.gaps // max(self.counted, 1) - closer + 2, self.highest - 2), 0)


def sampled(k: wf.Int, count: wf.Int) -> wf.Int:
    """At random, so that no pattern in the order can mislead."""
    return int(wf.uint64(scrambled(k + 1)) * wf.uint64(count) >> 32)


def surveyed(samples: Any, k: wf.Int) -> Survey:
    """`samples` has a row for each of x1, y1, x2 and y2. Those that take no part are NaN."""
    x1, y1, x2, y2 = [samples[corner, k] for corner in range(4)]
    gaps = wf.vector(*[samples.dtype(math.inf)] * 4)
    for first in range(0, SAMPLES, 4):
        gap = max(
            abs(wf.load(samples, (0, first), lanes=4) - x1), abs(wf.load(samples, (1, first), lanes=4) - y1)
        )
        gaps = wf.where(gap > 0, min(gaps, gap), gaps)
    if min(*gaps) == math.inf:
        return Survey(wf.int32(0), wf.int32(0), wf.int32(0))
    return Survey(level_of(min(*gaps)), wf.int32(1), level_of(max(x2 - x1, y2 - y1)))
