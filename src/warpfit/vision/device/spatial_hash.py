"""A spatial hash of boxes, so that a long list needs few tests.

Level L is a grid with cells of side 2^L. A box belongs to the first level whose cells are longer than it,
and there to the cell with its corner (x1, y1). Neighbours overlap by a share of each one's width and height,
which leaves a few levels, and a few cells on each. Cells are hashed, with the class, so neither the scale
of the coordinates nor an outlier matters. No box here may be inert.
"""

from typing import NamedTuple

import warpfit as wf
from warpfit.vision.device.boxes import Box

LAST_LEVEL = 2047


def _float_layout(dtype: wf.DType) -> tuple[int, int]:
    """The bits of the fraction, and the bias of the exponent."""
    return (52, 1023) if dtype == wf.float64 else (23, 127)


def level_of(length: wf.Float) -> wf.Int:
    """Levels are numbered by the exponent's bits."""
    return wf.int32(wf.bitcast(length, length.dtype.unsigned) >> _float_layout(length.dtype)[0])


def _cells_per_unit(level: wf.Int, dtype: wf.DType) -> wf.Float:
    fraction, bias = _float_layout(dtype)
    return wf.bitcast(dtype.unsigned(2 * bias - level) << fraction, dtype) * 0.5


def _cell(scaled: wf.Float) -> wf.Int:
    """Clamping keeps the order, and so the search exact."""
    integer = wf.int64 if scaled.dtype == wf.float64 else wf.int32
    return integer(wf.floor(min(max(scaled, integer.min // 4), -(integer.min // 4))))


def longest_side(box: Box) -> wf.Float:
    return max(box.x2 - box.x1, box.y2 - box.y1)


def scrambled(label: wf.Int, salt: wf.Int = 0) -> wf.Int:
    mixed = wf.uint32(wf.uint64(label) * 0x9E3779B97F4A7C15 >> 32) + wf.uint32(salt)
    return (mixed ^ mixed >> 15) * 0x2C1B3C6D


def bucket_of(level: wf.Int, column: wf.Int, row: wf.Int, label: wf.Int, buckets: wf.Int) -> wf.Int:
    """Of a power of two. The cells of a row follow each other, round the end."""
    mixed = scrambled(label, wf.uint32(row) * 0x85EBCA77 + wf.uint32(level) * 0xC2B2AE3D)
    return int((mixed ^ mixed >> 13) + wf.uint32(column) & wf.uint32(buckets - 1))


def home_of(box: Box, buckets: wf.Int) -> wf.Int:
    level = level_of(longest_side(box))
    scale = _cells_per_unit(level, box.x1.dtype)
    return bucket_of(level, _cell(box.x1 * scale), _cell(box.y1 * scale), box.label, buckets)


class Extent(NamedTuple):
    """Along one axis: where a box starts, the last place where a neighbour can, and its greatest length."""

    start: wf.Float
    last_start: wf.Float
    longest: wf.Float
    slack: wf.Float  # the part of a neighbour that may stick out

    def cells(self, level: wf.Int) -> tuple[wf.Int, wf.Int]:
        """The first and the last in which a neighbour on that level can start."""
        scale = _cells_per_unit(level, self.start.dtype)
        first = _cell(self.start * scale - self.slack * min(1, self.longest * scale))
        return max(first, _cell(self.start * scale) - 1), _cell(self.last_start * scale)

    def most_cells(self, level: wf.Int) -> wf.Float:
        """On that level or any higher. It is a float, which a threshold near 0 can make vast or NaN."""
        scale = _cells_per_unit(level, self.start.dtype)
        return wf.floor(self.last_start * scale) - wf.floor(self.start * scale) + 2


class Reach(NamedTuple):
    across: Extent
    down: Extent
    lowest: wf.Int
    highest: wf.Int

    def has_fewer_cells_than(self, limit: wf.Int) -> wf.Bool:
        columns, rows = self.across.most_cells(self.lowest), self.down.most_cells(self.lowest)
        return columns * rows * columns.dtype(self.highest - self.lowest + 1) < columns.dtype(limit)


def reach_of(box: Box, threshold: wf.Float, lowest: wf.Int, highest: wf.Int) -> Reach:
    """Among boxes whose levels run from `lowest` to `highest`."""
    share = box.least_overlap(threshold)

    def extent(start: wf.Float, stop: wf.Float) -> Extent:
        return Extent(start, stop - share * (stop - start), (stop - start) / share, 1 - share)

    across, down = extent(box.x1, box.x2), extent(box.y1, box.y2)
    smallest, largest = level_of(longest_side(box) * share), level_of(max(across.longest, down.longest))
    return Reach(across, down, max(smallest, lowest), min(largest, highest))
