"""Onesweep: a radix sort that reads and writes each element once for each digit of its key."""

import operator
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.block import block_of, block_scan, warp_count, widest_block
from warpfit.ops.device.chunks import my_chunk
from warpfit.ops.device.lookback import row_and_tile, scan_in_place, take_ticket
from warpfit.ops.device.rows import row, row_count
from warpfit.ops.keys import last_value, order_key
from warpfit.ops.tiles import Tile
from warpfit.ops.warp import lanes_below

WINDOW = 2  # earlier tiles that a thread asks about at once, since the answers take long to come
COUNTING = Tile(512, 8)
COUNTING_BLOCKS = 512


class Pairs(NamedTuple):
    keys: Any
    values: Any  # to read, None stands for the indices; to write, for nothing


def digit_bits() -> int:
    """A block has a thread for each digit."""
    return 8 if widest_block() >= 256 and wf.warp_size >= 16 else 4


def digits() -> int:
    return 1 << digit_bits()


def radix_sort(
    given: Pairs,
    wanted: Pairs,
    descending: wf.Bool,
    bits: int,
    counter: wf.DType,
    tile: Tile,
    length: wf.Array | None = None,
) -> None:
    """In a program: sorts by the lowest `bits` of each order key. `counter` has two bits to spare.

    With a `length`, there is one row, and only its first `length[0]` elements are sorted.
    """
    shape, rows, passes = given.keys.shape, row_count(given.keys), bits // digit_bits()
    value_type = None if wanted.values is None else counter if given.values is None else given.values.dtype
    fitted = _fitted(tile, given.keys.dtype.itemsize, 0 if value_type is None else value_type.itemsize)
    tiles = wf.ceil_div(shape[-1], fitted.size)

    def room(dtype: wf.DType | None, existing: wf.Array | None = None) -> Any:
        if dtype is None or (existing is not None and existing.dtype == dtype):
            return existing
        return wf.scratch(dtype, shape)

    # The passes write to these by turns, such that the last but one writes to the first.
    spare = (
        Pairs(room(given.keys.dtype), room(value_type)),
        Pairs(room(given.keys.dtype, wanted.keys), room(value_type, wanted.values)),
    )
    later = (*[spare[(passes - step) % 2] for step in range(passes - 1)], wanted)
    # The first pass is given values that it will not read, so that it is the same kernel as the next.
    of_indices = given.values is None and value_type is not None
    stages = (Pairs(given.keys, spare[(passes - 1) % 2].values) if of_indices else given, *later)

    def launch(step: int, chain: Any) -> None:
        sweep[rows * tiles, fitted.threads](
            stages[step], stages[step + 1], descending, step, chain, length, counter, fitted.items, of_indices
        )

    if wf.this_chip.blocks_keep_running:
        histogram = wf.scratch(counter, (rows, passes, digits()), zeroed=True)
        board = wf.scratch(counter, (rows, tiles, digits()), zeroed=True)
        chain = LookBack(tiles, wf.scratch(wf.uint32, passes, zeroed=True), histogram, board)
        parts = min(wf.ceil_div(shape[-1], COUNTING.size), wf.ceil_div(COUNTING_BLOCKS, max(rows, 1)))
        count_digits[rows * parts, block_of(COUNTING.threads)](
            given.keys, descending, histogram, parts, length
        )
        for step in wf.unroll(range(passes)):
            launch(step, chain)
    else:
        counts = wf.scratch(counter, (rows, digits(), tiles + 1), zeroed=True)
        for step in wf.unroll(range(passes)):
            launch(step, Recorder(tiles, counts))
            scan_in_place(counts, operator.add, counter(0))
            launch(step, Recorded(tiles, counts))


