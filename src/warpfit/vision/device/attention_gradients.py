"""Deformable attention's backward pass. A team of threads shares out the channels of a head.

The gradient of the values is bound by its atomic sums, four for each sample. A team holds on to the sums of
four cells while its samples stay among them. So where each cell has several, they are first sorted by cell.
"""

from numbers import Real
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.device.rows import position
from warpfit.vision.device.images import add_channels, clear, convert, real_type, zeros
from warpfit.vision.device.points import Points, cells_round, points_of
from warpfit.vision.shapes.boxes import bits_of

TEAM, BLOCK = 8, 256
SORTED_ROUNDS = 4  # in each of which a team takes a sample for each of its threads


class Teams(NamedTuple):
    """How the backward pass shares out a head's channels. A member has a vector of each part."""

    size: int
    channels: int
    lanes: int

    @property
    def parts(self) -> int:
        return int(wf.ceil_div(self.channels, self.size * self.lanes))

    def place(self) -> Any:
        """This thread's team, and its place in that."""
        return divmod(wf.block_idx.x * wf.block_dim.x + wf.thread_idx.x, self.size)

    def channel(self, part: wf.Int) -> tuple[wf.Int, wf.Bool]:
        """This thread's first, and whether there is one."""
        first = (part * self.size + self.place()[1]) * self.lanes
        return first, self.channels % (self.size * self.lanes) == 0 or first < self.channels

    def load(
        self, row: wf.Array, part: wf.Int, real: wf.DType, is_wanted: wf.Bool = True, start: wf.Int = 0
    ) -> wf.Vector:
        (first, exists), nothing = self.channel(part), zeros(row.dtype, self.lanes)
        return real(wf.load(row, start + first, lanes=self.lanes) if exists and is_wanted else nothing)

    def of_member(self, member: int, values: Any) -> Any:
        return values if self.size == 1 else wf.shuffle(values, member, width=self.size)


