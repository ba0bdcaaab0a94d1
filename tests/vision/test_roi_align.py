"""RoIAlign and its backward pass, against a matrix of weights."""

import numpy as np
import pytest
import sampled
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import warpfit as wf
from warpfit.vision.roi import roi_align_backward

TOLERANCES = {np.float16: 1e-3, bfloat16: 8e-3, np.float32: 2e-5, np.float64: 1e-12}
slow = pytest.mark.slow


def last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, 3)), 3, 1)


LAYOUTS = {"first": lambda x: x, "last": last, "gaps": lambda x: np.repeat(x[::-1], 2, 3)[::-1, :, :, ::2]}


def inputs(channels, count, dtype=np.float32, shape=(13, 37)):
    rng = np.random.default_rng(0)
    corners = rng.uniform(-8, (2 * shape[1], 2 * shape[0]), (count, 2))
    boxes = np.c_[rng.integers(0, 2, count), corners, corners + np.exp(rng.uniform(-1, 4, (count, 2)))]
    return rng.normal(size=(2, channels, *shape)).astype(dtype), boxes.astype(
        np.promote_types(dtype, np.float32)
    )


def assert_near(found, expected):
    assert_allclose(found.astype(float), expected, *[TOLERANCES[found.dtype.type]] * 2)


@pytest.mark.parametrize(
    ("layout", "channels", "count", "size", "ratio", "aligned", "dtype"),
    [
        ("first", 136, 21, (7, 7), 2, True, np.float32),
        ("last", 8, 9, (9, 6), -1, False, np.float16),
        pytest.param("first", 19, 1, (9, 10), 2, False, np.float32, marks=slow),
        ("gaps", 3, 2, (2, 3), 3, True, np.float64),
        pytest.param("last", 5, 9, (1, 1), 1, True, np.float32, marks=slow),
        pytest.param("first", 5, 30, (3, 3), -1, True, bfloat16, marks=slow),
    ],
)
def test_upright(target, layout, channels, count, size, ratio, aligned, dtype):
    x, boxes = inputs(channels, count, dtype)
    x = LAYOUTS[layout](x)
    found = wf.roi_align(x, boxes, size, 0.5, ratio, aligned)
    assert (
        found.dtype == dtype
        and (last(found).strides if layout == "last" else found.copy().strides)[1] == found.strides[1]
    )
    assert_near(found, sampled.roi_align(x, boxes, size, 0.5, ratio, aligned))
    expected = sampled.roi_align_gradient(found, x.shape, boxes, 0.5, ratio, aligned)
    assert_near(
        roi_align_backward(found, x, boxes, (*size, max(ratio, 0), aligned, 0), layout == "gaps", 0.5),
        expected,
    )


@pytest.mark.parametrize(("ratio", "clockwise"), [(0, False), pytest.param(2, True, marks=slow)])
def test_rotated(target, ratio, clockwise):
    x, boxes = inputs(8, 30)
    boxes = np.c_[boxes[:, :3], boxes[:, 3:] - boxes[:, 1:3], np.linspace(-4, 4, 30, dtype=np.float32)]
    options = 0.5, ratio, not clockwise, -1 if clockwise else 1
    found = wf.roi_align_rotated(x, boxes, (3, 4), 0.5, ratio, not clockwise, clockwise)
    assert_near(found, sampled.roi_align(x, boxes, (3, 4), *options))
    gradient = roi_align_backward(found, x, boxes, (3, 4, *options[1:]), False, 0.5)
    assert_near(gradient, sampled.roi_align_gradient(found, x.shape, boxes, *options))


def test_a_pyramid(target):
    features, boxes = [inputs(8, 0, shape=(24 >> k, 40 >> k))[0] for k in range(3)], inputs(8, 60)[1]
    sides = np.sqrt(np.prod(boxes[:, 3:] - boxes[:, 1:3], 1))
    levels = np.clip(np.floor(2 + np.log2(sides / 8)) - 1, 0, 2).astype(int)
    found = wf.pyramid_roi_align(features, boxes, 3, 0.5, 2, canonical_scale=8, canonical_level=2)
    for k, x in enumerate(features):
        assert_near(
            found[levels == k], sampled.roi_align(x, boxes[levels == k], (3, 3), 0.5 ** (k + 1), 2, False)
        )


