"""Small programs that the compiler once got wrong. Python itself runs each for the expected result."""

import functools
import math
from typing import NamedTuple

import numpy as np
import pytest

import warpfit as wf


class Pair(NamedTuple):
    left: int
    right: int

    def plus(self, x):
        return self.left + x


def bump(x):
    x[0] += 1
    return x[0]


def unpacking_an_array_reads_it_first(x):
    x[1], x[0] = x[:2]


def a_counter_outlives_its_loop(x):
    for i in range(8):
        if x[i] > 4:
            break
    for j in range(3):
        x[j] = i
    x[7] = j


def a_counter_outlives_a_loop_that_always_breaks(x):
    for i in range(2, 5):  # noqa: B007
        break
    x[0] = i


def a_closure_does_not_see_its_callers_comprehension(x):
    n = x[0]

    def outer_n():
        return n

    x[1] = sum([outer_n() + n for n in (10, 20)])


def a_closure_sees_the_comprehension_around_it(x):
    x[0] = sum([(lambda: k * x[k])() for k in range(3)])
    x[1] = sum([f() for f in [lambda: k for k in range(3)]])  # noqa: B023


def a_comprehension_alternates_its_clauses(x):
    x[1] = sum([x[0] * k for _ in range(2) for k in (bump(x), 1)])


def a_bound_method_keeps_its_tuple(x):
    pair = Pair(x[0], 0)
    plus = pair.plus
    pair = Pair(x[1], 0)
    x[2] = plus(100) + pair.left
    x[3] = Pair(x[0], 0).plus(bump(x))


def math_pow_is_real(x):
    x[0] = math.pow(int(x[1]), -1) * 30


def a_numpy_integer_bounds_an_unrolled_range(x):
    x[0] = sum([x[k] for k in range(np.int64(3))])


def unary_plus_makes_a_bool_a_number(x):
    x[0] = ~+(int(x[0]) > 0)


def a_failed_assertion_ends_its_path(x):
    if x[0] > 0:
        sign = 1
    elif x[0] < 0:
        sign = -1
    else:
        assert False, "zero"  # noqa: B011
    x[0] = sign


def scale(factor, value, offset=0):
    return factor * value + offset


TRIPLE = functools.partial(scale, 3, offset=1)


def partial_functions_and_products(x):
    x[0] = TRIPLE(x[1]) + math.prod((x[2], x[3]))


SQUARES = tuple(k * k for k in range(1000))


def a_long_table(x):
    for i in range(8):
        x[i] = SQUARES[x[i] * 111]


def tuples_of_different_lengths(x):
    x[0] = ((x[1], 2) < (x[1], 2, 0)) + 2 * ((x[1], x[2], 0) <= (x[1], x[2])) + 4 * ((x[1],) == (x[1], 0))


@pytest.mark.parametrize(
    "function",
    [
        unpacking_an_array_reads_it_first,
        a_counter_outlives_its_loop,
        a_counter_outlives_a_loop_that_always_breaks,
        a_closure_does_not_see_its_callers_comprehension,
        a_closure_sees_the_comprehension_around_it,
        a_comprehension_alternates_its_clauses,
        a_bound_method_keeps_its_tuple,
        math_pow_is_real,
        a_numpy_integer_bounds_an_unrolled_range,
        unary_plus_makes_a_bool_a_number,
        a_failed_assertion_ends_its_path,
        partial_functions_and_products,
        a_long_table,
        tuples_of_different_lengths,
    ],
)
def test_kernel_agrees_with_python(function):
    ours, pythons = np.array([3, 2, 4, 1, 5, 9, 0, 6]), np.array([3, 2, 4, 1, 5, 9, 0, 6])
    wf.kernel(function)[1, 1](ours)
    function(pythons)
    assert ours.tolist() == pythons.tolist()


def test_an_else_that_prints_as_nothing(target):
    @wf.kernel
    def kernel(x):
        if x[0]:
            x[0] = 7
            return
        else:  # noqa: RET505
            spare = wf.local(wf.int32, 1)
        spare[0] = 1
        x[0] = spare[0]

    x = np.zeros(1, np.int32)
    kernel[1, 1](x)
    assert x[0] == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_zero_minus_zero_is_positive(target, dtype):
    def body(x, n):
        x[0], x[1], x[2] = 0.0 - dtype(n), -abs(x[1]) + 0.0, dtype(0) * 2 - abs(x[2])

    ours, pythons = np.zeros(3, dtype), np.zeros(3, dtype)
    wf.kernel(body)[1, 1](ours, 0)
    body(pythons, 0)
    assert ours.tobytes() == pythons.tobytes()


def test_a_thread_index_unpacks():
    @wf.kernel
    def kernel(out):
        x, y, z = wf.thread_idx
        out[y, x] = 10 * y + x + z

    out = np.zeros((2, 3), np.int32)
    kernel[1, (3, 2)](out)
    assert out.tolist() == [[0, 1, 2], [10, 11, 12]]


@wf.kernel(block=1)
def count_blocks(out):
    wf.atomic_add(out, 0, 1)


def test_a_launcher_keeps_the_grid_it_was_given():
    @wf.program
    def launch_later(out, blocks):
        launch = count_blocks[blocks + 1]
        blocks += 10
        launch(out)

    out = np.zeros(1, np.int32)
    launch_later(out, 2)
    assert out[0] == 3


def test_the_workspace_query_stops_at_a_failed_assertion():
    @wf.program
    def guarded(out, size, step):
        assert 0 < size < 100 and step > 0, "bad arguments"
        room = 0
        while room < size:
            room += step
        counts = wf.scratch(wf.int32, room, zeroed=True)
        count_blocks[room](counts)
        return counts[0]

    out = np.zeros(1, np.int32)
    assert guarded(out, 10, 4) == 12
    for size, step in ((10, 0), (2**60, 2**60)):
        with pytest.raises(wf.CheckError, match="bad arguments"):
            guarded(out, size, step)


def test_ceil_div_does_not_wrap(target):
    @wf.kernel
    def groups(x, out):
        for i in wf.grid(len(x)):
            out[i] = wf.ceil_div(x[i], 7)

    x = np.array([-128, -7, -1, 0, 1, 7, 126, 127], np.int8)
    out = np.zeros_like(x)
    groups(x, out)
    assert out.tolist() == [-(-value // 7) for value in x.tolist()]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_a_vector_that_is_not_chosen_is_not_loaded(target, dtype):
    @wf.kernel(checked=False)
    def gather(x, places, out):
        for i in wf.grid(len(places)):
            place = places[i]
            wf.store(
                out, 4 * i, wf.load(x, 4 * place, lanes=4) if place >= 0 else wf.vector(*[x.dtype(7)] * 4)
            )

    args = np.arange(8, dtype=dtype), np.array([1, -(2**28)], np.int32), np.zeros(8, dtype)
    gather(*args)
    assert args[2].tolist() == [4, 5, 6, 7, 7, 7, 7, 7]
    assert "wf_select" not in gather.compile(*args, target="sm_90").source
