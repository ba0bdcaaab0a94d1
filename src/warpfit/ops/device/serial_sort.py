"""A stable sort for one thread, which is how a CPU sorts."""

from typing import Any

import warpfit as wf
from warpfit.ops.keys import order_key

DIGITS = 256
MOST_BY_COUNTING = 4
MOST_BY_INSERTION = 384
WIDEST_SPAN = 2048


def order_by_counting(values: wf.Array, descending: wf.Bool, order: wf.Array) -> None:
    """Of 1 to MOST_BY_COUNTING values, for which one mispredicted branch would cost more than all this."""
    n, last = len(values), values.dtype.unsigned.max
    keys = [order_key(values[min(i, n - 1)], descending) for i in range(MOST_BY_COUNTING)]
    keys = [key if i < n else key.dtype(last) for i, key in enumerate(keys)]
    for i, key in enumerate(keys):
        if i < n:
            order[sum(int(x <= key if k < i else x < key) for k, x in enumerate(keys))] = i


def deal_if_close(count: wf.Int, key_of: Any, counter: wf.DType, put: Any) -> wf.Bool:
    """Keys that lie close, as classes do, need one pass and no scratch. Each gets a `put(source, place)`."""
    least = greatest = key_of(0)
    if least.dtype.bits == 8:
        least, greatest = wf.uint8(0), wf.uint8(255)
    for run in range(0, count if least.dtype.bits > 8 else 0, 64):
        for i in range(run, min(run + 64, count)):
            least, greatest = min(least, key_of(i)), max(greatest, key_of(i))
        if wf.uint64(greatest - least) >= WIDEST_SPAN:
            return False
    places = wf.local(counter, WIDEST_SPAN)[: int(greatest - least) + 1]
    for k in range(len(places)):
        places[k] = 0
    for i in range(count):
        places[key_of(i) - least] += 1
    _to_starts(places)
    for i in range(count):
        k = int(key_of(i) - least)
        place = places[k]
        places[k] = place + 1
        put(i, place)
    return True


def _to_starts(counts: wf.Array) -> None:
    total = counts.dtype(0)
    for k in range(len(counts)):
        total, counts[k] = total + counts[k], total


def sort_serially(keys: wf.Array, order: wf.Array, count: wf.Int) -> wf.Int:
    """Sorts the first `count` unsigned `keys[0]`, and `order[0]` with them. Gives the row they end up in."""
    if count <= MOST_BY_INSERTION:
        _sort_by_insertion(keys, order, count)
        return 1
    passes = keys.dtype.itemsize
    starts = wf.local(order.dtype, (passes, DIGITS))
    for step in range(passes):
        for digit in range(DIGITS):
            starts[step, digit] = 0
    for i in range(count):
        for step in wf.unroll(range(passes)):
            starts[step, _digit(keys[0, i], step)] += 1
    side = 0
    for step in range(passes):
        places = starts[step]
        if places[_digit(keys[side, 0], step)] == count:
            continue  # they all have this digit
        _to_starts(places)
        for i in range(count):
            key = keys[side, i]
            place = places[_digit(key, step)]
            places[_digit(key, step)] = place + 1
            keys[1 - side, place], order[1 - side, place] = key, order[side, i]
        side = 1 - side
    return side


def _digit(key: wf.Int, step: wf.Int) -> wf.Int:
    return int(key >> 8 * step) % DIGITS


def _sort_by_insertion(keys: wf.Array, order: wf.Array, count: wf.Int) -> None:
    """Into row 1. Each key is inserted within its own slice of the keys' range, which has few others."""
    least, greatest = keys.dtype(keys.dtype.max), keys.dtype(0)
    for key in keys[0, :count]:
        least, greatest = min(least, key), max(greatest, key)
    bits = min(64 - wf.leading_zeros(int(count)), 9)
    shift = max(64 - wf.leading_zeros(wf.uint64(greatest - least)) - bits, 0) % 64
    starts, filled = wf.local(wf.uint16, 1 << 9), wf.local(wf.uint16, 1 << 9)

    def slice_of(key: wf.Int) -> wf.Int:
        return int(wf.uint64(key - least) >> shift)

    for k in range(1 << bits):
        filled[k] = 0
    for key in keys[0, :count]:
        filled[slice_of(key)] += 1
    total = 0
    for k in range(1 << bits):
        starts[k], filled[k], total = total, total, total + int(filled[k])
    for i in range(count):
        key = keys[0, i]
        start, place = int(starts[slice_of(key)]), int(filled[slice_of(key)])
        filled[slice_of(key)] = place + 1
        while place > start and key < keys[1, place - 1]:
            keys[1, place], order[1, place] = keys[1, place - 1], order[1, place - 1]
            place -= 1
        keys[1, place], order[1, place] = key, order[0, i]