@wf.program
def attend_backward(
    gradient: wf.Array, value: wf.Array, shapes: wf.Array, starts: wf.Array, locations: wf.Array,
    weights: wf.Array, each: int, channels: wf.Const[int], sorts: wf.Const[bool],
    deterministic: wf.Const[bool], of_value: Any, of_locations: wf.Array, of_weights: wf.Array,
) -> None:  # fmt: skip
    """The gradients are dense, and those of the locations and weights flat."""
    (images, cells, heads, _), count, is_cpu = value.shape, len(weights), wf.this_chip.is_cpu
    points = points_of(
        value, shapes, starts, locations, weights, (images, gradient.shape[1], heads, len(starts), each)
    )
    real = real_type(value.dtype)
    flat = of_value.reshape(-1) if value.dtype == real else wf.scratch(real, of_value.size)
    sums = flat.reshape(images, cells, heads, channels)
    clear(flat)
    team, threads = (1, 1) if is_cpu else (min(TEAM, wf.warp_size), min(BLOCK, wf.widest_block()))
    teams = Teams(team, channels, 1 if channels % 4 else 4)
    readers = Teams(max(team // 2, 1), channels, 8) if value.dtype.bits == 16 and channels % 8 == 0 else teams
    blocks = wf.ceil_div(images * gradient.shape[1] * heads, threads // readers.size)
    _slopes[blocks, threads](gradient, value, points, readers, of_locations, of_weights)
    order = _by_cell(points, count) if sorts and not (is_cpu or deterministic) else None
    rounds = count // max(images * heads, 1) if is_cpu else 1 if order is None else SORTED_ROUNDS
    kernel = _spread.reproducible if deterministic else _spread
    kernel[wf.ceil_div(count, max(threads * rounds, 1)), threads](
        gradient, points, order, rounds, teams, sums
    )
    if value.dtype != real:
        convert(flat, of_value.reshape(-1))


def _by_cell(points: Points, count: wf.Int) -> Any:
    """A counting sort, which is not stable.

    Cell k has the counter `[k % BLOCK, k // BLOCK]`, since atomics on one line of the cache take turns.
    """
    columns = wf.ceil_div(points.counts[0] * points.counts[2] * points.cells, BLOCK)
    places, order = wf.scratch(wf.uint32, (BLOCK, columns), zeroed=True), wf.scratch(wf.uint32, count)
    _take_places(points, places, None)
    _give_out_room[columns, BLOCK](places, wf.scratch(wf.uint32, 1, zeroed=True))
    _take_places(points, places, order)
    return order


@wf.kernel(checked=False)
def _take_places(points: Points, places: wf.Array, order: wf.Array | None) -> None:
    for number in wf.grid(len(points.weights)):
        (image, _, head), spot = points.sample(number, wf.float32)
        cell = (
            int(spot.first) if any(spot.inside) else number % max(points.cells, 1)
        )  # so that none is crowded
        key = (image * points.counts[2] + head) * points.cells + min(max(cell, 0), points.cells - 1)
        place = wf.atomic_add(places, (key % BLOCK, key // BLOCK), 1)
        if order is not None:
            order[place] = number


@wf.kernel(checked=False)
def _give_out_room(places: wf.Array, given: wf.Array) -> None:
    """Each count becomes the start of so much room."""
    mine, start = (wf.thread_idx.x, wf.block_idx.x), wf.shared(wf.uint32, 1)
    _, before, total = wf.block_scan(places[mine])
    if wf.thread_idx.x == 0:
        start[0] = wf.atomic_add(given, 0, total)
    wf.barrier()
    places[mine] = start[0] + before


@wf.kernel(checked=False, fma=True)
def _slopes(
    gradient: wf.Array,
    value: wf.Array,
    points: Points,
    teams: wf.Const[Teams],
    of_locations: wf.Array,
    of_weights: wf.Array,
) -> None:
    """Each member of a team locates one sample. Then they all weigh the cells of each."""
    (images, queries, heads, levels, each), (number, member) = points.counts, teams.place()
    real, last = (
        real_type(value.dtype, points.locations.dtype),
        max(min(images * heads * queries, len(points.weights)) - 1, 0),
    )
    image, head, query = position((images, heads, queries), min(number, last))
    query, count = points.in_patches(query), min(levels * each, len(points.weights))

    def weigh(first: wf.Int, width: wf.Int, inside: wf.Int) -> wf.Vector:
        dots = zeros(real, 4)
        for part in range(teams.parts):
            incoming = teams.load(gradient[image, query], part, real, start=head * teams.channels)
            cells = enumerate(cells_round(first, width))
            dots += wf.vector(
                *[
                    _dot(incoming, teams.load(value[image, x, head], part, real, inside >> k & 1))
                    for k, x in cells
                ]
            )
        return dots

    for start in range(0, count, teams.size):
        own = min(start + member, count - 1)
        place = points.first_of(image, query, head) + own
        level, spot = points.at(place, own, real)
        mine = spot.first, spot.width, bits_of(spot.inside)
        ((a, b, c, d),) = _sum_and_deal(
            [weigh(*teams.of_member(k, mine)) for k in range(teams.size)], teams.size
        )
        if number <= last and start + member < count:
            weight, across, down = real(points.weights[place]), spot.across, spot.down
            of_weights[place] = wf.dot(spot.shares(real(1)), (a, b, c, d))
            x = weight * real(level.width) * ((b - a) * (1 - down) + (d - c) * down)
            y = weight * real(level.height) * ((c - a) * (1 - across) + (d - b) * across)
            wf.store(of_locations, 2 * place, wf.vector(x, y))


def _sum_and_deal(items: Any, team: int) -> Any:
    """Adds up each item over a team of lanes, and gives each lane its own run of the sums."""
    if team == 1:
        return items
    is_upper, half = wf.lane_idx & team // 2, len(items) // 2
    pairs = zip(items[:half], items[half:], strict=True)
    return _sum_and_deal(
        [(y if is_upper else x) + wf.shuffle_xor(x if is_upper else y, team // 2) for x, y in pairs],
        team // 2,
    )


def _dot(one: wf.Vector, other: wf.Vector) -> wf.Float:
    return one * other if isinstance(one, Real) else wf.dot(one, other)


class Held(NamedTuple):
    """The cells whose sums a team has in its registers."""

    image: wf.Int
    head: wf.Int
    first: wf.Int
    width: wf.Int
    inside: wf.Int  # a bit for each


@wf.kernel(checked=False, fma=True)
def _spread(
    gradient: wf.Array,
    points: Points,
    order: wf.Array | None,
    rounds: int,
    teams: wf.Const[Teams],
    sums: wf.Array,
) -> None:
    """On a CPU, a thread has all the samples of one image's head."""
    real, last, lanes = (
        real_type(sums.dtype, points.locations.dtype),
        max(len(points.weights) - 1, 0),
        teams.lanes,
    )
    (number, member), totals = teams.place(), wf.local(real, (4, teams.parts, lanes))

    def let_go(held: Held) -> None:
        for part in range(teams.parts):
            channel, exists = teams.channel(part)
            for k, cell in enumerate(cells_round(held.first, held.width)):
                if exists and held.inside >> k & 1:
                    total = sums.dtype(wf.load(totals, (k, part, 0), lanes=lanes))
                    add_channels(sums[held.image, cell, held.head], channel, total, lanes)
                totals[k, part] = 0

    def incoming(row: Any, part: wf.Int) -> wf.Vector:
        image, head, query = row
        return teams.load(gradient[image, query], part, real, start=head * teams.channels)

    held = Held(*[wf.int32(0)] * 5)
    let_go(held)
    for k in range(rounds):
        wanted = (number * max(rounds, 0) + k) * teams.size + member
        if wf.this_chip.is_cpu:
            images, queries, heads, levels, each = points.counts
            image, head, query, own = position((images, heads, queries, levels * each), wanted)
            place = points.first_of(image, query, head) + own
        else:
            place = min(wanted if order is None else int(order[min(wanted, last)]), last)
        (image, query, head), spot = points.sample(place, real)
        mine = Held(
            *[
                wf.int32(x)
                for x in (image, head, spot.first, spot.width, bits_of(spot.inside) if wanted <= last else 0)
            ]
        )
        shares = spot.shares(real(points.weights[place]))
        rows = [teams.of_member(turn, (mine.image, mine.head, wf.int32(query))) for turn in range(teams.size)]
        ahead = [incoming(row, 0) for row in rows]  # all on their way at once
        for turn in wf.unroll(range(teams.size)):
            theirs = Held(*rows[turn][:2], *teams.of_member(turn, mine[2:]))
            if theirs != held:
                let_go(held)
                held = theirs
            their_shares = teams.of_member(turn, shares)
            for part in range(teams.parts):
                vector = incoming(rows[turn], part) if part else ahead[turn]
                for cell, share in enumerate(their_shares):
                    wf.store(
                        totals,
                        (cell, part, 0),
                        wf.load(totals, (cell, part, 0), lanes=lanes) + share * vector,
                    )
    let_go(held)
