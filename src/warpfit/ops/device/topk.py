"""The first k of each row in sorted order, reading the row once.

Cut a row into groups and give each group its best key. The k best elements lie in the k best groups, ties
going to the earlier in both. So build a pyramid of such keys until its top fits one block, and come down it
with a radix select on each level. The time does not depend on the data.
"""

from typing import Any

import warpfit as wf
from warpfit.ops.bitonic import block_sort, covering
from warpfit.ops.block import block_scan, widest_block
from warpfit.ops.cut import block_cut
from warpfit.ops.device.onesweep import Pairs
from warpfit.ops.device.rows import apart_from, copy, each_row, position, row, row_count, workers_for
from warpfit.ops.device.serial_sort import MOST_BY_COUNTING, order_by_counting, sort_serially
from warpfit.ops.device.sort import has_room_for_short_rows, move, sort_in_blocks, sort_rows
from warpfit.ops.keys import index_of, order_key, ranked
from warpfit.ops.tiles import Tile

GROUP_BITS = 4
GROUP = 1 << GROUP_BITS
CPU_BATCH = 3  # times k candidates gather between two sorts
MOST_INSERTED = 32  # for a greater k, they gather


@wf.program
def top_of_rows(
    x: wf.Array,
    values: wf.Array,
    indices: wf.Array,
    largest: bool,
    counter: wf.Const[Any],
    threads: wf.Const[int | None],
    tile: wf.Const[Tile | None],
) -> None:
    """k is the outputs' length, and at least 1. If `threads` is given, it is a power of two from k up."""
    wanted = Pairs(values, indices)
    given = Pairs(apart_from(wanted, x), None)
    if wf.this_chip.is_cpu:
        k = values.shape[-1]
        shape = (workers_for(x), 2, min(k + CPU_BATCH * k, x.shape[-1]) + GROUP)
        room = Pairs(wf.scratch(x.dtype.unsigned, shape), wf.scratch(counter, shape))
        top_serially(given, wanted, largest, room)
    elif tile is None and has_room_for_short_rows():
        sort_in_blocks(given, wanted, largest)
    elif threads is not None and threads <= widest_block() // wf.ceil_div(x.dtype.itemsize, 4):
        top_by_pyramid(given, wanted, largest, threads, counter)
    else:
        everything = Pairs(wf.scratch(x.dtype, x.shape), wf.scratch(counter, x.shape))
        sort_rows(given.keys, None, *everything, largest, counter, tile)
        copy(everything.keys, values)
        copy(everything.values, indices)


def top_by_pyramid(given: Pairs, wanted: Pairs, largest: wf.Bool, threads: int, counter: wf.DType) -> None:
    x, height = given.keys, 0
    n = x.shape[-1]
    pyramid = wf.scratch(
        x.dtype.unsigned, (row_count(x), 2 * level_start(n, 1) if n > GROUP * threads else 0)
    )
    while level_length(n, height) > GROUP * threads:
        height += 1
        if height == 1:
            best_of_groups(x, level(pyramid, n, 1), largest)
        else:
            best_of_groups(level(pyramid, n, height - 1), level(pyramid, n, height), False)
    descend[row_count(x), threads](given, wanted, largest, pyramid, height, counter)


def level_length(n: wf.Int, height: wf.Int) -> wf.Int:
    return (max(n - 1, 0) >> (GROUP_BITS * height & 63)) + 1


def level_start(n: wf.Int, height: wf.Int) -> wf.Int:
    """As in a heap, each level starts at about its own length. The rounding keeps loads aligned."""
    return wf.ceil_div(level_length(n, height), GROUP) * GROUP


def level(pyramid: wf.Array, n: wf.Int, height: wf.Int) -> Any:
    return pyramid[:, level_start(n, height) :][:, : level_length(n, height)]


def read_group(values: wf.Array, group: wf.Int, largest: wf.Bool, keys: wf.Array) -> None:
    """Past the row's end, the keys are the worst."""
    first, lanes = group * GROUP, 16 // values.dtype.itemsize
    if first + GROUP <= len(values):
        for k in wf.unroll(range(0, GROUP, lanes)):
            for lane, value in enumerate(wf.load(values, first + k, lanes=lanes)):
                keys[k + lane] = order_key(value, largest)
    else:
        for k in range(GROUP):
            keys[k] = order_key(values[first + k], largest) if first + k < len(values) else keys.dtype.max


@wf.kernel(checked=False)
def best_of_groups(x: wf.Array, best: wf.Array, largest: bool) -> None:
    for number, group in wf.grid(*best.shape):
        keys = wf.local(best.dtype, GROUP)
        read_group(row(x, number), group, largest, keys)
        best[number, group] = min(keys)


