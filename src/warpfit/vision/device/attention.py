"""Deformable attention's kernels. A team of threads takes one head of one query, with a vector of channels each.

The backward pass is bound by its atomic sums, four for each sample. A team holds on to the sums of a cell for
as long as its samples stay there. So where each cell has several, the samples are first sorted by cell.
"""

import math
from numbers import Real
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.device.rows import position
from warpfit.vision.device.images import add_channels, clear, convert, real_type
from warpfit.vision.shapes.boxes import bits_of

TEAM, BLOCK = 8, 128
SORTED_ROUNDS = 4  # in each of which a team takes a sample for each of its threads


class Level(NamedTuple):
    start: wf.Int
    height: wf.Int
    width: wf.Int

    def spot(self, x: wf.Float, y: wf.Float) -> "Spot":
        x, y = x * x.dtype(self.width) - 0.5, y * y.dtype(self.height) - 0.5
        left, top = [wf.floor(min(max(-2, z), 2**30)) for z in (x, y)]
        column, row = wf.int32(left), wf.int32(top)
        rows, columns = [[wf.uint32(z + k) < wf.uint32(n) for k in (0, 1)] for z, n in ((row, self.height), (column, self.width))]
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

    @property
    def cells(self) -> Any:
        return self.first, self.first + 1, self.first + self.width, self.first + self.width + 1

    def shares(self, weight: wf.Float) -> Any:
        return [y * x for y in (weight * (1 - self.down), weight * self.down) for x in (1 - self.across, self.across)]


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
        fits = all(0 <= x <= self.cells for x in (start, height, width)) and start + height * width <= self.cells
        return Level(*[wf.int32(x if fits else 0) for x in (start, height, width)])

    def first_of(self, image: wf.Int, query: wf.Int, head: wf.Int) -> wf.Int:
        _, queries, heads, levels, points = self.counts
        return ((image * queries + query) * heads + head) * levels * points

    def sample(self, number: wf.Int, real: wf.DType) -> Any:
        """Here they are numbered head by head. Gives its place in the arrays, its query, its level and its spot."""
        images, queries, heads, levels, points = self.counts
        image, head, query, own = position((images, heads, queries, min(levels * points, len(self.weights))), number)
        place, level = self.first_of(image, query, head) + own, self.level(own // max(min(points, len(self.weights)), 1))
        return place, (image, query, head), level, level.spot(*real(wf.load(self.locations, 2 * place, lanes=2)))


def points_of(value: wf.Array, shapes: wf.Array, starts: wf.Array, locations: Any, weights: Any, counts: Any) -> Points:
    if wf.this_chip.is_cpu:  # where looking needs no wait
        for k in range(len(starts)):
            start, height, width = int(starts[k]), int(shapes[k, 0]), int(shapes[k, 1])
            if min(start, height, width) < 0 or (height and width > (value.shape[1] - start) // height):
                raise wf.ArgumentError(
                    f"level {k} has {height} x {width} cells from {start}, but value has {value.shape[1]} in all; "
                    "mend shapes or starts"
                )
    return Points(shapes, starts, locations, weights, [max(x, 0) for x in counts], value.shape[1])


@wf.program
def attend(
    value: wf.Array, shapes: wf.Array, starts: wf.Array, locations: wf.Array, weights: wf.Array, queries: int,
    groups: int, group: wf.Const[int], in_vectors: wf.Const[bool], out: wf.Array,
) -> None:  # fmt: skip
    """A level has `groups` of `group` points, whose numbers are loaded at once."""
    counts = len(value), queries, value.shape[2], len(starts), groups * group
    lanes = 1 if not in_vectors else 8 if wf.this_chip.is_cpu else 16 // value.dtype.itemsize
    _attend(value, points_of(value, shapes, starts, locations, weights, counts), group, lanes, out)


@wf.kernel(checked=False, fma=True)
def _attend(value: wf.Array, points: Points, group: wf.Const[int], lanes: wf.Const[int], out: wf.Array) -> None:
    """A block's queries are neighbours, and of one head, so they find each other's cells in the cache."""
    (images, queries, heads, levels, each), vectors = points.counts, value.shape[3] // lanes
    real = real_type(value.dtype, points.locations.dtype)
    for image, head, query, vector in wf.grid(images, heads, queries, vectors):
        cells, total, nothing = value[image, :, head], wf.vector(*[real(0)] * lanes), wf.vector(*[value.dtype(0)] * lanes)
        for k in range(levels):
            level = points.level(k)
            for j in range(each // group):
                place = points.first_of(image, query, head) + k * each + j * group
                xys = real(wf.load(points.locations, 2 * place, lanes=2 * group))
                weights = real(wf.load(points.weights, place, lanes=group))
                for n in wf.unroll(range(group)):
                    spot = level.spot(xys[2 * n], xys[2 * n + 1])
                    shares = spot.shares(weights if group == 1 else weights[n])
                    for cell, inside, share in zip(spot.cells, spot.inside, shares, strict=True):
                        total += share * real(wf.load(cells, (cell, vector * lanes), lanes=lanes) if inside else nothing)
        wf.store(out, (image, query, (head * vectors + vector) * lanes), total)


@wf.program
def attend_backward(
    gradient: wf.Array, value: wf.Array, shapes: wf.Array, starts: wf.Array, locations: wf.Array,
    weights: wf.Array, each: int, channels: wf.Const[int], sorts: wf.Const[bool], deterministic: wf.Const[bool],
    of_value: Any, of_locations: wf.Array, of_weights: wf.Array,
) -> None:  # fmt: skip
    """The gradients are dense, and those of the locations and weights flat."""
    (images, cells, heads, _), count, is_cpu = value.shape, len(weights), wf.this_chip.is_cpu
    points = points_of(value, shapes, starts, locations, weights, (images, gradient.shape[1], heads, len(starts), each))
    real = real_type(value.dtype)
    flat = of_value.reshape(-1) if value.dtype == real else wf.scratch(real, of_value.size)
    sums = flat.reshape(images, cells, heads, channels)
    clear(flat)
    order = _by_cell(points, count) if sorts and not (is_cpu or deterministic) else None
    team, threads = (1, 1) if is_cpu else (min(TEAM, wf.warp_size), BLOCK)
    rounds = count // max(images * heads, 1) if is_cpu else 1 if order is None else SORTED_ROUNDS
    kernel = _attend_backward.reproducible if deterministic else _attend_backward
    kernel[wf.ceil_div(count, max(threads * rounds, 1)), threads](
        gradient, value, points, order, rounds, team, channels, sums, of_locations, of_weights
    )
    if value.dtype != real:
        convert(flat, of_value.reshape(-1))


def _by_cell(points: Points, count: wf.Int) -> Any:
    """A counting sort, which is not stable."""
    places = wf.scratch(wf.uint32, points.counts[0] * points.counts[2] * points.cells + 1, zeroed=True)
    order = wf.scratch(wf.uint32, count)
    _take_places(points, places, None)
    _give_out_room[wf.ceil_div(len(places) - 1, BLOCK)](places)
    _take_places(points, places, order)
    return order


@wf.kernel(checked=False)
def _take_places(points: Points, places: wf.Array, order: wf.Array | None) -> None:
    for number in wf.grid(len(points.weights)):
        _, (image, _, head), _, spot = points.sample(number, wf.float32)
        cell = int(spot.first) if any(spot.inside) else number % max(points.cells, 1)  # so that none is crowded
        key = (image * points.counts[2] + head) * points.cells + min(max(cell, 0), points.cells - 1)
        place = wf.atomic_add(places, key, 1)
        if order is not None:
            order[place] = number


@wf.kernel(checked=False, block=BLOCK)
def _give_out_room(places: wf.Array) -> None:
    """Each count becomes the start of so much room. The last is how much has been given."""
    key, start = wf.block_idx.x * BLOCK + wf.thread_idx.x, wf.shared(wf.uint32, 1)
    _, before, total = wf.block_scan(places[key] if key < len(places) - 1 else wf.uint32(0))
    if wf.thread_idx.x == 0:
        start[0] = wf.atomic_add(places, len(places) - 1, total)
    wf.barrier()
    if key < len(places) - 1:
        places[key] = start[0] + before


@wf.kernel(checked=False, fma=True)
def _attend_backward(
    gradient: wf.Array, value: wf.Array, points: Points, order: wf.Array | None, rounds: int, team: wf.Const[int],
    channels: wf.Const[int], sums: wf.Array, of_locations: wf.Array, of_weights: wf.Array,
) -> None:  # fmt: skip
    """Each thread of a team locates one sample. Then they take those in turn, together."""
    real, count = real_type(value.dtype, points.locations.dtype), len(points.weights)
    lanes = 1 if channels % 4 else 4
    parts, (number, member) = wf.ceil_div(channels, team * lanes), divmod(wf.block_idx.x * wf.block_dim.x + wf.thread_idx.x, team)
    corners, totals = [wf.local(real, (4, parts, lanes)) for _ in range(2)]

    def each_vector(held: Held, visit: Any) -> None:
        for part in range(parts):
            channel = (part * team + member) * lanes
            for k, cell in enumerate(Spot(held.first, held.width, (), 0, 0).cells):
                is_used = held.inside >> k & 1 and (channels % (team * lanes) == 0 or channel < channels)
                visit((k, part, 0), is_used, (held.image, cell, held.head), channel)

    def let_go(own: Any, is_used: wf.Bool, cell: Any, channel: wf.Int) -> None:
        if is_used:
            add_channels(sums[cell], channel, sums.dtype(wf.load(totals, own, lanes=lanes)), lanes)

    def take_up(own: Any, is_used: wf.Bool, cell: Any, channel: wf.Int) -> None:
        zeros = wf.vector(*[real(0)] * lanes)
        wf.store(corners, own, real(wf.load(value[cell], channel, lanes=lanes)) if is_used else zeros)
        wf.store(totals, own, zeros)

    held = Held(*[wf.int32(0)] * 5)
    each_vector(held, take_up)
    for k in range(rounds):
        wanted = (number * max(rounds, 0) + k) * team + member
        last = max(count - 1, 0)
        chosen = min(wanted if order is None else int(order[min(wanted, last)]), last)
        place, (image, query, head), level, spot = points.sample(chosen, real)
        weight, inside = real(points.weights[place]), bits_of(spot.inside) if wanted < count else 0
        mine = Held(*[wf.int32(x) for x in (image, head, spot.first, spot.width, inside)])
        dots = wf.vector(*[real(0)] * 4)
        for turn in range(team):
            theirs, row, shares = _from(turn, team, (mine, wf.int32(query), spot.shares(weight)))
            if theirs != held:
                each_vector(held, let_go)
                held = theirs
                each_vector(held, take_up)
            partial_dots = wf.vector(*[real(0)] * 4)
            for part in range(parts):
                channel = (part * team + member) * lanes
                if channels % (team * lanes) == 0 or channel < channels:
                    incoming = real(wf.load(gradient, (held.image, row, held.head * channels + channel), lanes=lanes))
                    partial_dots += wf.vector(*[_dot(incoming, wf.load(corners, (c, part, 0), lanes=lanes)) for c in range(4)])
                    for c in wf.unroll(range(4)):
                        wf.store(totals, (c, part, 0), wf.load(totals, (c, part, 0), lanes=lanes) + shares[c] * incoming)
            for step in wf.unroll(range(int(math.log2(team)))):
                partial_dots += wf.shuffle_xor(partial_dots, 1 << step)
            dots = partial_dots if turn == member else dots
        if wanted < count:
            (a, b, c, d), across, down = dots, spot.across, spot.down
            of_weights[place] = wf.dot(spot.shares(real(1)), (a, b, c, d))
            of_locations[2 * place] = weight * real(level.width) * ((b - a) * (1 - down) + (d - c) * down)
            of_locations[2 * place + 1] = weight * real(level.height) * ((c - a) * (1 - across) + (d - b) * across)
    each_vector(held, let_go)


class Held(NamedTuple):
    """The cells whose values and sums a team has in its registers."""

    image: wf.Int
    head: wf.Int
    first: wf.Int
    width: wf.Int
    inside: wf.Int  # a bit for each


def _from(member: wf.Int, team: int, values: Any) -> Any:
    return values if team == 1 else wf.shuffle(values, member, width=team)


def _dot(one: wf.Vector, other: wf.Vector) -> wf.Float:
    return one * other if isinstance(one, Real) else wf.dot(one, other)