def _fitted(tile: Tile, key_bytes: int, value_bytes: int) -> Tile:
    """With registers and shared memory for at least two blocks on an SM."""
    chip = wf.this_chip
    threads = block_of(max(min(tile.threads, widest_block() // 2), digits()))
    items = tile.fitted(max(key_bytes, value_bytes)).items
    counters = (threads // wf.warp_size * 2 + 16) * digits()
    room = min(chip.shared_per_block_optin, chip.shared_per_sm // 2) - counters
    return Tile(threads, min(items, room // (threads * (key_bytes + value_bytes))))


def _in_use(keys: wf.Array, length: wf.Array | None) -> wf.Int:
    return keys.shape[-1] if length is None else min(int(length[0]), keys.shape[-1])


def digit_of(value: wf.Number, descending: wf.Bool, step: wf.Int) -> wf.Int:
    key = order_key(value, descending)
    word = key if key.dtype.bits > 32 else wf.uint32(key)
    return int(word >> wf.uint32(step * digit_bits()) % word.dtype.bits & digits() - 1)


@wf.kernel(checked=False)
def count_digits(
    keys: wf.Array, descending: bool, histogram: wf.Array, parts: int, length: wf.Array | None
) -> None:
    number, part = divmod(wf.block_idx.x, max(parts, 1))
    passes, n = histogram.shape[1], _in_use(keys, length)
    counts = wf.shared(wf.uint32, passes * digits())
    for i in range(wf.thread_idx.x, len(counts), wf.block_dim.x):
        counts[i] = 0
    wf.barrier()
    for tile in range(part, wf.ceil_div(n, wf.block_dim.x * COUNTING.items), max(parts, 1)):
        chunk = my_chunk(n, tile, COUNTING.items, keys.dtype.itemsize)
        values = chunk.read(row(keys, number))
        for run in range(chunk.runs):
            for k in range(chunk.width):
                if chunk.place(run, k) < n:
                    for step in wf.unroll(range(passes)):
                        wf.atomic_add(counts, step * digits() + digit_of(values[run, k], descending, step), 1)
    wf.barrier()
    for i in range(wf.thread_idx.x, len(counts), wf.block_dim.x):
        if counts[i]:
            wf.atomic_add(histogram, (number, i // digits(), i % digits()), counts[i])


@wf.kernel(checked=False)
def sweep(
    given: Pairs,
    wanted: Pairs,
    descending: bool,
    step: int,
    chain: Any,
    length: wf.Array | None,
    counter: wf.Const[Any],
    items: wf.Const[int],
    of_indices: wf.Const[bool],
) -> None:
    """Sorts a tile by one digit in shared memory, and writes each digit's run to its place in the row."""
    t, size, n = wf.thread_idx.x, wf.block_dim.x * items, _in_use(given.keys, length)
    if length is not None and wf.this_chip.blocks_keep_running and wf.block_idx.x * size >= n:
        return
    places = wf.shared(wf.uint16, (warp_count(), digits()))  # of each warp's elements with each digit
    for digit in range(wf.lane_idx, digits(), wf.warp_size):
        places[wf.warp_idx, digit] = 0
    number, tile = chain.take_tile(step)
    start, first = tile * size, wf.warp_idx * wf.warp_size * items + wf.lane_idx
    count = min(n - start if length is None else max(n - start, 0), size)

    def read(array: wf.Array, count: wf.Int, beyond: wf.Number) -> Any:
        mine, source = wf.local(array.dtype, items), row(array, number)
        if count == size:
            for k in range(items):
                mine[k] = source[start + first + k * wf.warp_size]
        else:
            for k in range(items):
                i = first + k * wf.warp_size
                mine[k] = source[start + i] if i < count else beyond
        return mine

    keys = read(given.keys, count, last_value(given.keys.dtype, descending))
    ranks = rank_in_warp(keys, descending, step, places[wf.warp_idx])
    wf.barrier()

    # Thread d looks after digit d.
    total = sum(wf.uint32(places[warp, t]) for warp in range(warp_count())) if t < digits() else 0
    if not chain.announce(number, tile, step, total - (size - count if t == digits() - 1 else 0)):
        return
    place = in_tile = block_scan(total).exclusive
    if t < digits():
        for warp in range(warp_count()):
            place, places[warp, t] = place + places[warp, t], place
    wf.barrier()

    staged_keys = wf.shared(keys.dtype, size)
    for k in range(items):
        ranks[k] = ranks[k] // digits() + places[wf.warp_idx, ranks[k] % digits()]
        staged_keys[ranks[k]] = keys[k]
    if wanted.values is not None:  # they arrive during the look-back
        are_new = of_indices and step == 0
        values = read(given.values, 0 if are_new else count, 0)
    shifts = wf.shared(counter, digits())
    in_row = chain.digit_start(number, tile, step, total)
    if t < digits():
        shifts[t] = in_row - in_tile
    if wanted.values is not None:
        staged_values = wf.shared(values.dtype, size)
        for k in range(items):
            staged_values[ranks[k]] = values.dtype(start + first + k * wf.warp_size) if are_new else values[k]
    wf.barrier()

    def write(slot: wf.Int) -> None:
        key = staged_keys[slot]
        i = shifts[digit_of(key, descending, step)] + slot
        if wanted.keys is not None:
            row(wanted.keys, number)[i] = key
        if wanted.values is not None:
            row(wanted.values, number)[i] = staged_values[slot]

    if count == size:
        for k in wf.unroll(range(items)):
            write(t + k * wf.block_dim.x)
    else:
        for slot in range(t, count, wf.block_dim.x):
            write(slot)


def rank_in_warp(keys: wf.Array, descending: wf.Bool, step: wf.Int, counts: wf.Array) -> Any:
    """For each key, its digit, below the number of the warp's earlier keys with that digit."""
    ranks = wf.local(wf.uint32, len(keys))
    wf.warp_barrier()
    for k in range(len(keys)):
        digit = digit_of(keys[k], descending, step)
        peers = wf.warp_match(digit, digit_bits())
        rank = wf.uint32(counts[digit]) + wf.popcount(peers & lanes_below())
        wf.warp_barrier()
        if peers >> wf.lane_idx == 1:  # the last of them
            counts[digit] = rank + 1
        wf.warp_barrier()
        ranks[k] = rank * digits() + digit
    return ranks


class LookBack(NamedTuple):
    """A word of the board holds a count for one tile and digit, under two bits of state.

    The state goes up by one when the tile's own count is there, and again when that has become the end of
    the digit's run in the row. So the next pass starts from where this one ends, with nothing to clear.
    """

    tiles: wf.Int
    tickets: wf.Array
    histogram: wf.Array
    board: wf.Array

    def take_tile(self, step: wf.Int) -> tuple[wf.Int, wf.Int]:
        return row_and_tile(take_ticket(self.tickets, step), self.tiles)

    def announce(self, number: wf.Int, tile: wf.Int, step: wf.Int, count: wf.Int) -> bool:
        if tile > 0 and wf.thread_idx.x < digits():
            self.post(number, tile, 2 * step + 1, count)
        return True

    def post(self, number: wf.Int, tile: wf.Int, state: wf.Int, count: wf.Int) -> None:
        word = self.board.dtype(state) << self.board.dtype.bits - 2 | self.board.dtype(count)
        wf.store(self.board, (number, tile, wf.thread_idx.x), word, order="volatile")

    def digit_start(self, number: wf.Int, tile: wf.Int, step: wf.Int, count: wf.Int) -> wf.Int:
        digit, counter = wf.thread_idx.x, self.board.dtype
        count_bits, start = counter.bits - 2, counter(0)
        if tile == 0:
            start = block_scan(self.histogram[number, step, digit] if digit < digits() else 0).exclusive
        if digit < digits():
            unread = wf.int32(tile)
            while unread > 0:
                earlier = [(number, max(unread - 1 - k, 0), digit) for k in range(WINDOW)]
                going = True
                for word in [wf.load(self.board, place, order="volatile") for place in earlier]:
                    state = (word >> count_bits) - 2 * step & 3
                    if going and state:
                        start += word % (1 << count_bits)
                        unread = 0 if state == 2 else unread - 1
                    going &= state == 1
            self.post(number, tile, 2 * step + 2, start + count)
        return start


class Recorder(NamedTuple):
    """Where blocks may not wait, a first launch only counts. Then the counts are scanned."""

    tiles: wf.Int
    counts: wf.Array  # (row, digit, tile), with one more tile for each digit's total

    def take_tile(self, step: wf.Int) -> tuple[wf.Int, wf.Int]:
        return row_and_tile(wf.block_idx.x, self.tiles)

    def announce(self, number: wf.Int, tile: wf.Int, step: wf.Int, count: wf.Int) -> bool:
        if wf.thread_idx.x < digits():
            self.counts[number, wf.thread_idx.x, tile] = count
        return False


class Recorded(Recorder):
    def announce(self, number: wf.Int, tile: wf.Int, step: wf.Int, count: wf.Int) -> bool:
        return True

    def digit_start(self, number: wf.Int, tile: wf.Int, step: wf.Int, count: wf.Int) -> wf.Int:
        mine = self.counts[number, min(wf.thread_idx.x, digits() - 1)]
        return block_scan(mine[self.tiles]).exclusive + mine[tile]
