import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import warpfit as wf


@wf.kernel
def arrival_order(count, order):
    order[wf.atomic_add(count, 0, 1)] = wf.block_idx.x * wf.block_dim.x + wf.thread_idx.x


def arrivals(seed):
    order = np.zeros(640, np.int32)
    with wf.target("sim", seed=seed):
        arrival_order[10, 64](np.zeros(1, np.int32), order)
    return order.tolist()


def test_the_order_is_shuffled_by_the_seed_alone():
    first = arrivals(1)
    assert sorted(first) == list(range(640)) != first
    assert arrivals(2) != first
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(arrivals, [1] * 8)) == [first] * 8


def test_only_a_few_blocks_are_resident():
    @wf.kernel(block=1)
    def census(running, most):
        wf.atomic_max(most, 0, wf.atomic_add(running, 0, 1) + 1)
        wf.atomic_add(running, 0, -1)

    most = np.zeros(1, np.int32)
    with wf.target("sim"):
        census[200](np.zeros(1, np.int32), most)
    assert 1 < most[0] <= 4


def test_the_chip_gives_its_warp_size():
    @wf.kernel(block=128)
    def sums(out):
        out[wf.thread_idx.x] = wf.warp_sum(1) + wf.popcount(wf.ballot(True))

    out = np.zeros(128, np.int32)
    with wf.target("sim", chip=replace(wf.chip("sm_90"), warp_size=64)):
        sums[1](out)
    assert (out == 128).all()


@wf.kernel(block=32)
def chain(tickets, ready):
    if wf.thread_idx.x == 0:
        turn = wf.atomic_add(tickets, 0, 1)
        while turn > 0 and not wf.load(ready, turn - 1, order="acquire"):
            pass
        wf.store(ready, turn, 1, order="release")


def test_tickets_need_the_guarantee_that_blocks_keep_running():
    with wf.target("sim", chip="sm_53"):
        chain[50](np.zeros(1, np.int32), np.zeros(50, np.int32))
    fickle = replace(wf.chip("sm_53"), blocks_keep_running=False)
    with wf.target("sim", chip=fickle), pytest.raises(wf.CheckError, match="unpromised wait"):
        chain[50](np.zeros(1, np.int32), np.zeros(50, np.int32))


def test_order_is_handed_on_through_a_lock_held_by_thousands():
    @wf.kernel
    def count(lock, total):
        for _ in wf.grid(3000):
            while wf.atomic_exchange(lock, 0, 1, order="acquire"):
                pass
            total[0] += 1
            wf.store(lock, 0, 0, order="release")

    total = np.zeros(1, np.int64)
    with wf.target("sim"):
        count[100, 32](np.zeros(1, np.int32), total)
    assert total[0] == 3000


def test_a_fence_before_a_barrier_covers_the_whole_block():
    @wf.kernel(block=64)
    def total(partial, finished, out):
        is_last, t = wf.shared(wf.bool_, 1), wf.thread_idx.x
        partial[wf.block_idx.x, t] = t
        wf.fence()
        wf.barrier()
        if t == 0:
            is_last[0] = wf.atomic_add(finished, 0, 1) == wf.grid_dim.x - 1
        wf.barrier()
        if is_last[0]:
            wf.fence()
            for row in partial:
                out[t] += row[63 - t]

    out = np.zeros(64)
    with wf.target("sim"):
        total[9](np.zeros((9, 64)), np.zeros(1, np.int32), out)
    assert out.tolist() == [9 * (63 - t) for t in range(64)]


def test_a_retry_loop_and_a_long_bounded_poll_are_not_waits():
    @wf.kernel(block=32)
    def double(x, never):
        old = wf.load(x, 0, order="volatile")
        while True:
            seen = wf.atomic_cas(x, 0, old, old * 2)
            if seen == old:
                break
            old = seen
        wf.atomic_add(x, 1, 1)
        tries = 0
        while tries < 5000 and not wf.load(never, 0, order="volatile"):
            tries += 1

    x = np.array([1, 0])
    with wf.target("sim", chip="sm_53"):
        double[1](x, np.zeros(1, np.int32))
    assert x.tolist() == [2**32, 32]


def test_one_reader_among_many_is_remembered():
    @wf.kernel(block=128)
    def overwrite(x, out, writer: int):
        out[wf.thread_idx.x] = x[0]
        wf.warp_barrier()
        if wf.thread_idx.x == writer:
            x[0] = 1

    for writer in (0, 70, 127):
        with wf.target("sim"), pytest.raises(wf.CheckError, match=r"data race: x\[0\]"):
            overwrite[1](np.zeros(1), np.zeros(128), writer)


def test_host_code_is_checked_too():
    @wf.program
    def faulty(rows, row: int, divisor: int):
        chain[1](rows[row], rows[0, 1:])
        return divisor and 10 // divisor, 10 % divisor

    rows = np.zeros((2, 4), np.int32)
    with wf.target("sim"):
        assert faulty(rows, 1, 3) == (3, 1)
        with pytest.raises(wf.CheckError, match=r"rows gets index 2 at .*test_checker.py:\d+"):
            faulty(rows, 2, 3)
        with pytest.raises(wf.CheckError, match=r"division by zero: the divisor at .*test_checker.py:\d+"):
            faulty(rows * 0, 1, 0)


def test_a_zero_lane_in_a_divisor():
    @wf.kernel(block=1)
    def divide(x):
        wf.store(x, 0, 100 // wf.load(x, 0, lanes=4))

    with wf.target("sim"), pytest.raises(wf.CheckError, match="division by zero"):
        divide[1](np.array([1, 2, 0, 4], np.int32))


def test_a_fault_names_the_helpers_line_and_touches_nothing_outside():
    def put(x, i):
        x[i] = 1

    @wf.kernel(block=1)
    def stray(x, i: int):
        put(x[2:], i)

    memory = np.zeros(16)
    for i in (4, -1, 2**40):
        with wf.target("sim"), pytest.raises(wf.CheckError) as caught:
            stray[1](memory[4:10], i)
        line = put.__code__.co_firstlineno + 1
        assert re.search(
            rf"x\[{i}\] is written .*test_checker.py:{line}, called from .*:{line + 4}, but .* length 4",
            str(caught.value),
        )
    assert not memory.any()


def test_only_the_checker_takes_a_seed():
    with pytest.raises(ValueError, match="only 'sim' takes one"), wf.target("cpu", seed=1):
        pass