def test_a_pixel_that_is_not_finite_reaches_only_the_bins_that_weigh_it():
    x = np.ones((1, 8, 4, 4), np.float32)
    x[0, :, 0, 0] = np.inf
    found = wf.roi_align(x, np.float32([[0, -8, -8, 4, 4]]), 3, sampling_ratio=2)
    assert not found[0, :, 0].any() and not np.isnan(found).any()


def test_the_result_follows_each_calls_layout():
    x, boxes = inputs(8, 3)
    for layout in ("first", "first", "first", "last", "last", "first"):
        assert wf.unit_axis(wf.roi_align(LAYOUTS[layout](x), boxes, 2)) == (1 if layout == "last" else 3)


def test_a_list_of_each_images_boxes():
    x, boxes = inputs(8, 9)
    boxes = boxes[np.argsort(boxes[:, 0])]
    each = [boxes[boxes[:, 0] == k, 1:] for k in range(2)]
    assert_array_equal(wf.roi_align(x, each, [2, 3]), wf.roi_align(x, boxes, (2, 3)))


@pytest.mark.parametrize("turn", [0, 1])
def test_boxes_that_are_nowhere_give_zeros_and_huge_ones_take_no_longer(target, turn):
    x = last(np.ones((2, 8, 5, 6), np.float32))
    boxes = np.tile(np.float32([0, 1, 1, 3, 3, 0.3])[: 5 + turn], (12, 1))
    boxes[:4, 0], boxes[4:8, 1], boxes[8:10, 4] = (
        (-1, 2, 1e30, np.nan),
        (np.nan, np.inf, -1e30, 900),
        (np.nan, 1e20),
    )
    boxes[7, 3], boxes[10, 1:5] = 903 - 900 * turn, (0, 0, 1e7, 1e7)
    found = (wf.roi_align_rotated if turn else wf.roi_align)(x, boxes, 2, aligned=True)
    assert not found[:10].any() and 0 < found[10].sum() < 1e-9 and found[11].all()
    gradient = roi_align_backward(np.ones_like(found), x, boxes, (2, 2, 0, 1, turn), False, 1.0)
    assert gradient.sum() == pytest.approx(found.sum())


@pytest.mark.parametrize("shape", [(0, 8, 5, 6), (2, 0, 5, 6), (2, 8, 0, 6)])
def test_nothing(shape):
    x, boxes = np.ones(shape, np.float32), inputs(8, 3)[1]
    assert_array_equal(wf.roi_align(x, boxes, 2), np.zeros((3, shape[1], 2, 2)))
    assert wf.roi_align(x, boxes[:0], 2).shape == (0, shape[1], 2, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, b: wf.roi_align(x, b[:, 1:], 2), "a row of image, x1, y1, x2, y2"),
        (lambda x, b: wf.roi_align_rotated(x, b, 2), "image, cx, cy, width, height, angle"),
        (lambda x, b: wf.roi_align(x[0], b, 2), "'N', 'C', 'H', 'W'"),
        (lambda x, b: wf.roi_align(x.astype(int), b, 2), "not floats"),
        (lambda x, b: wf.roi_align(x, b, 0), "output_size is 0"),
        (lambda x, b: wf.roi_align(x, b, (1, 2, 3)), "a height and a width"),
        (lambda x, b: wf.roi_align(x, b, 2, sampling_ratio=10**6), "at most 1024"),
        (lambda x, b: wf.roi_align(x, [1, 2], 2), "for each image"),
        (lambda x, b: wf.pyramid_roi_align(x, b, 2), "a list of 1 to 6"),
        (lambda x, b: wf.pyramid_roi_align([x, x[:, :2]], b, 2), "levels differ"),
        (lambda x, b: wf.pyramid_roi_align([x], b, 2, 0.0), "positive"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(wf.Error, match=message):
        call(*inputs(8, 3))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 9])  # of boxes: too few to copy the features for, and enough
def test_unusual_chips(unusual_chip, count):
    x = np.random.default_rng(0).random((1, 40, 20, 20))
    boxes = np.array([[0, k, 1, 9 + k, 15.5] for k in range(count)])
    actual = wf.roi_align(x, boxes, 7, sampling_ratio=1)
    with wf.target("cpu"):
        np.testing.assert_allclose(actual, wf.roi_align(x, boxes, 7, sampling_ratio=1), rtol=1e-12)
