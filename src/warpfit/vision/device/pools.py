"""Drawing candidates, best first, from a pool that was never sorted. Most are never needed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.ops.cut import block_cut


class Pool(NamedTuple):
    """A candidate's standing is (key, number), and the least is best. No two have one number."""

    keys: wf.Array
    numbers: wf.Array

    def after(self, start: wf.Int) -> "Pool":
        return Pool(self.keys[start:], self.numbers[start:])


def pool_for(scores: wf.Array, allocate: Any, shape: Any) -> Pool:
    return Pool(allocate(scores.dtype.unsigned, shape), allocate(wf.uint32, shape))


def draw(pool: Pool, size: wf.Int, start: tuple[wf.Int, wf.Int], left: wf.Int, into: Pool) -> wf.Int:
    """In a block: copies the best of the `left` whose standing is `start` or worse, in no order.

    It fills at least half of `into`, or takes them all, and gives their count.
    """

    def for_each(visit: Callable[[Any, Any], None]) -> None:
        for i in range(wf.thread_idx.x, size, wf.block_dim.x):
            key, number = pool.keys[i], pool.numbers[i]
            if (key, number) >= start:
                visit(key, number)

    def for_keys(visit: Any) -> None:
        for_each(lambda key, _: visit(key))

    def for_tied(visit: Any) -> None:
        for_each(lambda key, number: visit(number) if key == last_key else None)

    def take(key: wf.Int, number: wf.Int) -> None:
        if (key, number) < (last_key, stop_number):
            place = wf.atomic_add(taken, 0, 1)
            into.keys[place], into.numbers[place] = key, number

    room, taken = len(into.keys), wf.shared(wf.int32, 1)
    last_key, stop_number = pool.keys.dtype(pool.keys.dtype.max), wf.uint32(wf.uint32.max)
    if left > room:
        cut = block_cut(for_keys, pool.keys.dtype, room // 2, room)
        last_key, stop_number = pool.keys.dtype(cut.bound), 0
        if cut.ties:
            stop_number = block_cut(for_tied, wf.uint32, wf.ceil_div(cut.ties, 2), cut.ties).bound
    wf.barrier()
    if wf.thread_idx.x == 0:
        taken[0] = 0
    wf.barrier()
    for_each(take)
    wf.barrier()
    return taken[0]
