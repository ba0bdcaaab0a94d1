import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpfit as wf


@wf.kernel
def count_visits(out: wf.Array):
    for place in wf.grid(*out.shape):
        if sum(place) % 3 == 0:
            continue
        wf.atomic_add(out, place, 1 + sum(k * x for k, x in enumerate(place)))


@pytest.mark.parametrize(
    "shape", [(2, 3, 5, 7), (1, 1, 1, 900), (90, 1, 2, 1), (3, 0, 2, 2), (2, 3, 2, 3, 2, 3)]
)
@pytest.mark.parametrize("launch", [None, (1, 1), (3, 7)])
def test_each_point_goes_to_one_thread(target, shape, launch):
    (count_visits[launch] if launch else count_visits)(out := np.zeros(shape, np.int32))
    place = np.indices(shape)
    assert_array_equal(out, (place.sum(0) % 3 != 0) * (1 + np.tensordot(range(len(shape)), place, 1)))


def test_four_axes_and_flat_indices_need_no_64_bit_arithmetic():
    @wf.kernel
    def by_axes(x: wf.Array, out: wf.Array):
        for n, c, h, w in wf.grid(*x.shape):
            out[n, c, h, w] = x[n, c, h, w]

    @wf.kernel
    def flatly(x: wf.Array, out: wf.Array):
        for i in wf.grid(x.size):
            x.flat[i] += 1

    x = np.ones((2, 3, 4, 5), np.float32)
    assert "long long" not in by_axes.compile(x, x.copy(), target="H100").source
    source = flatly.compile(x, x.copy(), target="H100").source
    assert "for (int i" in source and "out of bounds" not in source

    @wf.kernel
    def between(x: wf.Array, out: wf.Array):
        for i in wf.grid(x.size):
            out.flat[i] = x.flat[i]

    assert "out of bounds" not in between.compile(x, x.copy(), target="H100").source
    with pytest.raises(IndexError):
        between(x, x[:, :, 1:].copy())


def test_flat_follows_c_order_whatever_the_strides(target):
    @wf.kernel
    def number(x: wf.Array):
        for i in wf.grid(len(x.flat)):
            x.flat[i] += i

    number(x := np.ones((4, 6, 5), np.int32).transpose(2, 0, 1)[::-2])
    assert_array_equal(x.ravel(), 1 + np.arange(x.size))


def test_flat_is_checked():
    @wf.program
    def at(x: wf.Array, i: int) -> int:
        return x.flat[i]

    assert at(np.arange(6).reshape(2, 3), 5) == 5
    for shape, i in (((2, 3), 6), ((2, 3), -1), ((2, 0), 0)):
        with pytest.raises(IndexError):
            at(np.zeros(shape, int), i)


def test_more_elements_than_32_bits_can_count_in_little_memory():
    @wf.program
    def size(x: wf.Array) -> int:
        return x.size

    for shape in ((3, 4), (1 << 20, 1 << 20)):
        assert size(np.broadcast_to(0, shape)) == math.prod(shape)


def test_reshape_works_out_an_extent_and_never_copies(target):
    @wf.kernel
    def sum_pairs(x: wf.Array, out: wf.Array):
        pairs = x.reshape(-1, 2)
        for i in wf.grid(len(pairs)):
            out.reshape(-1)[i] = sum(pairs[i])

    sum_pairs(x := np.arange(24).reshape(2, 3, 4), out := np.zeros((1, 3, 4), int))
    assert_array_equal(out.ravel(), x.reshape(-1, 2).sum(1))
    if target.is_cpu:
        with pytest.raises(wf.CheckError, match=r"does not lie in C order.*use .flat"):
            sum_pairs(x.T, out)


@pytest.mark.parametrize("width", [1, 4, 16])
def test_shuffles_in_groups(target, width):
    if width > target.warp_size:
        pytest.skip("the warp is narrower")

    @wf.kernel(block=64)
    def exchange(out: wf.Array, width: wf.Const[int]):
        t = wf.thread_idx.x
        out[t, :2] = wf.shuffle(t, 6, width), wf.shuffle_xor(t, width // 2, width=width)
        out[t, 2:] = wf.shuffle_up(t, 3, width), wf.shuffle_down(t, 1, width)

    exchange[1](out := np.zeros((64, 4), np.int32), width)
    t = np.arange(64)
    moved = t - t % width + 6 % width, t ^ width // 2, t - 3 * (t % width >= 3), t + (t % width < width - 1)
    assert_array_equal(out.T, moved)


@pytest.mark.parametrize("reads_its_place", [False, True])
def test_break_drops_all_a_threads_points(reads_its_place):
    @wf.kernel
    def first_five(out: wf.Array):
        for place in wf.grid(*out.shape):
            if place == (0, 0, 1, 2):
                break
            out[place] = 1 + (reads_its_place and wf.block_idx.x)

    first_five[1, 1](out := np.zeros((2, 2, 2, 3), int))
    assert out.ravel().tolist() == [1] * 5 + [0] * 19


def test_dividing_by_an_extent_is_exact_up_to_31_bits(target):
    @wf.kernel
    def divide(numbers, like, out):
        for i in wf.grid(len(numbers)):
            x = int(numbers[i]) & 0x7FFFFFFF
            out[i] = x // len(like), x % len(like)

    for divisor in (1, 2, 3, 7, 641, 65_535, 65_536, 65_537, 2**29 + 1, 999_999_999):
        like, top = np.broadcast_to(np.int8(0), divisor), (2**31 - 1) // divisor * divisor
        numbers = np.array([0, 1, divisor - 1, divisor, top - 1, top, 2**31 - 1], np.int32)
        divide(numbers, like, out := np.empty((7, 2), np.int32))
        assert_array_equal(out.T, divmod(numbers, divisor))
    source = divide.compile(numbers, like, out, target="sm_90").source
    assert "reciprocal" in source and " / " not in source and " % " not in source


def test_four_axes_whose_extents_the_host_cannot_know(target):
    @wf.kernel
    def count(shape, out):
        for point in wf.grid(*[int(shape[k]) for k in range(4)]):
            out[point] += 1

    for shape in [(2, 3, 5, 7), (2, 0, 5, 7), (2, -3, -5, 7)]:
        count[2, 32](np.array(shape), out := np.zeros((3, 4, 6, 8), np.int32))
        assert out.sum() == out[:2, :3, :5, :7].sum() == 210 * (min(shape) > 0) and out.max() <= 1


def test_more_points_than_a_thread_can_count_are_refused():
    @wf.kernel
    def endless(side, out):
        for i, j, k, m in wf.grid(side, side, side, side):
            out[0] = i + j + k + m

    with wf.target("cpu", chip="H100"), pytest.raises(wf.FitError, match="launch more threads"):
        endless[1, 32](1000, np.zeros(1))
