"""`kernel.reproducible`, against sums that are rounded once."""

import math

import numpy as np
import pytest
from gradients_of import check_adjoint
from numpy.testing import assert_allclose, assert_array_equal

import warpfit as wf


@wf.kernel
def add_up(terms, bins, out, counts):
    for i in wf.grid(len(terms)):
        wf.atomic_add(out, bins[i], terms[i])
        wf.atomic_add(counts, bins[i], 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_order_gives_the_same_bits(target, dtype):
    rng = np.random.default_rng(0)
    bins = rng.integers(0, 7, 3000)
    terms = (rng.normal(size=3000) * np.array([1, 1e-30, 1e30, 1e-42, 0, 1, 1])[bins]).astype(dtype)
    terms[np.flatnonzero(bins == 5)[:2]], terms[np.flatnonzero(bins == 6)[:2]] = np.inf, (np.inf, -np.inf)
    found = []
    for order in (np.arange(3000), rng.permutation(3000)):
        out, counts = np.zeros(14, dtype)[::-2], np.zeros(7, np.int32)
        add_up.reproducible(terms[order], bins[order], out, counts)
        assert_array_equal(counts, np.bincount(bins))
        found.append(out)
    assert_array_equal(*found)
    exact = [math.fsum(terms[bins == k]) for k in range(6)]
    assert_allclose(found[0], [*exact, np.nan], rtol=2 * np.finfo(dtype).eps)


def test_it_adds_to_what_is_there():
    add_up.reproducible(np.float16([1, 2]), np.array([1, 1]), out := np.float16([5, 6]), np.zeros(2, int))
    assert out.tolist() == [5, 9]


def test_of_an_adjoint(target):
    @wf.kernel
    def gather(x, index, out, moved):
        for i in wf.grid(len(out)):
            moved[len(out) - 1 - i] = x[index[i, 0]] ** 2
            for k in range(3):
                out[i] += x[index[i, k]] * x[k]

    rng = np.random.default_rng(0)
    x, index = rng.normal(size=5), rng.integers(0, 5, (40, 3))
    check_adjoint(gather, x, index, np.ones(40), np.ones(40), adjoint=gather.adjoint.reproducible)


def test_a_sum_that_is_read_is_refused():
    @wf.kernel
    def running(x, total):
        for i in wf.grid(len(x)):
            x[i] = wf.atomic_add(total, 0, x[i])

    with pytest.raises(wf.CompileError, match="cannot be made reproducible"):
        running.reproducible(np.ones(3), np.ones(1))
