import numpy as np
import pytest
from dialects import any_corners, by_class, conformance_cases, from_centres, upright
from numpy.testing import assert_array_equal

import warpfit as wf
from warpfit.compat.onnx import non_max_suppression

OPTIONS = ("max_output_boxes_per_class", "iou_threshold", "score_threshold", "center_point_box")


@pytest.mark.parametrize("case", conformance_cases("onnx-nms.json"))
def test_onnxs_own_cases(case):
    arrays = (np.array(case[name], np.float32) for name in ("boxes", "scores"))
    assert non_max_suppression(*arrays, *map(case.get, OPTIONS)).tolist() == case["selected_indices"]


def random_input(seed, images=2, classes=3, n=700):
    scores = np.random.default_rng(seed).integers(-9, 9, (images, n, classes)).astype(np.float32) / 10
    return any_corners((images, n), seed), scores.transpose(0, 2, 1)


@pytest.mark.parametrize("floor", [0.3, pytest.param(None, marks=pytest.mark.slow)])
def test_against_a_plain_loop(target, floor):
    boxes, scores = random_input(0)
    for most, threshold, centred in (
        (2**63 - 1, 0.3, 0),
        (40, 0.0, 0),
        (600, 0.5, 1),
        (0, 0.5, 0),
        (-1, 0.5, 0),
    ):
        corners = from_centres(boxes) if centred else upright(boxes)
        expected = by_class(corners, scores, most, lambda iou, t=threshold: iou > np.float32(t), floor)
        assert_array_equal(
            non_max_suppression(boxes, scores, most, threshold, floor, centred), expected, strict=True
        )


@pytest.mark.unchecked
def test_long_lists_with_no_limit(target):
    boxes, scores = random_input(0, 2, 2, 1300)
    expected = by_class(upright(boxes), scores, 1300, lambda iou: iou > np.float32(0.5), 0.1)
    assert_array_equal(non_max_suppression(boxes, scores, 2**63 - 1, 0.5, 0.1), expected)


@pytest.mark.parametrize("shape", [(0, 2, 5), (2, 0, 5), (2, 2, 0)])
def test_nothing_to_select(shape):
    assert non_max_suppression(*random_input(0, *shape), 5).shape == (0, 3)


def test_numbers_may_be_arrays_of_one_element():
    arrays, numbers = random_input(1, n=50), (np.array([4]), np.array(0.2, np.float32), [0.1])
    assert_array_equal(non_max_suppression(*arrays, *numbers), non_max_suppression(*arrays, 4, 0.2, 0.1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scores": np.ones((2, 5, 3))}, r"pass \(batch, boxes, 4\) and \(batch, classes, boxes\)"),
        ({"iou_threshold": 1.5}, r"an IoU lies in \[0, 1\]"),
        ({"iou_threshold": np.ones(2)}, r"iou_threshold has shape \(2,\); pass one number"),
        ({"max_output_boxes_per_class": 2.5}, "is a float; pass one integer"),
        ({"center_point_box": 2}, "pass 0 for corners or 1 for centres"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(wf.Error, match=message):
        non_max_suppression(**{"boxes": np.ones((2, 5, 4)), "scores": np.ones((2, 3, 5))} | changes)


def onnxruntime_nms(boxes, scores, most, threshold, floor, centred):
    helper, runtime = pytest.importorskip("onnx.helper"), pytest.importorskip("onnxruntime")
    feed = {"boxes": boxes, "scores": np.ascontiguousarray(scores), "most": np.array([most])}
    feed |= {
        name: np.array([x], np.float32) for name, x in (("iou", threshold), ("floor", floor)) if x is not None
    }
    inputs = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for k, x in feed.items()
    ]
    node = helper.make_node("NonMaxSuppression", list(feed), ["rows"], center_point_box=centred)
    graph = helper.make_graph([node], "nms", inputs, [helper.make_empty_tensor_value_info("rows")])
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 11)])
    return runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(
        None, feed
    )[0]


@pytest.mark.slow
@pytest.mark.frameworks
@pytest.mark.unchecked
def test_against_onnxruntime(target):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        boxes, scores = random_input(seed, *rng.integers(1, 4, 2), rng.choice([1, 30, 900]))
        boxes *= rng.choice([1, 0.1, 1e-3])
        boxes[:, ::13, seed % 4], scores[:, :, ::11] = rng.choice([np.nan, np.inf, 1]), -np.inf
        options = int(rng.choice([1, 20, 10**9])), seed % 11 / 10, (None, 0.0, 0.3)[seed % 3], seed // 30
        assert_array_equal(
            non_max_suppression(boxes, scores, *options), onnxruntime_nms(boxes, scores, *options), f"{seed=}"
        )
