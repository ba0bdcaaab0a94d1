"""Stable sorts of rows: bitonic where a row fits a block, and by radix otherwise."""

from functools import partial
from typing import Any

import warpfit as wf
from warpfit.ops.bitonic import sort_items
from warpfit.ops.block import widest_block
from warpfit.ops.device.onesweep import Pairs, radix_sort
from warpfit.ops.device.rows import apart_from, each_row, position, row, row_count, workers_for
from warpfit.ops.device.serial_sort import (
    MOST_BY_COUNTING,
    MOST_BY_INSERTION,
    deal_if_close,
    order_by_counting,
    sort_serially,
)
from warpfit.ops.keys import index_of, order_key, ranked
from warpfit.ops.tiles import Tile
from warpfit.ops.warp import log2

SHORT = Tile(256, 8)


@wf.program
def sort_rows(
    keys: wf.Array,
    values: wf.Array | None,
    sorted_keys: wf.Array | None,
    sorted_values: wf.Array | None,
    descending: bool,
    counter: wf.Const[Any],
    tile: wf.Const[Tile | None],
) -> None:
    """With no `values`, it sorts indices. With no `tile`, a row must fit SHORT.

    `counter` holds a row's length with two bits to spare.
    """
    wanted = Pairs(sorted_keys, sorted_values)
    given = Pairs(apart_from(wanted, keys), apart_from(wanted, values))
    if wf.this_chip.is_cpu or (tile is None and not has_room_for_short_rows()):
        shape = (workers_for(keys), 2, keys.shape[-1])
        room = Pairs(wf.scratch(keys.dtype.unsigned, shape), wf.scratch(counter, shape))
        sort_rows_serially(given, wanted, descending, room)
    elif tile is None:
        sort_in_blocks(given, wanted, descending)
    else:
        radix_sort(given, wanted, descending, 8 * keys.dtype.itemsize, counter, tile)


def has_room_for_short_rows() -> bool:
    return SHORT.threads <= widest_block() and 16 * SHORT.size <= wf.this_chip.shared_per_block


def sort_in_blocks(given: Pairs, wanted: Pairs, descending: wf.Bool) -> None:
    """The outputs may be shorter than the rows."""
    padded_bits = 64 - wf.leading_zeros(max(given.keys.shape[-1], SHORT.items) - 1)
    row_bits = min(padded_bits, log2(SHORT.size))
    blocks = wf.ceil_div(row_count(given.keys) << row_bits, SHORT.size)
    sort_short_rows[blocks, SHORT.threads](given, wanted, descending, row_bits)


@wf.kernel(checked=False)
def sort_short_rows(given: Pairs, wanted: Pairs, descending: bool, row_bits: int) -> None:
    """Each row is padded to 2^row_bits."""
    t, unsigned, width = wf.thread_idx.x, given.keys.dtype.unsigned, (1 << row_bits) // SHORT.items
    first_row, rows = wf.block_idx.x * (SHORT.size >> row_bits), row_count(given.keys)
    mine = first_row + (t * SHORT.items >> row_bits)

    def rank_at(place: wf.Int) -> Any:
        exists = mine < rows and place < given.keys.shape[-1]
        return ranked(
            order_key(row(given.keys, mine)[place], descending) if exists else unsigned(unsigned.max), place
        )

    ranks = sort_items([rank_at((t & width - 1) + k * width) for k in range(SHORT.items)], width)
    sources = wf.shared(wf.uint16, SHORT.size)  # by way of this, neighbours write neighbouring elements
    wf.store(sources, t * SHORT.items, wf.vector(*[wf.uint16(index_of(rank)) for rank in ranks]))
    wf.barrier()
    for slot in range(t, SHORT.size, SHORT.threads):
        number, place = first_row + (slot >> row_bits), slot & (1 << row_bits) - 1
        if number < rows and place < (wanted.values if wanted.keys is None else wanted.keys).shape[-1]:
            move(given, wanted, position(given.keys.shape[:-1], number), sources[slot], place)


@wf.kernel(checked=False)
def sort_rows_serially(given: Pairs, wanted: Pairs, descending: bool, room: Pairs) -> None:
    def sort_row(worker: wf.Int, at: Any) -> None:
        values, keys, order = given.keys[at], room.keys[worker], room.values[worker]
        put, side = partial(move, given, wanted, at), 0

        def key_of(i: wf.Int) -> wf.Int:
            return order_key(values[i], descending)

        if 0 < len(values) <= MOST_BY_COUNTING:
            order_by_counting(values, descending, order[0])
        elif len(values) > MOST_BY_INSERTION and deal_if_close(len(values), key_of, order.dtype, put):
            return
        else:
            for i in range(len(values)):
                keys[0, i], order[0, i] = key_of(i), i
            side = sort_serially(keys, order, len(values))
        for i in range(len(values)):
            put(order[side, i], i)

    each_row(given.keys, sort_row)


def move(given: Pairs, wanted: Pairs, at: Any, source: wf.Int, place: wf.Int) -> None:
    """Within the row that has those subscripts."""
    if wanted.keys is not None:
        wanted.keys[at][place] = given.keys[at][source]
    if wanted.values is not None:
        wanted.values[at][place] = source if given.values is None else given.values[at][source]
