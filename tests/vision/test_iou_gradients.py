"""The backward pass of `wf.box_iou`, against its finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import warpfit as wf
from warpfit.vision.pairs import box_iou_backward

slow = pytest.mark.slow


def boxes(box_format, count, seed):
    rng = np.random.default_rng(seed)
    centres, sides, angles = (
        rng.uniform(0, 3, (count, 3)),
        rng.uniform(1, 4, (count, 3)),
        rng.uniform(-4, 4, (count, 1)),
    )
    angles[:4] = [[0], [0], [np.pi / 2], [0.3]]  # so that some edges are parallel
    if box_format == "quad":
        corners = np.array([[-1, -1], [1, 1], [1, -1], [-1, 1]]) * rng.uniform(0.5, 2, (count, 4, 2))
        return corners + centres[:, None, :2]
    if box_format == "xyzwlha":
        return np.c_[centres, sides, angles]
    flat = np.c_[centres[:, :2], sides[:, :2] + centres[:, :2] * (box_format == "xyxy"), angles]
    return flat if box_format == "cxcywha" else flat[:, :4]


@pytest.mark.parametrize(
    ("box_format", "measure"),
    [
        ("xyxy", "iou"),
        ("cxcywha", "iou"),
        *[pytest.param(*x, marks=slow) for x in [("cxcywh", "ios"), ("cxcywha", "probiou"), ("quad", "iou")]],
        *[pytest.param("xyzwlha", x, marks=slow) for x in ("iou", "bev")],
    ],
)
def test_each_shape(box_format, measure):
    pair, options = (
        [boxes(box_format, 9, 0), boxes(box_format, 7, 1)],
        {"box_format": box_format, "measure": measure},
    )
    weights, found = np.random.default_rng(2).normal(size=(9, 7)), wf.box_iou(*pair, **options)
    assert (found > 0).mean() > 0.3
    for x, gradient in zip(
        pair, box_iou_backward(weights, *pair, found, box_format, measure, False), strict=True
    ):
        for place in np.ndindex(x.shape):
            losses, original = [], x[place]
            for x[place] in (original + 1e-7, original - 1e-7):
                losses.append((weights * wf.box_iou(*pair, **options)).sum())
            x[place] = original
            assert_allclose(gradient[place], (losses[0] - losses[1]) / 2e-7, atol=1e-6)


def test_shared_edges_and_boxes_that_are_nothing(target):
    a = np.float32([[0, 0, 2, 2, 0], [5, 5, 2, 3, 1], [0, 0, 0, 1, 0], [np.nan, 0, 1, 1, 0]])
    b = np.float32([[1, 0, 2, 2, 0], [5, 5, 2, 3, 1], [0, 0, 1, 1, 0], [0, 0, 1, 1, 0]])
    found = wf.box_iou(a, b, box_format="cxcywha", paired=True)
    of_a, of_b = box_iou_backward(np.ones(4, np.float32), a, b, found, "cxcywha", "iou", True)
    assert_allclose(
        of_a[0, :4], [4 / 9, 0, 1 / 9, 0], atol=1e-6
    )  # of I / (A + B - I), at the mean of both sides
    assert not of_a[1:].any() and not of_b[1:].any()
