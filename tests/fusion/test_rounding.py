"""Halves are computed in float32, and rounded where they are stored or converted."""

import ml_dtypes
import numpy as np
import pytest
from dtypes import assert_same

import warpfit as wf

each_half = pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])


def steps(xp, a, b, scale):
    squares = a * a
    squares += b
    return [
        (a + b) - a,
        squares / 100_000,
        a * scale / scale,
        abs(-(a * b)) * b,
        xp.where((a * 1e-9) * 1e-2, a, b),
        xp.maximum(a + b, 0).max() - a,
        (a * b).astype(np.float32),
        a + b > a,
    ]


@each_half
def test_only_results_are_rounded(half):
    a, b = (np.random.default_rng(0).normal(size=(2, 99)) * [[300], [0.1]]).astype(half)
    expected = steps(np, a.astype(np.float32), b.astype(np.float32), 1e6)
    found = wf.fuse(steps)(wf, a, b, 1e6)
    assert [x.dtype for x in found] == [half] * 6 + [np.float32, bool]
    for actual, wanted in zip(found, expected, strict=True):
        assert_same(actual, wanted.astype(actual.dtype))


@each_half
def test_astype_rounds(half):
    a, b = np.array([[4096, 1], [1, 1]], half)
    assert wf.fuse(lambda a, b: (a + b).astype(a.dtype) - a)(a, b).tolist() == [0, 1]


def test_what_passes_between_launches_is_not_rounded():
    @wf.fuse
    def function(x):
        thrice = (x * 1000)[::-1][::-1] * 3
        return thrice[::-1] / x.sum(0) / x.sum(1, keepdims=True) * 100

    x = np.full((300, 300), 250, np.float16)
    assert len(function.compile(x).kernels) > 1
    assert_same(function(x), np.full(x.shape, 750_000 / 75_000**2 * 100, np.float16))


def test_a_stored_half_meets_a_python_float_as_in_numpy():
    x = np.array([0.1, 0.05], np.float16)
    equal, greatest = wf.fuse(lambda x: (x == 0.1, x.max() == 0.1))(x)
    assert (equal.tolist(), greatest) == ([True, False], True)


def test_one_rounding_keeps_the_packed_instructions():
    x = np.empty(64, np.float16)
    source = wf.fuse(lambda a, b: (wf.relu(a + b), a * b)).compile(x, x, target="sm_90").source
    assert "__hadd2_rn" in source
    assert "__hmul2_rn" in source
