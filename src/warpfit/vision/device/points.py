"""Where the queries of deformable attention look."""

from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.device.rows import position

PATCH_ROWS = 8


class Level(NamedTuple):
    start: wf.Int
    height: wf.Int
    width: wf.Int

    def spot(self, x: wf.Float, y: wf.Float) -> "Spot":
        x, y = x * x.dtype(self.width) - 0.5, y * y.dtype(self.height) - 0.5
        left, top = [wf.floor(min(max(-2, z), 2**30)) for z in (x, y)]
        column, row = wf.int32(left), wf.int32(top)
        rows, columns = [
            [wf.uint32(z + k) < wf.uint32(n) for k in (0, 1)]
            for z, n in ((row, self.height), (column, self.width))
        ]
        inside = [down and across for down in rows for across in columns]
        fractions = [z if z < 1 and z >= 0 else 0 for z in (x - left, y - top)]
        return Spot(self.start + row * self.width + column, self.width, inside, *fractions)


class Spot(NamedTuple):
    """The four cells round a sample, in reading order."""

    first: wf.Int
    width: wf.Int
    inside: Any
    across: wf.Float
    down: wf.Float

    def shares(self, weight: wf.Float) -> Any:
        return [
            y * x
            for y in (weight * (1 - self.down), weight * self.down)
            for x in (1 - self.across, self.across)
        ]


def cells_round(first: wf.Int, width: wf.Int) -> Any:
    return first, first + 1, first + width, first + width + 1


class Points(NamedTuple):
    """Where the queries look. Their arrays are flat, and `counts` has B, Q, heads, levels and points."""

    shapes: wf.Array
    starts: wf.Array
    locations: wf.Array
    weights: wf.Array
    counts: Any
    cells: wf.Int

    def level(self, k: wf.Int) -> Level:
        """One that does not lie within `value` has no cells."""
        start, height, width = [wf.int64(x) for x in (self.starts[k], self.shapes[k, 0], self.shapes[k, 1])]
        fits = (
            all(0 <= x <= self.cells for x in (start, height, width)) and start + height * width <= self.cells
        )
        return Level(*[wf.int32(x if fits else 0) for x in (start, height, width)])

    def first_of(self, image: wf.Int, query: wf.Int, head: wf.Int) -> wf.Int:
        _, queries, heads, levels, points = self.counts
        return ((image * queries + query) * heads + head) * levels * points

    def at(self, place: wf.Int, own: wf.Int, real: wf.DType) -> tuple[Level, Spot]:
        """`own` counts among the points of one query's head."""
        level = self.level(max(own, 0) // max(min(self.counts[4], len(self.weights)), 1))
        return level, level.spot(*real(wf.load(self.locations, 2 * place, lanes=2)))

    def sample(self, place: wf.Int, real: wf.DType) -> tuple[Any, Spot]:
        """Its image, query and head, and its spot."""
        images, queries, heads, levels, points = self.counts
        *owner, own = position((images, queries, heads, min(levels * points, len(self.weights))), place)
        return owner, self.at(place, own, real)[1]

    @property
    def tasks(self) -> Any:
        """Of images, groups of heads, queries, and heads in a group. Two heads share a line of the cache."""
        images, queries, heads, _, _ = self.counts
        together = 2 - heads % 2
        return images, heads // together, queries, together

    def task(self, number: wf.Int) -> Any:
        """An image, a query and a head, in the order that suits the cache."""
        image, group, query, head = position(self.tasks, number)
        return image, self.in_patches(query), group * self.tasks[3] + head

    def in_patches(self, number: wf.Int) -> wf.Int:
        """An order of the queries. An encoder's are its cells, and a patch of them shares the cache."""
        width = max(wf.uint32(self.level(0).width if self.counts[3] else 0), 1)
        line, row = divmod(wf.uint32(number), PATCH_ROWS)
        band, column = divmod(line, width)
        is_whole = (int(band) + 1) * PATCH_ROWS * int(width) <= self.counts[1]
        return (
            min(int((band * PATCH_ROWS + row) * width + column), self.counts[1] - 1) if is_whole else number
        )


def points_of(
    value: wf.Array, shapes: wf.Array, starts: wf.Array, locations: Any, weights: Any, counts: Any
) -> Points:
    if wf.this_chip.is_cpu:  # where looking needs no wait
        for k in range(len(starts)):
            start, height, width = int(starts[k]), int(shapes[k, 0]), int(shapes[k, 1])
            if min(start, height, width) < 0 or (height and width > (value.shape[1] - start) // height):
                raise wf.ArgumentError(
                    f"level {k} has {height} x {width} cells from {start}, but value has {value.shape[1]}; "
                    "mend shapes or starts"
                )
    return Points(shapes, starts, locations, weights, [max(x, 0) for x in counts], value.shape[1])
