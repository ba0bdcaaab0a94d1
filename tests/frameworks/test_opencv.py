"""`warpfit.compat.opencv` beside OpenCV."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import warpfit as wf
from warpfit.compat import opencv as ours

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]
dnn = pytest.importorskip("cv2").dnn

RNG = np.random.default_rng(0)
BOXES = np.c_[RNG.integers(0, 30, (400, 2)), RNG.integers(1, 11, (400, 2))]  # so that many IoUs are a tenth
SCORES, CLASSES = RNG.integers(0, 20, 400) / 20, RNG.integers(0, 3, 400)


def assert_same(name, *args, **options):
    actual, expected = (getattr(x, name)(*args, **options) for x in (ours, dnn))
    assert type(actual) is type(expected)
    assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("threshold", [0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 1])
def test_upright(threshold):
    assert_same("NMSBoxes", BOXES.tolist(), SCORES.tolist(), 0.3, threshold)
    assert_same("NMSBoxes", BOXES, SCORES.astype(np.float32), 0.1, threshold, top_k=90)
    assert_same("NMSBoxesBatched", BOXES, SCORES, CLASSES, 0.45, threshold)


def test_nothing_is_an_empty_tuple():
    assert_same("NMSBoxes", BOXES, SCORES, 2, 0.5)
    for name in ("NMSBoxes", "NMSBoxesRotated"):
        assert_same(name, [], [], 0.1, 0.5)


def test_rotated():
    rows = np.random.default_rng(1).uniform([0, 0, 2, 2, 0], [150, 150, 40, 40, 180], (200, 5)).astype("f4")
    boxes = [((x, y), (width, height), angle) for x, y, width, height, angle in rows.tolist()]
    assert_same("NMSBoxesRotated", boxes, SCORES[:200], 0.1, 0.3)


@pytest.mark.parametrize("method", [1, 2])
def test_soft(method):
    args = BOXES.tolist(), np.random.default_rng(2).random(400), 0.2, 0.3, 150, 0.4, method
    (scores, indices), expected = ours.softNMSBoxes(*args), dnn.softNMSBoxes(*args)
    assert_array_equal(indices, expected[1], strict=True)
    assert_allclose(scores, expected[0], rtol=1e-5)


def test_a_threshold_that_falls_is_refused():
    assert_same("NMSBoxes", BOXES, SCORES, 0.1, 0.5, 0.9)
    with pytest.raises(wf.ArgumentError, match=r"eta is 0\.9"):
        ours.NMSBoxes(BOXES, SCORES, 0.1, 0.7, 0.9)
