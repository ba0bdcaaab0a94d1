"""Planted bugs, each beside its cure: `case(bug=True)` has the fault, and `case(bug=False)` is its twin.

The checker must name exactly the lines that are marked "fault". `zeros` makes the arrays.
"""

from collections.abc import Callable
from typing import NamedTuple

import warpfit as wf


class Case(NamedTuple):
    run: Callable
    message: str
    chip: str
    may_hang: bool  # on a real GPU


GALLERY = {}


def planted(message, chip="sm_90", may_hang=False):
    def add(run):
        GALLERY[run.__name__] = Case(run, message, chip, may_hang)
        return run

    return add


# Bounds and alignment


@planted(r"out of bounds: x\[1\d\d\] is written by thread \d+ of block 1 .* axis 0 has length 100")
def no_guard_on_the_last_block(bug, zeros):
    @wf.kernel(block=64)
    def fill(x):
        i = wf.block_idx.x * 64 + wf.thread_idx.x
        if bug or i < len(x):
            x[i] = 1  # fault

    fill[2](zeros(100))


@planted(r"out of bounds: x\[-1\] is read by thread 0 of block 0")
def stencil_before_the_start(bug, zeros):
    @wf.kernel
    def difference(x, out):
        for i in wf.grid(len(x)):
            left = x[i - 1] if bug or i > 0 else 0  # fault
            out[i] = x[i] - left

    difference(zeros(100), zeros(100))


@planted(r"out of bounds: x\[\d, 10\] is read by thread \(9, \d\) .* axis 1 has length 10")
def column_runs_into_the_next_row(bug, zeros):
    @wf.kernel(block=(16, 4))
    def shift_left(x, out):
        for i, j in wf.grid(len(x) - 1, x.shape[1] - (not bug)):
            out[i, j] = x[i, j + 1]  # fault

    shift_left(zeros((5, 10)), zeros((5, 10)))


@planted(r"out of bounds: tile\[64\] is written by thread 63")
def shared_tile_without_its_halo(bug, zeros):
    @wf.kernel(block=64)
    def stage(x):
        tile, t = wf.shared(x.dtype, 64 if bug else 65), wf.thread_idx.x
        tile[t + 1] = x[t]  # fault
        wf.barrier()
        x[t] = tile[t or 1]

    stage[1](zeros(64))


@planted(r"out of bounds: stack\[4\] is written .* has length 4")
def local_stack_overflows(bug, zeros):
    @wf.kernel
    def push(x, depth: int):
        for i in wf.grid(len(x)):
            stack = wf.local(x.dtype, 4)
            for k in range(depth if bug else min(depth, 4)):
                stack[k] = x[i] + k  # fault
            x[i] = stack[depth % 4]

    push(zeros(8), 5)


