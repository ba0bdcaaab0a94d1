import numpy as np
import pytest
from dtypes import FLOATS, each_dtype, sample

import warpfit as wf


def latest_nonzero(left, right):
    return right if right else left


def wide(x):
    return x.astype(np.float64) if x.dtype in FLOATS else x


@each_dtype("float32")
def test_sum(target, dtype):
    for n in (0, 1, 16, 17, 1025, 4096, 40_001):
        # Small whole numbers add up exactly in any order, if halves accumulate in float32.
        x = np.random.default_rng(n).integers(0, 3, n).astype(dtype) if dtype in FLOATS else sample(dtype, n)
        expected = wide(x).sum().astype(dtype) if dtype in FLOATS else x.sum()
        np.testing.assert_array_equal(wf.sum(x), expected, strict=True)


@each_dtype("float16")
@pytest.mark.parametrize(
    "name", ["max", "argmin", *(pytest.param(x, marks=pytest.mark.slow) for x in ("min", "argmax"))]
)
def test_extremes(target, name, dtype):
    for n in (1, 16, 1025, 40_001):
        x = sample(dtype, n)
        for values in (x, np.where(x == x, x, dtype.type(0))):
            result = getattr(wf, name)(values)
            assert result.dtype == (np.int64 if "arg" in name else dtype)
            np.testing.assert_array_equal(wide(result), getattr(np, name)(wide(values)))


@pytest.mark.parametrize("shape", [(3, 2, 9000), pytest.param((50, 5, 100), marks=pytest.mark.slow)])
def test_every_axis(target, shape):
    x = sample("int16", shape)[::-1]
    for axis in (0, -1, *[1, None] * (shape[0] == 50)):
        np.testing.assert_array_equal(wf.argmax(x, axis), x.argmax(axis), strict=True)


