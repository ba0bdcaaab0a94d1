"""Views, updates in place, and who owns a result."""

import copy
import itertools
import operator
import random

import numpy as np
import pytest

import warpfit as wf

X = np.arange(12, dtype=np.int32).reshape(3, 4)


def through_an_alias(x):
    y = z = x * 2
    z -= x[0]
    return y


def through_views_of_views(x):
    y = x + 1
    y.T[::-2][:, 1:] *= 10
    for row in y:
        row += row[-1]
    return y


def seen_by_an_earlier_view(x):
    y = x.copy()
    column, element, before = y[:, 1], y[0, 1], y + 0
    y <<= 2
    return column, element, before


def by_assignment(x):
    y = x * 3
    y[1:] = y[:-1]
    y[0, ::3] = 2.9
    y[..., None, 2] = x[None, :, :1] * 0.5
    y[1, 1] += 7
    y[5:] = 0
    return y


def by_out(x):
    y = x - 1
    assert np.multiply(y[0], 5, out=y[1:]).shape == (2, 4)
    return y


def not_through_copies(x):
    y, total = x + 1, x.sum()
    for other in (+y, y.astype(y.dtype), copy.copy(y), y.sum(()), y[0, 0], total):
        other += 1
    return y, total


def in_the_arrays_dtype(x):
    small, mask = x.astype(np.int8), x > 2
    small += x * 100
    mask *= x < 9
    return small, mask


def of_an_array_that_is_not_traced(x):
    weights = np.ones(4, np.int32)
    y = x * weights
    weights[1:] *= 2
    return y + weights


@pytest.mark.parametrize(
    "function",
    [
        through_an_alias,
        through_views_of_views,
        seen_by_an_earlier_view,
        by_assignment,
        by_out,
        not_through_copies,
        in_the_arrays_dtype,
        of_an_array_that_is_not_traced,
    ],
)
def test_an_update_means_what_it_does_in_numpy(function):
    found, expected = (x if isinstance(x, tuple) else (x,) for x in (wf.fuse(function)(X), function(X)))
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_an_element_of_compute_updates_its_own_arrays():
    def row(x, k, i):
        total = x[0] * 0
        total += x[i]
        total[k[i]] = -i
        return total

    k = np.array([3, 0, 1])
    fused = wf.fuse(lambda x, k: wf.compute(3, lambda i: row(x, k, i)))
    np.testing.assert_array_equal(fused(X, k), [row(X, k, i) for i in range(3)])
    with pytest.raises(IndexError, match="index 4 on an axis of extent 4"):
        fused(X, k + 1)


def random_updates(seed):
    def function(x):
        rng, arrays = random.Random(seed), [x + 1, x * 2]

        def view(y):
            steps = [slice(rng.choice([None, 1, -2]), None, rng.choice([1, 2, -1])) for _ in y.shape]
            ways = [lambda: y.T, lambda: y[tuple(steps)], lambda: y[None], lambda: y[..., : rng.randrange(4)]]
            return rng.choice(ways + [lambda: y[-1, ...]] * bool(y.ndim and y.size))()

        for _ in range(4):
            arrays.append(y := view(rng.choice(arrays)))
            value = rng.choice([3, x.max(), y[(slice(None, None, -1),) * y.ndim]])
            rng.choice([operator.iadd, operator.imul, lambda y, z: operator.setitem(y, ..., z)])(y, value)
        return arrays

    return function


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 8))])
def test_random_updates(seed):
    function = random_updates(seed)
    for actual, wanted in zip(wf.fuse(function)(X), function(X), strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@wf.fuse
def bump(x):
    x += 1


def from_an_element(x):
    y = x + 1
    return wf.compute(3, lambda i: operator.iadd(y[i], 1))


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (bump, wf.CompileError, r"cannot update an argument.*x\.copy\(\)"),
        (lambda x: bump(x + 1), wf.CompileError, "cannot update an argument"),
        (lambda x: operator.imul(x.T[1:], 2), wf.CompileError, "cannot update an argument"),
        (lambda x: operator.setitem(x, (0, 0), 1), wf.CompileError, "cannot update an argument"),
        (lambda x: np.add(x, 1, out=x), wf.CompileError, "cannot update an argument"),
        (lambda x: operator.iadd(np.zeros(4), x[0]), wf.CompileError, "that it did not compute"),
        (from_an_element, wf.CompileError, "have no order"),
        (lambda x: operator.itruediv(x + 1, 2), TypeError, "cannot update an array of int32.*astype"),
        (lambda x: operator.iadd(x[0] + 1, x), ValueError, r"\(3, 4\) cannot update.*\(4,\)"),
        (lambda x: operator.setitem(x + 1, 0, x[:, 0]), ValueError, r"\(3,\) cannot update.*\(4,\)"),
        (lambda x: operator.setitem(x + 1, x > 0, 0), TypeError, "wf.where"),
        (lambda x: operator.setitem(x.sum(), ..., 0), TypeError, "one number"),
    ],
)
def test_an_update_that_cannot_be_made_is_refused(function, error, words):
    with pytest.raises(error, match=words) as caught:
        wf.fuse(function)(X)
    assert isinstance(caught.value, wf.Error)


def test_results_share_no_memory():
    def function(x):
        y = x + 1
        return [y, y, x + 1, y.T, y[1:], x, x, x[:], X, X, y.sum(0), y.sum(0)]

    results = wf.fuse(function)(X)
    for actual, wanted in zip(results, function(X), strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([X, *results], 2))


def test_nor_do_those_of_a_fused_function_within_another():
    twice = wf.fuse(lambda x: (x, x))

    @wf.fuse
    def outer(x):
        first, second = twice(x)
        first += 1
        return second

    np.testing.assert_array_equal(outer(X), X)
