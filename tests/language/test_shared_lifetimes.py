"""Shared arrays take turns in the same memory, but only where a barrier parts their lives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfit as wf

THREADS, LENGTH = 64, 1024  # of float32: 4 KiB


def reverse_through_shared(x, length=LENGTH, meets=True):
    tile = wf.shared(x.dtype, length)
    for i in range(wf.thread_idx.x, length, THREADS):
        tile[i] = x[i]
    wf.barrier()
    for i in range(wf.thread_idx.x, length, THREADS):
        x[i] = tile[length - 1 - i] + 1
    if meets:
        wf.barrier()


def in_turn(x):
    for _ in wf.unroll(range(3)):
        reverse_through_shared(x)


def with_no_barrier_between(x):
    reverse_through_shared(x, meets=False)
    reverse_through_shared(x)


def each_in_a_loop(x):
    for _ in range(3):
        reverse_through_shared(x)
    for _ in range(len(x) // LENGTH):
        reverse_through_shared(x)


def both_in_one_loop(x):
    for _ in range(2):
        reverse_through_shared(x)
        reverse_through_shared(x)


def with_a_barrier_that_may_be_skipped(x):
    reverse_through_shared(x, meets=False)
    if len(x) > LENGTH:
        wf.barrier()
    reverse_through_shared(x)


def with_a_break_before_the_barrier(x):
    for _ in range(5):
        reverse_through_shared(x, meets=False)
        if len(x) == LENGTH:
            break
        wf.barrier()
    reverse_through_shared(x)


def beside_one_that_lasts(x):
    kept = wf.shared(x.dtype, LENGTH)
    kept[wf.thread_idx.x] = 1
    in_turn(x)
    x[wf.thread_idx.x] *= kept[THREADS - 1 - wf.thread_idx.x]


def after_a_copy(x, waits: wf.Const[bool] = True):
    landing = wf.shared(x.dtype, LENGTH)
    wf.copy_async(landing, wf.thread_idx.x, x, LENGTH + wf.thread_idx.x)
    if waits:
        wf.wait_for_copies()
    wf.barrier()
    reverse_through_shared(x)


def during_a_copy(x):
    after_a_copy(x, waits=False)


@pytest.mark.parametrize(
    ("body", "reversals", "arrays"),
    [
        (in_turn, 3, 1),
        (with_no_barrier_between, 2, 2),
        (each_in_a_loop, 4, 1),
        (both_in_one_loop, 4, 2),
        (with_a_barrier_that_may_be_skipped, 2, 2),
        (with_a_break_before_the_barrier, 2, 2),
        (beside_one_that_lasts, 3, 2),
        (after_a_copy, 1, 1),
        (during_a_copy, 1, 2),
    ],
)
def test_lives(target, body, reversals, arrays):
    kernel, x = (
        wf.kernel(block=THREADS)(body),
        np.arange(LENGTH + THREADS * ("copy" in body.__name__), dtype="f4"),
    )
    assert kernel.compile(x, grid=1, target="sm_80").resources.shared_bytes == arrays * 4 * LENGTH
    kernel[1](x)
    assert_array_equal(x[:LENGTH], np.arange(LENGTH)[:: (-1) ** reversals] + reversals)


def test_two_that_would_not_fit_together():
    @wf.kernel(block=THREADS)
    def twice(x):
        reverse_through_shared(x, 10_000)
        reverse_through_shared(x, len(x))

    x = np.arange(11_000, dtype=np.float32)
    assert twice.compile(x, grid=1, target="sm_75").resources.shared_bytes == 44_000
    with wf.target("sim", chip="Jetson Nano"):
        twice[1](x)
    assert_array_equal(x, np.r_[np.arange(10_000)[::-1] + 1, 10_000:11_000][::-1] + 1)


def test_what_an_earlier_array_left_is_still_uninitialised():
    @wf.kernel(block=THREADS)
    def peek(x):
        reverse_through_shared(x)
        x[wf.thread_idx.x] = wf.shared(x.dtype, LENGTH)[wf.thread_idx.x]

    with wf.target("sim"), pytest.raises(wf.CheckError, match="uninitialised"):
        peek[1](np.zeros(LENGTH, np.float32))
