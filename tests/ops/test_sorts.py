import numpy as np
import pytest
from dtypes import FLOATS, each_dtype, sample

import warpfit as wf
from warpfit.ops import arguments


def stable_order(x, descending, axis=-1):
    """`np.unique` ties -0.0 with 0.0, and puts one NaN last."""
    values = x.astype(np.float64) if x.dtype in FLOATS else x
    ranks = np.unique(values, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def bits(x):
    return x.view(f"u{x.itemsize}")


@each_dtype("float32")
def test_pairs_are_stable_both_ways_and_keep_their_bits(target, dtype):
    for n in (0, 1, 47, 256, 1025, 7000):
        keys, values = sample(dtype, n), np.arange(n, dtype=np.int32)
        for descending in (False, True):
            order = stable_order(keys, descending)
            sorted_keys, sorted_values = wf.sort_pairs(keys, values, descending=descending)
            np.testing.assert_array_equal(sorted_values, order.astype(np.int32), strict=True)
            np.testing.assert_array_equal(bits(sorted_keys), bits(keys[order]))


@pytest.mark.parametrize("shape", [(5, 2, 1500), pytest.param((3, 700, 33), marks=pytest.mark.slow)])
def test_argsort_on_every_axis(target, shape):
    x = sample("float16", shape)[::-1]
    for axis in (0, -1, *[1, None] * (shape[0] == 3)):
        np.testing.assert_array_equal(wf.argsort(x, axis, True), stable_order(x, True, axis), strict=True)


@each_dtype("int8")
def test_the_shortest_rows(dtype):
    for n in range(1, 6):
        x = sample(dtype, (7, 40, n)).transpose(1, 0, 2)[::2]
        for descending in (False, True):
            np.testing.assert_array_equal(wf.argsort(x, -1, descending), stable_order(x, descending))
            check_topk(x, (n + 1) // 2, descending)


@pytest.mark.parametrize("dtype", [np.int64, pytest.param(np.int16, marks=pytest.mark.slow)])
def test_keys_that_lie_close(dtype):
    for span in (0, 100, 2047, 2048):
        for least in (np.iinfo(dtype).min, -50, np.iinfo(dtype).max - span):
            x = (least + np.random.default_rng(0).integers(span + 1, size=(2, 1000))).astype(dtype)
            x[:, -2:] = least, least + span
            for descending in (False, True):
                np.testing.assert_array_equal(wf.argsort(x, -1, descending), stable_order(x, descending))


@each_dtype("int8")
def test_sort_in_place(target, dtype):
    x = sample(dtype, 3000)
    expected = x[stable_order(x, False)]
    assert wf.sort(x, out=x) is x
    np.testing.assert_array_equal(bits(x), bits(expected))


def check_topk(x, k, largest, axis=-1):
    order = np.take(stable_order(x, largest, axis), range(k), axis)
    values, indices = wf.topk(x, k, axis, largest)
    np.testing.assert_array_equal(indices, order.astype(np.int64), strict=True)
    np.testing.assert_array_equal(bits(values), bits(np.take_along_axis(x, order, axis)))


@each_dtype("float32")
def test_topk(target, dtype):
    for n, k in ((1025, 0), (1025, 1), (4096, 256), (4097, 100), (70_001, 200)):
        for largest in (False, True):
            check_topk(sample(dtype, n), k, largest)
    for x in (np.zeros(5000), np.arange(5000) // 50, np.random.default_rng(0).normal(size=5000)):
        check_topk(x.astype(dtype), 77, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "k"), [((9, 70), 70), ((3, 1000), 5), ((2, 20_000), 1000), ((2, 3000), 2000)]
)
def test_topk_of_rows_by_every_method(target, shape, k):
    check_topk(sample("float32", shape), k, True)
    check_topk(sample("int64", shape).T, k, False, axis=0)


@pytest.mark.slow
@pytest.mark.unchecked
@pytest.mark.parametrize("n", [300_000, 4_200_000])
def test_the_larger_tiles(target, n):
    x = np.random.default_rng(0).normal(size=n).astype(np.float32)
    np.testing.assert_array_equal(wf.argsort(x), np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(wf.topk(x, 1000).values, np.sort(x)[:-1001:-1])
    np.testing.assert_array_equal(wf.compress(x > 0, x), x[x > 0])
    np.testing.assert_array_equal(wf.cumsum(np.sign(x)), np.cumsum(np.sign(x)))
    assert wf.sum(np.sign(x)) == np.sign(x).sum()


@pytest.mark.slow
def test_the_counters_for_the_longest_rows(target, monkeypatch):
    monkeypatch.setattr(arguments, "LONGEST_FOR_32_BITS", 0)
    x = sample("int16", 9000)
    np.testing.assert_array_equal(wf.argsort(x), stable_order(x, False))
    check_topk(x, 10, True)


@pytest.mark.slow
def test_unusual_chips(unusual_chip):
    x = sample("int16", (2, 5000))
    np.testing.assert_array_equal(wf.argsort(x), stable_order(x, False))
    check_topk(x, 10, True)
