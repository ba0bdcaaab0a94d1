"""Searching only nearby cells must lose no pair, whatever the boxes."""

import numpy as np
import pytest
from detections import greedy_nms, load_list
from hard_lists import HARD, chain, far_outlier, hard_list
from hypothesis import HealthCheck, given, settings, strategies as st

import warpfit as wf

each_hard_list = pytest.mark.parametrize("kind", HARD, ids=lambda kind: kind.__name__)


def check(boxes, scores, classes, threshold):
    labels = np.zeros(len(boxes), np.int64) if classes is None else classes
    keep = wf.batched_nms(boxes, scores, labels, threshold)
    np.testing.assert_array_equal(keep, greedy_nms(boxes, scores, threshold, classes))


@each_hard_list
def test_hard_lists(target, always_in_cells, kind):
    for threshold in (0.0, 0.5):
        check(*hard_list(kind, 700), threshold)


def test_classes_that_share_a_bucket_stay_apart(target, always_in_cells):
    boxes, scores = np.tile(np.float32([0, 0, 5, 5]), (900, 1)), np.linspace(1, 0, 900, dtype=np.float32)
    keep = wf.batched_nms(boxes, scores, np.arange(900) % 600 << 40, 0.5)
    np.testing.assert_array_equal(keep, np.arange(600))


@pytest.mark.slow
def test_unusual_chips(unusual_chip, always_in_cells):
    for kind in (far_outlier, chain):
        check(*hard_list(kind, 700), 0.3)


@pytest.mark.slow
@pytest.mark.unchecked
@each_hard_list
def test_long_hard_lists(target, kind):
    check(*hard_list(kind, 20_000), 0.5)


@pytest.mark.unchecked
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 2**32),
    scale=st.sampled_from([0, 0, 0, -0.6, -0.55, -0.5, -0.4, -0.1, 0.1, 0.45, 0.48, 0.95]),
    stretch=st.sampled_from([0, 0, 0.05, 0.5]),
    offset=st.sampled_from([0, -50, 1e6, -1e7, 1e15]),
    spread=st.sampled_from([0, 1, 4]),
    threshold=st.sampled_from([0, 1e-9, 1e-3, 0.05, 0.25, 0.3, 0.5, 0.7, 0.999, 1]),
)
def test_any_scale_shape_and_threshold(
    target, always_in_cells, dtype, seed, scale, stretch, offset, spread, threshold
):
    """Each box has a twin whose IoU with it is within rounding of the threshold, in one of several ways."""
    rng, n = np.random.default_rng(seed), 400
    corner, size = (
        rng.integers(0, 200, (n, 2)) + offset,
        2.0 ** (3 + rng.integers(-spread, spread + 1, (n, 2))),
    )
    size *= rng.choice([1, 1, 0.999, 1.5], (n, 2))
    boxes, share = np.c_[corner, corner + size], threshold + rng.choice([0, 1e-7, 1e-3], n)
    twins, axis, way = boxes.copy(), rng.integers(0, 2, n), rng.integers(0, 3, n)
    rows, length = np.arange(n), size[np.arange(n), axis]
    slide = length * (1 - share) / (1 + share)
    twins[rows, axis] += np.choose(way, [slide, length * (1 - share), 0])
    twins[rows, axis + 2] += np.choose(way, [slide, 0, length * (share - 1)])
    if seed % 2:
        boxes[0], twins[0] = 1e13 * np.array([[1, 1, 3, 3], [2, 1, 4, 3]])  # far from the rest
    exponents = np.finfo(dtype).maxexp * (scale + np.array([stretch, -stretch] * 2))
    with np.errstate(all="ignore"):
        both = (np.r_[boxes, twins] * 2.0**exponents).astype(dtype)
    check(both, rng.random(2 * n).astype(dtype), np.tile(rng.integers(-1, 1, n), 2), threshold)


@pytest.mark.slow
@pytest.mark.unchecked
def test_the_longest_size_class(target):
    data = load_list("mosaic_coco")
    n, keep = len(data["boxes"]), data["keep_by_class"]
    boxes, scores = np.tile(data["boxes"], (2, 1)), np.tile(data["scores"], 2)
    found = wf.batched_nms(boxes, scores, np.r_[data["classes"], ~data["classes"]], 0.5)
    expected = np.r_[keep, keep + n]
    np.testing.assert_array_equal(found, expected[np.lexsort((expected, -scores[expected]))])
