import numpy as np
import pytest
from dtypes import assert_same

import warpfit as wf

rng = np.random.default_rng(0)


@wf.fuse
def blur(image):
    def near(k, extent):
        return [wf.maximum(k - 1, 0), k, wf.minimum(k + 1, extent - 1)]

    def around(i, j):
        return sum(image[y, x] for y in near(i, image.shape[0]) for x in near(j, image.shape[1]))

    return wf.compute(image.shape, around)


def blurred(image):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, "edge"), (3, 3))
    return windows.sum((2, 3))


def test_a_stencil_that_repeats_the_edge(target):
    image = rng.integers(0, 99, (13, 37))
    assert_same(blur(image), blurred(image))


@pytest.mark.slow
def test_only_a_stencil_of_a_stencil_is_stored():
    image = rng.integers(0, 99, (13, 37))
    for function, expected, launches in [
        (wf.fuse(lambda x: blur(x * 2 + 1) - x), blurred(image * 2 + 1) - image, 1),
        (wf.fuse(lambda x: blur(blur(blur(x)))), blurred(blurred(blurred(image))), 3),
    ]:
        assert_same(function(image), expected)
        assert len(function.compile(image).kernels) == launches


def test_pairwise_iou(target):
    def iou(xp, a, b):
        (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = a, b
        width = xp.maximum(xp.minimum(ax2, bx2) - xp.maximum(ax1, bx1), 0)
        overlap = width * xp.maximum(xp.minimum(ay2, by2) - xp.maximum(ay1, by1), 0)
        return overlap / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - overlap)

    @wf.fuse
    def pairwise(a, b):
        return wf.compute((len(a), len(b)), lambda i, j: iou(wf, a[i], b[j]))

    a, b = (np.sort(rng.random((n, 2, 2), np.float32), axis=1).reshape(n, 4) for n in (19, 70))
    assert_same(pairwise(a, b), iou(np, a.T[:, :, None], b.T[:, None, :]))


CASES = {
    "product": (lambda x, k: wf.compute((6, 6), lambda i, j: wf.sum(x[i] * x[:, j])), lambda x, k: x @ x),
    "diagonal": (lambda x, k: wf.compute(6, lambda i: x[i, i]), lambda x, k: x.diagonal()),
    "lookup": (lambda x, k: wf.compute(len(k), lambda i: x[k[i]]), lambda x, k: x[k]),
    "totals": (lambda x, k: wf.compute(len(k), lambda i: x.sum(1)[k[i]]), lambda x, k: x.sum(1)[k]),
    "constant": (lambda x, k: wf.compute((2, 3), lambda i, j: 7), lambda x, k: np.full((2, 3), 7)),
    "mask": (lambda x, k: wf.where(wf.compute(x.shape, lambda i, j: i >= j), x, 0), lambda x, k: np.tril(x)),
    "corner": (lambda x, k: wf.compute((1, 3), lambda i, j: x[i, j] + i), lambda x, k: x[:1, :3]),
    "nested": (
        lambda x, k: wf.compute(6, lambda i: wf.compute(3, lambda j: x[i, 2 * j]).max()),
        lambda x, k: x[:, ::2].max(1),
    ),
    "tuple": (lambda x, k: wf.compute(4, lambda i: (i, i * i))[1], lambda x, k: np.arange(4) ** 2),
}


@pytest.mark.parametrize("name", CASES)
def test_results_defined_by_index(name):
    x, k = rng.integers(-9, 9, (6, 6)), np.array([3, 1, 0, 3, 5], np.int8)
    with wf.target("sim"):
        assert_same(wf.fuse(CASES[name][0])(x, k), CASES[name][1](x, k))


@pytest.mark.parametrize(
    "index", [np.s_[1:, ::2], np.s_[-1], np.s_[..., None, 3:0:-2], np.s_[2, :, -4], np.s_[None, 9:]], ids=str
)
def test_basic_indexing(index):
    x = rng.integers(0, 99, (3, 4, 5))
    with wf.target("sim"):
        of_argument, of_result = wf.fuse(lambda x: (x[index], (x.transpose(2, 0, 1) + 1)[index]))(x)
    np.testing.assert_array_equal(of_argument, x[index], strict=True)
    np.testing.assert_array_equal(of_result, (x.transpose(2, 0, 1) + 1)[index], strict=True)