@wf.kernel(checked=False)
def descend(
    given: Pairs, wanted: Pairs, largest: bool, pyramid: wf.Array, height: int, counter: wf.Const[Any]
) -> None:
    t, number, k = wf.thread_idx.x, wf.block_idx.x, wanted.keys.shape[-1]
    values, keys = row(given.keys, number), wf.local(pyramid.dtype, GROUP)
    chosen = wf.shared(counter, wf.block_dim.x)

    def for_my_keys(visit: Any) -> None:
        if has_group:
            for i in range(GROUP):
                visit(keys[i])

    group, has_group, count = counter(t), t * GROUP < level_length(len(values), height), 0
    for here in range(height, -1, -1):
        if has_group and here:
            read_group(level(pyramid, len(values), here)[number], int(group), False, keys)
        elif has_group:
            read_group(values, int(group), largest, keys)
        bound, ties, count = block_cut(for_my_keys, keys.dtype, k, min(2 * k, wf.block_dim.x))

        # The chosen stay in their order, so the first ties are those of lowest index.
        better, tied = wf.uint32(0), wf.uint32(0)
        if has_group:
            for i in range(GROUP):
                better |= wf.uint32(keys[i] < bound) << i
                tied |= wf.uint32(keys[i] == bound) << i
        earlier_ties, slot = divmod(
            block_scan(wf.popcount(tied) << 16 | wf.popcount(better)).exclusive, 1 << 16
        )
        for _ in range(min(ties - earlier_ties, wf.popcount(tied))):
            better, tied = better | tied & -tied, tied & tied - 1
        slot += min(earlier_ties, ties)
        while better:
            chosen[slot] = group * GROUP + wf.trailing_zeros(better)
            slot, better = slot + 1, better & better - 1
        wf.barrier()
        group, has_group = chosen[t] if t < count else 0, t < count

    key = order_key(values[group], largest) if has_group and group < len(values) else keys.dtype.max
    slot = index_of(block_sort(ranked(key, t), covering(count)))
    if t < k:
        move(given, wanted, position(given.keys.shape[:-1], number), chosen[slot], t)


@wf.kernel(checked=False)
def top_serially(given: Pairs, wanted: Pairs, largest: bool, room: Pairs) -> None:
    k = wanted.keys.shape[-1]

    def top_of_row(worker: wf.Int, at: Any) -> None:
        values, keys, order = given.keys[at], room.keys[worker], room.values[worker]
        if len(values) <= MOST_BY_COUNTING:
            order_by_counting(values, largest, order[0])
        elif k <= MOST_INSERTED:
            insert_the_best(values, largest, k, keys[0], order[0])
        else:
            gather_the_best(values, largest, k, keys, order)
        for i in range(k):
            move(given, wanted, at, order[0, i], i)

    each_row(given.keys, top_of_row)


def insert_the_best(values: wf.Array, largest: wf.Bool, k: wf.Int, keys: wf.Array, order: wf.Array) -> None:
    """Into a sorted list. Those of a group that beat its last are found together, which spares branches."""

    def insert(key: wf.Int, i: wf.Int, place: wf.Int) -> None:
        while place > 0 and key < keys[place - 1]:
            keys[place], order[place], place = keys[place - 1], order[place - 1], place - 1
        keys[place], order[place] = key, i

    for i in range(k):
        insert(order_key(values[i], largest), i, i)
    for first in range(k, len(values), 32):
        better = wf.uint32(0)
        for i in range(min(32, len(values) - first)):
            better |= wf.uint32(order_key(values[first + i], largest) < keys[k - 1]) << wf.uint32(i)
        while better:
            i, better = first + wf.trailing_zeros(better), better & better - 1
            insert(order_key(values[i], largest), i, k)  # there is room for one more


def gather_the_best(values: wf.Array, largest: wf.Bool, k: wf.Int, keys: wf.Array, order: wf.Array) -> None:
    """Gathers what beats the k-th best so far, and sorts whenever the room is full."""
    group_keys, groups = wf.local(keys.dtype, GROUP), wf.ceil_div(len(values), GROUP)
    count, bounded, bound = 0, False, keys.dtype(0)
    for group in range(groups):
        read_group(values, group, largest, group_keys)
        if not bounded or min(group_keys) < bound:
            for i in range(min(GROUP, len(values) - group * GROUP)):
                keys[0, count], order[0, count] = group_keys[i], group * GROUP + i
                count += not bounded or group_keys[i] < bound
        if count + GROUP > keys.shape[1] or group == groups - 1:
            side = sort_serially(keys, order, count)
            for i in range(k):
                keys[0, i], order[0, i] = keys[side, i], order[side, i]
            count, bounded, bound = k, True, keys[0, k - 1]
