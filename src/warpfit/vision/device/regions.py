"""Where RoIAlign samples a box: a grid of bins, each the mean of a grid of bilinear samples."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.device.images import taps, whole

FARTHEST = 2.0**24  # in pixels of the features. Past it, a float32 cannot tell one from the next
MOST_MERGED = 2  # samples a side, whose pixels are each visited once

Step = Callable[[Any, wf.Int, wf.Int, wf.Float], Any]  # of a total, a pixel's y and x, and its weight


class Sampling(NamedTuple):
    """Known at compile time."""

    size: tuple[int, int]
    ratio: int  # samples a side in a bin; 0 for one a pixel
    aligned: bool
    turn: int = 0  # 0 for upright boxes, and else the sign of their angles

    @property
    def is_separable(self) -> bool:
        """Whether a bin's pixels are those of a few rows and columns."""
        return 0 < self.ratio <= MOST_MERGED and not self.turn


class Levels(NamedTuple):
    """Which of a pyramid's features serve a box, as in the paper on feature pyramid networks."""

    scale: float  # of the finest. Each of the others has half that of the last
    side: float = 1.0  # a box of this size gets
    level: float = 0.0  # this one

    def of(self, row: wf.Array, real: wf.DType, count: int) -> wf.Int:
        if count == 1:
            return 0
        side = wf.sqrt((real(row[3]) - real(row[1])) * (real(row[4]) - real(row[2])))
        return whole(real(self.level) + wf.log2(side / real(self.side)) + 1e-6, count - 1)


class Side(NamedTuple):
    """One axis of a box. Only its samples from `least` to `most` can fall on the features."""

    start: wf.Float
    bin: wf.Float
    samples: wf.Int  # in a bin
    least: wf.Float
    most: wf.Float

    def at(self, bin: wf.Int, sample: wf.Int) -> wf.Float:
        real = self.bin.dtype
        return self.start + real(bin) * self.bin + (real(sample) + 0.5) * self.bin / real(self.samples)

    def samples_in(self, bin: wf.Int) -> Any:
        """A box may be far larger than the features, and must not take longer for that."""
        if wf.is_constant(self.samples):
            return range(self.samples)
        start, rate = self.start + self.bin.dtype(bin) * self.bin, self.bin.dtype(self.samples) / self.bin
        first, stop = (self.least - start) * rate - 8, (self.most - start) * rate + 8
        return range(whole(first, self.samples), whole(stop, self.samples))


def _side(start: wf.Float, length: wf.Float, bins: int, sampling: Sampling, middle: Any, reach: Any) -> Side:
    bin = (length if sampling.aligned else max(length, 1)) / bins
    start = -bin * bins / 2 if sampling.turn else start
    return Side(start, bin, sampling.ratio or whole(wf.ceil(bin), 2**30), middle - reach, middle + reach)


def _weighted(coordinate: wf.Float, extent: wf.Int) -> Any:
    """Up to a pixel outside, the edge serves. Further out is nothing."""
    low, high, fraction = taps(coordinate, extent)
    is_near = -1 <= coordinate <= coordinate.dtype(extent)
    return (low, 1 - fraction if is_near else 0), (high, fraction if is_near else 0)


def _merged(pixels: Any) -> Any:
    """With the weights of a pixel that comes again all at its first place."""

    def weight(k: int) -> wf.Float:
        same = [x if index == pixels[k][0] else 0 for index, x in pixels[k:]]
        return 0 if any(index == pixels[k][0] for index, _ in pixels[:k]) else wf.add_n(same)

    return [(pixels[k][0], weight(k)) for k in range(len(pixels))]


class Region(NamedTuple):
    sampling: Sampling
    image: wf.Int
    is_proper: wf.Bool
    extents: Any  # of the features
    down: Side
    across: Side
    frame: Any  # the centre, the cosine and the sine of a rotated box

    @property
    def share(self) -> wf.Float:
        """Of each sample in its bin."""
        real = self.down.bin.dtype
        return 1 / max(real(self.down.samples) * real(self.across.samples), 1)

    def pixels(self, axis: int, bin: wf.Int) -> Any:
        """The rows or the columns of a bin, each with its weight."""
        side, extent = (self.down, self.across)[axis], self.extents[axis]
        return [tap for k in range(self.sampling.ratio) for tap in _weighted(side.at(bin, k), extent)]

    def fold(self, i: wf.Int, j: wf.Int, step: Step, total: Any, sparing: bool) -> Any:
        """Over the pixels of one bin, with their weights in its sum. If `sparing`, more of those are 0."""
        if self.sampling.is_separable:
            ys, xs = [_merged(x) if sparing else x for x in (self.pixels(0, i), self.pixels(1, j))]
            return _over(ys, xs, step, total)
        height, width = self.extents
        for row in self.down.samples_in(i):
            for column in self.across.samples_in(j):
                y, x = self.down.at(i, row), self.across.at(j, column)
                if self.sampling.turn:
                    centre_x, centre_y, cos, sin = self.frame
                    y, x = y * cos - x * sin + centre_y, y * sin + x * cos + centre_x
                total = _over(_weighted(y, height), _weighted(x, width), step, total)
        return total


def _over(ys: Any, xs: Any, step: Step, total: Any) -> Any:
    for y, down in ys:
        for x, across in xs:
            total = step(total, y, x, down * across)
    return total


def region(row: wf.Array, scale: wf.Float, shape: Any, sampling: Sampling) -> Region:
    """`shape` is that of the features, and `scale` has the type of the coordinates."""
    (images, _, height, width), real, (rows, columns) = shape, scale.dtype, sampling.size
    image, (a, b, c, d) = real(row[0]), [real(row[k]) * scale for k in range(1, 5)]
    angle = real(row[5]) * sampling.turn if sampling.turn else 0
    is_proper = 0 <= image < real(images) and height > 0 and width > 0 and abs(angle) < math.inf
    is_proper = is_proper and all(abs(x) <= FARTHEST for x in (a, b, c, d))
    shift, x, y = real(0.5 * sampling.aligned), real(width) / 2, real(height) / 2
    if sampling.turn:
        frame = a - shift, b - shift, wf.cos(angle), wf.sin(angle)
        right, below, reach = x - frame[0], y - frame[1], x + y + 2
        down = _side(0, d, rows, sampling, below * frame[2] + right * frame[3], reach)
        across = _side(0, c, columns, sampling, right * frame[2] - below * frame[3], reach)
        return Region(
            sampling, whole(image, max(images - 1, 0)), is_proper, (height, width), down, across, frame
        )
    down = _side(b - shift, (d - shift) - (b - shift), rows, sampling, y, y + 1)
    across = _side(a - shift, (c - shift) - (a - shift), columns, sampling, x, x + 1)
    return Region(sampling, whole(image, max(images - 1, 0)), is_proper, (height, width), down, across, None)