def test_an_operator_that_does_not_commute(target):
    rng = np.random.default_rng(0)
    for n in (3000, 40_000):
        x = rng.integers(1, 1000, (2, n), np.int32) * (rng.random((2, n)) < 0.3)
        x[0, n // 3 :] = 0
        assert wf.reduce(x, latest_nonzero, 0, axis=1).tolist() == [row[row != 0][-1] for row in x]


def test_float_sums_are_accurate_and_the_same_on_every_run():
    x = np.random.default_rng(0).random(100_000, np.float32)
    sums = set()
    for seed in range(2):
        with wf.target("sim", seed=seed):
            sums.add(wf.sum(x))
    assert len(sums) == 1
    np.testing.assert_allclose([*sums, wf.sum(x)], x.sum(dtype=np.float64), rtol=1e-6)


def test_out_sets_the_dtype_and_may_overlap():
    x = np.arange(60, dtype=np.int32).reshape(3, 20)
    expected = x.sum(1)
    out = x[::-1, 0]
    assert wf.sum(x, 1, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_unusual_chips(unusual_chip):
    x = sample("float64", 20_000)
    assert wf.argmax(x) == x.argmax()


@pytest.mark.parametrize(
    "shape",
    [(2100, 3), (70, 1030), *(pytest.param(x, marks=pytest.mark.slow) for x in [(3, 1100, 9), (2, 40)])],
)
def test_rows_that_lie_side_by_side(target, shape):
    rng, axis = np.random.default_rng(0), len(shape) - 2
    x = rng.integers(-50, 50, shape).astype(np.float32) * (rng.random(shape) < 0.3)
    np.testing.assert_array_equal(wf.sum(x, axis), x.sum(axis), strict=True)
    last = np.take_along_axis(x, shape[axis] - 1 - (np.flip(x, axis) != 0).argmax(axis, keepdims=True), axis)
    np.testing.assert_array_equal(wf.reduce(x, latest_nonzero, 0, axis), last.squeeze(axis))
    x[..., -1, 1] = np.nan
    np.testing.assert_array_equal(wf.argmax(x, axis), x.argmax(axis), strict=True)


@pytest.mark.parametrize("seed", range(3))
def test_any_layout_and_axis(seed):
    rng = np.random.default_rng(seed)
    for dtype in rng.choice(["float16", "float32", "float64", "int8", "int64"], 2):
        shape = rng.permutation([rng.integers(1, 4), rng.integers(2, 40), rng.integers(300, 1300)])
        x = (
            rng.integers(-2, 3, shape)
            .astype(dtype)[:, :, :: rng.choice([1, -2])]
            .transpose(rng.permutation(3))
        )
        axis = int(rng.integers(3))
        for name in ("sum", "min", "argmin"):
            np.testing.assert_array_equal(getattr(wf, name)(x, axis), getattr(np, name)(wide(x), axis))


@pytest.mark.parametrize("dtype", ["float16", pytest.param("float32", marks=pytest.mark.slow)])
def test_an_axis_of_a_few_elements(target, dtype):
    for n in (1, 2, 3, 4, 5):
        x = np.random.default_rng(n).integers(-2, 3, (n, 70)).astype(dtype)
        x[-1, 3] = np.nan
        for values, axis in ((x, 0), (x.T.copy(), 1)):
            np.testing.assert_array_equal(wf.argmax(values, axis), values.argmax(axis), strict=True)
            np.testing.assert_array_equal(wf.mean(values, axis), wide(values).mean(axis).astype(dtype))


@pytest.mark.parametrize("shape", [(0, 3), (1500, 21), (9, 40_000), (40, 20, 5)])
def test_a_mean_divides_by_the_whole_axis(target, shape):
    x = np.random.default_rng(0).integers(0, 5, (*shape[:-1], shape[-1] + 1)).astype(np.float32)[..., 1:]
    for axis in (0, -1):
        with np.errstate(invalid="ignore"):
            expected = x.sum(axis) / np.float32(shape[axis])
        np.testing.assert_array_equal(wf.mean(x, axis), expected, strict=True)


def test_coalesced_views_share_the_memory_and_pair_the_same_elements():
    rng = np.random.default_rng(0)
    for _ in range(300):
        shape = rng.integers(1, 5, rng.integers(1, 5))
        whole = np.arange(np.prod(shape + 1)).reshape(shape + 1)
        x = whole[
            tuple(
                slice(None, *[(None,), (-1,), (None, -1), (None, 2), (1,)][k])
                for k in rng.integers(0, 5, len(shape))
            )
        ]
        x, axis = x.transpose(rng.permutation(x.ndim)), int(rng.integers(x.ndim))
        copy, totals = np.zeros(x.shape, int), np.zeros(np.delete(x.shape, axis), int)
        (rows, copy_rows, row_totals, nothing), _ = wf.coalesced((x, copy, totals, None), axis)
        copy_rows[...], row_totals[...] = rows, rows.sum(-1)
        assert nothing is None and np.array_equal(copy, x) and np.array_equal(totals, x.sum(axis))


def test_coalescing_merges_what_is_contiguous():
    x = np.zeros((2, 3, 4, 5, 6))
    for values, axis, shape, closer in [
        (x, 2, (6, 30, 4), 1),
        (x, 4, (120, 6), 0),
        (x[..., :5], 0, (60, 5, 2), 2),
        (x.T, 4, (360, 2), 1),
    ]:
        (rows,), found = wf.coalesced((values,), axis)
        assert (rows.shape, found) == (shape, closer)


def test_out_may_be_a_field_of_packed_records():
    x = np.arange(72, dtype=np.float32).reshape(4, 3, 6)
    records = np.zeros(4, [("sums", "f4", 3), ("running", "f4", (3, 6)), ("flag", "u1")])
    wf.sum(x, 2, out=records["sums"])
    wf.cumsum(x, 2, out=records["running"])
    np.testing.assert_array_equal(records["sums"], x.sum(2))
    np.testing.assert_array_equal(records["running"], x.cumsum(2))
