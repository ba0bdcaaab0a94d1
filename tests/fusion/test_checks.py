"""Subscripts stay inside their arrays, and Python's integers inside their neighbours' types."""

import operator

import numpy as np
import pytest

import warpfit as wf

X = np.arange(10, 16)


def gather(index, shape=6):
    return wf.fuse(lambda x, k: wf.compute(shape, lambda *at: x[index(k, *at)]))


@pytest.mark.parametrize(
    ("index", "shape", "bad"),
    [
        (lambda k, i: i, 7, 6),
        (lambda k, i: i + k, 6, 7),
        (lambda k, i: 4 - i, 6, -1),
        (lambda k, i: i * np.int32(2), 4, 6),
        (lambda k, i, j: k * i - j + 1, (3, 3), -1),
        (lambda k, i: wf.compute(6, lambda j: i + j)[::-1][0], 2, 6),
        (lambda k, i: -7, 1, -7),
    ],
)
def test_an_affine_index_is_refused_before_anything_is_compiled(index, shape, bad):
    words = rf"test_checks.py:\d+: index {bad} on an axis of extent 6"
    with pytest.raises(IndexError, match=words) as caught:
        gather(index, shape).compile(X, 2, target="sm_90")
    assert isinstance(caught.value, wf.CheckError)


@pytest.mark.parametrize(
    "index",
    [
        lambda k, i: -2,
        lambda k, i: 2 * i - i,
        lambda k, i: (i - k) % 6,
        lambda k, i: wf.maximum(i - 1, 0) // 2,
        lambda k, i: abs(i - k),
    ],
)
def test_what_the_host_proves_costs_the_kernel_nothing(index, monkeypatch):
    assert "out of bounds" not in gather(index).compile(X, 2, target="cpu").source
    found = gather(index)(X, 2)
    monkeypatch.setattr(wf, "maximum", max)
    assert found.tolist() == [X[index(2, i)] for i in range(6)]


def test_a_guard_by_where_is_refused_with_a_spelling_that_works():
    with pytest.raises(IndexError, match=r"computes both sides: write x\[wf.maximum\(i - 1, 0\)\]"):
        wf.fuse(lambda x: wf.compute(6, lambda i: wf.where(i > 0, x[i - 1], 0)))(X)
    shifted = wf.fuse(lambda x: wf.compute(6, lambda i: wf.where(i > 0, x[wf.maximum(i - 1, 0)], 0)))
    assert shifted(X).tolist() == [0, *X[:-1]]


@pytest.mark.parametrize("where", ["cpu", "sim"])  # a GPU would lose its context
def test_an_index_from_an_array_is_checked_in_the_kernel(where):
    lookup = gather(lambda k, i: k[i], 3)
    with wf.target(where):
        assert lookup(X, np.array([5, 0, 2])).tolist() == [15, 10, 12]
        for bad in (-1, 6, 2**32 + 1):
            with pytest.raises(wf.CheckError, match=rf"test_checks.py:\d+: index {bad} on .* extent 6"):
                lookup(X, np.array([0, bad, 1]))


@pytest.mark.parametrize(
    "source", [lambda x: x[:1], lambda x: x[:0], lambda x: wf.compute(3, lambda i: 7), lambda x: x[:3] * 2]
)
def test_so_is_one_that_its_source_has_no_use_for(source):
    lookup = wf.fuse(lambda x, k: wf.compute(len(k), lambda i: source(x)[k[i]]).sum())
    with wf.target("cpu"), pytest.raises(IndexError, match=r"index [03] on"):
        lookup(X, np.array([0] * 40 + [3], np.uint64))


def test_no_elements_means_no_subscripts():
    @wf.fuse
    def nothing(x):
        steps = wf.compute(len(x), lambda i: x[i + 1] - x[0])
        return steps, wf.compute((3, 0), lambda i, j: x[i + 100]).sum(1)

    with wf.target("sim"):
        assert [x.tolist() for x in nothing(X[:0])] == [[], [0, 0, 0]]


def assigned(x, k):
    y = x.copy()
    y[1:] = k
    return y


@pytest.mark.parametrize(
    ("dtype", "k"), [("uint8", 256), ("uint8", -1), ("int16", 40_000), ("int32", 2**31), ("int64", 2**63)]
)
def test_an_int_that_does_not_fit_is_refused(dtype, k):
    x = np.ones(3, dtype)
    operations = [operator.add, operator.floordiv, operator.and_, operator.pow, np.minimum, assigned]
    operations += [lambda x, k: k - x, lambda x, k: wf.where(x > 0, x, k), lambda x, k: operator.imul(+x, k)]
    for operation in operations:
        for function in (operation, lambda x, _, operation=operation: operation(x, k)):
            with pytest.raises(OverflowError, match=rf"{k} does not fit in {dtype}.*astype") as caught:
                wf.fuse(function).compile(x, k)
            assert isinstance(caught.value, wf.CheckError)


def test_a_length_or_an_index_must_fit_too():
    x = np.ones(300, np.int8)
    with pytest.raises(OverflowError, match="300 does not fit"):
        wf.fuse(lambda x: x * len(x))(x)
    with pytest.raises(OverflowError, match="299 does not fit"):
        wf.fuse(lambda x: wf.compute(300, lambda i: i + x[i]))(x)
    squares = wf.fuse(lambda x: wf.compute(x.shape, lambda i: (i * i - i) * x[i]))
    assert squares(x[:12])[-1] == 110
    with wf.target("cpu"), pytest.raises(OverflowError, match="132 does not fit"):
        squares(x[:13])


@pytest.mark.parametrize(
    ("dtype", "fits", "beyond"),
    [("int8", -128, 256 + 5), ("uint32", 2**32 - 1, -1), ("uint64", 2**63, 2**70)],
)
def test_ints_give_numpys_values_and_dtypes(dtype, fits, beyond):
    def function(x, k, far):
        return x + k, k * x, np.maximum(x, k), x < far, x == far, far >= x

    x = np.array([0, 5, np.iinfo(dtype).max], dtype)
    for actual, wanted in zip(wf.fuse(function)(x, fits, beyond), function(x, fits, beyond), strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