@planted(r"out of bounds: x\[10\] is read by thread 2")
def vector_past_the_tail(bug, zeros):
    @wf.kernel
    def sums(x, out):
        for chunk in wf.grid(wf.ceil_div(len(x), 4) if bug else len(x) // 4):
            out[chunk] = sum(wf.load(x, 4 * chunk, lanes=4))  # fault

    sums(zeros(10), zeros(3))


@planted(r"out of bounds: partial\[3\] is written by thread 0 of block 3")
def scratch_rounded_down(bug, zeros):
    @wf.kernel(block=32)
    def first_of_each(x, partial):
        if wf.thread_idx.x == 0:
            partial[wf.block_idx.x] = x[wf.block_idx.x * 32]  # fault

    @wf.program
    def run(x):
        blocks = wf.ceil_div(len(x), 32)
        first_of_each[blocks](x, wf.scratch(x.dtype, len(x) // 32 if bug else blocks))

    run(zeros(100))


@planted(r"misaligned: 4 lanes from x\[\d+\] are read .* 4 bytes past a multiple of 16")
def misaligned_global_vector(bug, zeros):
    @wf.kernel
    def sums(x, out, start: int):
        for i in wf.grid(len(out)):
            out[i] = sum(wf.load(x, start + 4 * i, lanes=4, aligned=True))  # fault

    sums(zeros(64), zeros(8), 1 if bug else 4)


@planted(r"misaligned: 4 lanes from tile\[\d+, 0\] are written")
def padding_misaligns_shared_rows(bug, zeros):
    @wf.kernel(block=32)
    def stage(x):
        tile, t = wf.shared(x.dtype, (32, 5 if bug else 8)), wf.thread_idx.x
        wf.store(tile, (t, 0), wf.load(x, 4 * t, lanes=4), aligned=True)  # fault
        wf.barrier()
        x[t] = tile[31 - t, t % 4]

    stage[1](zeros(128))


@planted(r"misaligned: 2 lanes from items\[1\] are read")
def misaligned_local_vector(bug, zeros):
    @wf.kernel(block=1)
    def pair(x, start: int):
        items = wf.local(x.dtype, 8)
        for k in range(8):
            items[k] = x[k]
        x[0] = sum(wf.load(items, start, lanes=2, aligned=True))  # fault

    pair[1](zeros(8), 1 if bug else 2)


# Races


@planted(r"data race: tile\[\d+\] is (read|written) by thread \d+ of block 0 .*\n.* by thread \d+ of block 0")
def no_barrier_after_staging(bug, zeros):
    @wf.kernel(block=128)
    def reverse(x, out):
        tile, t = wf.shared(x.dtype, 128), wf.thread_idx.x
        tile[t] = x[t]  # fault
        if not bug:
            wf.barrier()
        out[t] = tile[127 - t]  # fault

    reverse[1](zeros(128), zeros(128))


@planted(r"data race: tile\[\d+\] .*\n.*\nput a barrier between them")
def no_barrier_before_reusing_a_tile(bug, zeros):
    @wf.kernel(block=128)
    def accumulate(x, out):
        tile, t, total = wf.shared(x.dtype, 128), wf.thread_idx.x, 0.0
        for row in x:
            tile[t] = row[t]  # fault
            wf.barrier()
            total += tile[127 - t]  # fault
            if not bug:
                wf.barrier()
        out[t] = total

    accumulate[1](zeros((3, 128)), zeros(128))


@planted(r"data race: bins\[0\].*\n.*\nput a barrier between them, or make both atomic")
def histogram_without_atomics(bug, zeros):
    @wf.kernel(block=64)
    def histogram(x, out):
        bins, t = wf.shared(wf.int32, 64), wf.thread_idx.x
        bins[t] = 0
        wf.barrier()
        if bug:
            bins[int(x[t])] += 1  # fault
        else:
            wf.atomic_add(bins, int(x[t]), 1)
        wf.barrier()
        out[t] = bins[t]

    histogram[1](zeros(64), zeros(64))


@planted(r"data race: values\[\d+\]")
def lanes_assumed_to_run_in_step(bug, zeros):
    @wf.kernel(block=32)
    def total(x):
        values, t = wf.shared(x.dtype, 32), wf.thread_idx.x
        values[t] = x[t]
        wf.warp_barrier()
        for half in (16, 8, 4, 2, 1):
            if t < half:
                values[t] += values[t + half]  # fault
            if not bug:
                wf.warp_barrier()
        if t == 0:
            x[0] = values[0]

    total[1](zeros(32))


@planted(r"data race: values\[\d+\]")
def warp_barrier_between_warps(bug, zeros):
    @wf.kernel(block=64)
    def swap_halves(x):
        values, t = wf.shared(x.dtype, 64), wf.thread_idx.x
        values[t] = x[t]  # fault
        wf.warp_barrier() if bug else wf.barrier()
        x[t] = values[t ^ 32]  # fault

    swap_halves[1](zeros(64))


@planted(r"data race: total\[0\] is read by thread 0 of block 0 .*\n.* of block 2 .*\n.*two launches")
def blocks_add_to_one_total(bug, zeros):
    @wf.kernel(block=1)
    def add(x, total):
        if bug:
            total[0] += x[wf.block_idx.x]  # fault
        else:
            wf.atomic_add(total, 0, x[wf.block_idx.x])

    add[3](zeros(3), zeros(1))


@planted(r"data race: (x|out)\[\d+\] .*\n.* through (x|out) ")
def shift_in_place(bug, zeros):
    @wf.kernel
    def shift(x, out):
        for i in wf.grid(len(x) - 1):
            out[i] = x[i + 1]  # fault

    x = zeros(1000)
    shift(x, x if bug else zeros(1000))


@planted(r"data race: count\[0\]")
def plain_read_of_an_atomic_counter(bug, zeros):
    @wf.kernel(block=64)
    def tally(count, out):
        wf.atomic_add(count, 0, 1)  # fault
        if not bug:
            wf.barrier()
        out[wf.thread_idx.x] = count[0]  # fault

    tally[1](zeros(1), zeros(64))


@planted(r"data race: data\[0\] is read .*\nand written")
def flag_without_release(bug, zeros):
    @wf.kernel(block=1)
    def hand_over(state, data):
        if wf.atomic_add(state, 0, 1) == 0:
            data[0] = 42  # fault
            wf.store(state, 1, 1, order="volatile" if bug else "release")
        else:
            while not wf.load(state, 1, order="acquire"):
                pass
            data[1] = data[0]  # fault

    hand_over[2](zeros(2, "int32"), zeros(2))


@planted(r"data race: data\[0\] is read .*\nand written")
def flag_without_acquire(bug, zeros):
    @wf.kernel(block=1)
    def hand_over(state, data):
        if wf.atomic_add(state, 0, 1) == 0:
            data[0] = 42  # fault
            wf.store(state, 1, 1, order="release")
        else:
            while not wf.load(state, 1, order="volatile"):
                pass
            if not bug:
                wf.fence()
            data[1] = data[0]  # fault

    hand_over[2](zeros(2, "int32"), zeros(2))


@planted(r"data race: partial\[\d\] is read .*\nand written")
def last_block_after_a_block_wide_fence(bug, zeros):
    @wf.kernel(block=32)
    def total(partial, finished, out):
        is_last, t = wf.shared(wf.bool_, 1), wf.thread_idx.x
        if t == 0:
            partial[wf.block_idx.x] = 1  # fault
            wf.fence("block" if bug else "device")
            is_last[0] = wf.atomic_add(finished, 0, 1, order="acquire") == wf.grid_dim.x - 1
        wf.barrier()
        if is_last[0]:
            mine = partial[t] if t < wf.grid_dim.x else 0  # fault
            wf.atomic_add(out, 0, mine)

    total[8](zeros(8), zeros(1, "int32"), zeros(1))


@planted(r"data race: between\[\d+\]")
def block_barrier_between_blocks(bug, zeros):
    @wf.kernel(block=32)
    def reverse(x, between):
        i = wf.block_idx.x * 32 + wf.thread_idx.x
        between[i] = x[i]  # fault
        wf.barrier() if bug else wf.grid_barrier()
        x[i] = between[127 - i]  # fault

    reverse[4](zeros(128), zeros(128))


# Memory that nothing wrote


@planted(r"uninitialised: tile\[\d+\] is read by thread 0 .* shared memory")
def shared_tail_left_unwritten(bug, zeros):
    @wf.kernel(block=64)
    def total(x):
        tile, t = wf.shared(x.dtype, 64), wf.thread_idx.x
        if t < len(x) or not bug:
            tile[t] = x[t] if t < len(x) else 0
        wf.barrier()
        if t == 0:
            x[0] = sum(tile)  # fault

    total[1](zeros(50))


@planted(r"uninitialised: sums\[\d\] is read .* local memory")
def local_accumulator_not_cleared(bug, zeros):
    @wf.kernel
    def by_parity(x, out):
        for i in wf.grid(len(x)):
            sums = wf.local(x.dtype, 2)
            if not bug:
                sums[0] = sums[1] = 0
            for j in range(x.shape[1]):
                sums[j % 2] += x[i, j]  # fault
            out[i] = sums[0] - sums[1]

    by_parity(zeros((4, 6)), zeros(4))


@planted(r"uninitialised: count\[0\] is updated atomically .* scratch memory; .* zeroed=True")
def scratch_counter_not_zeroed(bug, zeros):
    @wf.kernel
    def tally(x, count):
        for i in wf.grid(len(x)):
            x[i] = wf.atomic_add(count, 0, 1)  # fault

    @wf.program
    def run(x):
        tally(x, wf.scratch(wf.int32, 1, zeroed=not bug))

    run(zeros(40))


@planted(r"uninitialised: found\[0\] is read by the host")
def host_reads_a_result_that_may_not_come(bug, zeros):
    @wf.kernel
    def search(x, found):
        for i in wf.grid(len(x)):
            if x[i] > 0:
                wf.store(found, 0, 1, order="volatile")

    @wf.program
    def run(x):
        found = wf.scratch(wf.int32, 1, zeroed=not bug)
        search(x, found)
        return found[0]  # fault

    run(zeros(40))


# Meetings that some threads miss


@planted(r"divergence: thread 0 of block 0 waits at the barrier .*\nbut thread 50 of block 0 has ended")
def return_before_a_barrier(bug, zeros):
    @wf.kernel(block=64)
    def rotate(x):
        t = wf.thread_idx.x
        if bug and t >= len(x):
            return
        mine = x[(t + 1) % len(x)]
        wf.barrier()  # fault
        if t < len(x):
            x[t] = mine

    rotate[1](zeros(50))


@planted(
    r"divergence: thread 0 of block 0 waits at the barrier .*\nbut thread 16 of block 0 waits at",
    may_hang=True,
)
def a_barrier_in_each_branch(bug, zeros):
    @wf.kernel(block=64)
    def halves(x):
        t = wf.thread_idx.x
        if bug and t < 16:
            wf.barrier()  # fault
            x[t] = 1
        else:
            x[t] = 2
            wf.barrier()  # fault

    halves[1](zeros(64))


@planted(r"divergence: thread 32 of block 0 waits at the warp operation .*\nbut thread 40 .* has ended")
def warp_sum_in_a_ragged_loop(bug, zeros):
    @wf.kernel(block=64)
    def total(x, out):
        for i in wf.grid(len(x) if bug else 64):
            out[i] = wf.warp_sum(x[i] if i < len(x) else 0)  # fault

    total(zeros(40), zeros(64))


# Waits


@planted(r"deadlock: thread \d+ of block 0 waits on ready\[0\]", may_hang=True)
def waiting_before_the_barrier_that_the_writer_needs(bug, zeros):
    @wf.kernel(block=64)
    def signal(ready):
        if not bug:
            wf.barrier()
        if wf.thread_idx.x == 0:
            while not wf.load(ready, 0, order="acquire"):  # fault
                pass
        if bug:
            wf.barrier()
        if wf.thread_idx.x == 32:
            wf.store(ready, 0, 1, order="release")

    signal[1](zeros(1, "int32"))


@planted(r"unpromised wait: thread 0 of block 2 waits on ready\[1\].*\nand sm_90 does not guarantee to start")
def waiting_by_block_index_and_not_by_ticket(bug, zeros):
    @wf.kernel(block=1)
    def chain(tickets, ready):
        turn = wf.block_idx.x if bug else wf.atomic_add(tickets, 0, 1)
        while turn > 0 and not wf.load(ready, turn - 1, order="acquire"):  # fault
            pass
        wf.store(ready, turn, 1, order="release")

    chain[3](zeros(1, "int32"), zeros(3, "int32"))


@planted(r"unpromised wait: thread \d+ .* lock\[0\].*\nfor thread \d+ .* own warp .* sm_53", chip="sm_53")
def a_lock_within_a_warp_on_an_old_chip(bug, zeros):
    @wf.kernel(block=32)
    def count(lock, total):
        done = False
        while not done:
            done = wf.atomic_cas(lock, 0, 0, 1, order="acquire") == 0  # fault
            if done and not bug:
                total[0] += 1
                wf.store(lock, 0, 0, order="release")
        if bug:
            total[0] += 1
            wf.store(lock, 0, 0, order="release")  # fault

    count[1](zeros(1, "int32"), zeros(1))


@planted(r"division by zero: an integer.s, by thread \d of block 0")
def mean_of_an_empty_bin(bug, zeros):
    @wf.kernel
    def means(totals, counts):
        for i in wf.grid(len(totals)):
            totals[i] //= counts[i] if bug else max(counts[i], 1)  # fault

    means(zeros(4, "int32"), zeros(4, "int32"))
