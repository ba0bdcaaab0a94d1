"""Sorting within a block: runs that rise and fall by turns merge into runs of twice the length."""

from typing import Any

import warpfit as wf
from warpfit.ops.block import warp_count
from warpfit.ops.records import arrays_for, get, put
from warpfit.ops.warp import log2


def block_sort(value: Any, width: int | None = None) -> Any:
    """Thread t gets the t-th least value. Tuples compare in order, so `(key, t)` sorts stably.

    With `width`, each group of that many threads is sorted apart. It and the block are powers of two.
    """
    return sort_items((value,), width)[0]


def sort_items(values: Any, width: int | None = None) -> Any:
    """`block_sort` with a power of two of values for each thread, which gets consecutive ones back."""
    threads, t = warp_count() * wf.warp_size, wf.warp_idx * wf.warp_size + wf.lane_idx
    assert threads & threads - 1 == 0, f"block_sort needs a power of two of threads, not {threads}"
    group = threads if width is None else width
    others = [arrays_for(value, wf.shared, threads) for value in values]

    values = _sorted(values, bool(t & 1 & group - 1))
    for level in range(1, 64 - wf.leading_zeros(group)):
        falling = bool(t & 1 << level & group - 1)
        # A bit is set here if this thread keeps the greater of the pair that differ in that bit.
        sides = ~t if falling else t
        for bit in range(level - 1, log2(wf.warp_size) - 1, -1):
            for k, value in enumerate(values):
                put(others[k], t, value)
            wf.barrier()
            values = [_keep(x, get(others[k], t ^ 1 << bit), sides >> bit & 1) for k, x in enumerate(values)]
            wf.barrier()
        for near in wf.unroll(reversed(range(log2(wf.warp_size)))):
            if near < level:
                values = [_keep(x, wf.shuffle_xor(x, 1 << near), sides & 1 << near) for x in values]
        values = _merged(values, falling)
    return values


def covering(count: wf.Int) -> wf.Int:
    """The least power of two from `count` up."""
    return 1 << 64 - wf.leading_zeros(max(int(count) - 1, 0))


def _keep(mine: Any, theirs: Any, greater: wf.Int) -> Any:
    if isinstance(mine, tuple) or mine.dtype.is_float:  # -0.0 must not replace its partner's 0.0
        return theirs if (mine < theirs if greater else theirs < mine) else mine
    return theirs if (theirs < mine) != bool(greater) else mine


def _sorted(values: Any, falling: wf.Bool) -> Any:
    half = len(values) // 2
    if not half:
        return values
    return _merged((*_sorted(values[:half], False), *_sorted(values[half:], True)), falling)


def _merged(values: Any, falling: wf.Bool) -> Any:
    half = len(values) // 2
    if not half:
        return values
    pairs = [(y, x) if (y < x) != falling else (x, y) for x, y in [values[k::half] for k in range(half)]]
    return (*_merged([x for x, _ in pairs], falling), *_merged([y for _, y in pairs], falling))
