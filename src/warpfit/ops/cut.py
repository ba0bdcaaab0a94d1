"""Radix select within a block."""

from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.block import block_scan
from warpfit.ops.warp import log2

Visitor = Callable[[Any], None]


class Cut(NamedTuple):
    """The `count` least keys are those below `bound`, and `ties` of those equal to it."""

    bound: wf.Int
    ties: wf.Int
    count: wf.Int


def block_cut(for_my_keys: Callable[[Visitor], None], dtype: wf.DType, fewest: wf.Int, most: wf.Int) -> Cut:
    """Cuts off from `fewest` to `most` of the block's unsigned keys, or all if there are no more.

    `for_my_keys(visit)` calls `visit` on each of this thread's. A wider choice takes fewer rounds.
    """
    t, word = wf.thread_idx.x, wf.uint64 if dtype.bits > 32 else wf.uint32
    histogram, found = wf.shared(wf.int32, wf.block_dim.x), wf.shared(wf.int32, 2)
    bound, shift, bits, taken = word(0), wf.uint32(dtype.bits), wf.uint32(0), wf.int32(0)

    def count(key: wf.Int) -> None:
        digit = key - bound >> shift % word.bits
        if digit < 1 << bits % 16:
            wf.atomic_add(histogram, digit, 1)

    while taken < fewest and shift > 0:
        bits = min(log2(wf.block_dim.x), shift)
        shift -= bits
        histogram[t] = 0
        wf.barrier()
        for_my_keys(count)
        wf.barrier()
        through, below, total = block_scan(histogram[t])
        if taken + total <= most:
            return Cut(word(dtype.max), total, total)
        if below <= most - taken < through:
            found[0], found[1] = t, below
        wf.barrier()
        bound += word(found[0]) << shift
        taken += found[1]
    ties = wf.int32(0 if taken >= fewest else most - taken)
    return Cut(bound, ties, taken + ties)
