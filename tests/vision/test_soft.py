import numpy as np
import pytest
from detections import greedy_nms, load_list, plain_soft_nms
from hard_lists import a_class_each, far_outlier, hard_list, nan_and_infinite, tiny_and_image_sized

import warpfit as wf


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sigma": 0.1, "score_threshold": 0.2},
        {"method": "linear"},
        {"method": "linear", "iou_threshold": 0.6, "max_detections": 25},
    ],
    ids=str,
)
def test_real_detections(target, options):
    data = load_list("deploy_group")
    indices, scores = wf.soft_nms(data["boxes"], data["scores"], **options)
    expected = plain_soft_nms(data["boxes"], data["scores"], **options)
    np.testing.assert_array_equal(indices, expected[0], strict=True)
    np.testing.assert_allclose(scores, expected[1], rtol=1e-5, strict=True)


@pytest.mark.unchecked
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_linear_decay_is_exact_among_ties_and_hostile_numbers(target, dtype):
    rng = np.random.default_rng(0)
    corner = rng.integers(0, 80, (1100, 2))
    boxes = np.c_[corner, corner + rng.choice([-1, 0, *range(5, 15), np.nan, np.inf], (1100, 2))].astype(
        dtype
    )
    scores = rng.choice([*np.linspace(-1, 1, 21), np.nan, np.inf, -np.inf], 1100).astype(dtype)
    options = {"method": "linear", "score_threshold": -0.5}
    found, expected = wf.soft_nms(boxes, scores, **options), plain_soft_nms(boxes, scores, **options)
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.unchecked
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "kind", [far_outlier, tiny_and_image_sized, nan_and_infinite], ids=lambda x: x.__name__
)
def test_long_lists_round_as_if_picked_in_turn(target, kind, dtype):
    boxes, scores, _ = hard_list(kind, 1500)
    boxes[7] = 0, 0, 200, 200  # it has more picked neighbours than a warp has lanes
    boxes, scores = boxes.astype(dtype), np.round(scores, 2).astype(dtype)
    for options in ({"iou_threshold": 0, "score_threshold": -1}, {"max_detections": 400}):
        found = wf.soft_nms(boxes, scores, method="linear", **options)
        for result, wanted in zip(found, plain_soft_nms(boxes, scores, "linear", **options), strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.unchecked
def test_long_lists_that_one_block_takes_over(target):
    """In the first, every box is near every other. The second has scores that rise."""
    crowd, (boxes, scores, _) = hard_list(a_class_each, 4000)[:2], hard_list(far_outlier, 1100)
    for arrays, floor in ((crowd, 0.001), ((boxes, scores - 0.5), -0.4)):
        options = {"method": "linear", "score_threshold": floor}
        for result, wanted in zip(
            wf.soft_nms(*arrays, **options), plain_soft_nms(*arrays, **options), strict=True
        ):
            np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.slow
def test_a_long_list_is_clean_under_the_checker(target):
    boxes, scores, _ = hard_list(far_outlier, 1100)
    found, expected = wf.soft_nms(boxes, scores, method="linear"), plain_soft_nms(boxes, scores, "linear")
    np.testing.assert_array_equal(found.indices, expected[0])


def test_a_narrow_gaussian_is_hard_nms():
    data = load_list("deploy_group")
    found = wf.soft_nms(data["boxes"], data["scores"], sigma=1e-30)
    np.testing.assert_array_equal(found.indices, greedy_nms(data["boxes"], data["scores"], 0))


def test_no_boxes():
    indices, scores = wf.soft_nms(np.zeros((0, 4)), np.zeros(0, np.float16))
    assert (indices.shape, indices.dtype, scores.shape, scores.dtype) == ((0,), np.int64, (0,), np.float16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "hard"}, "method is 'hard'; pass one of 'linear', 'gaussian'"),
        ({"sigma": 0}, "sigma is 0; pass a positive number"),
        ({"score_threshold": None}, "score_threshold is a NoneType"),
        ({"max_detections": -3}, "max_detections is -3"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(wf.Error, match=message):
        wf.soft_nms(np.zeros((3, 4)), np.zeros(3), **options)
