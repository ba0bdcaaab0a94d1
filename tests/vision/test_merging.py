import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shapes import FLAT, clusters, corners_of, load_oriented

import warpfit as wf


@pytest.mark.unchecked
def test_sliced_detections_group_as_in_sahi(target):
    data = load_oriented("sliced_a")
    boxes, scores, classes = data["boxes"], data["scores"], data["classes"]
    indices, owners, merged = wf.merge_boxes(boxes, scores, 0.5, idxs=classes, measure="ios")
    assert_array_equal(np.sort(indices), np.sort(data["greedy_keep"]))
    assert_array_equal(owners, data["greedy_owner"])
    groups = [boxes[owners == k] for k in indices]
    assert_array_equal(merged, [[*x[:, :2].min(0), *x[:, 2:].max(0)] for x in groups])


@pytest.mark.parametrize("box_format", [*FLAT, "xyzwlha"])
def test_an_enclosing_box_holds_its_group_tightly(box_format):
    rng = np.random.default_rng(0)
    boxes, scores = clusters(200, box_format, rng), rng.random(200, np.float32)
    indices, owners, merged = wf.merge_boxes(boxes, scores, 0.2, box_format=box_format)
    is_alone = np.bincount(owners)[indices] == 1
    assert_array_equal(merged[is_alone], boxes[indices[is_alone]])
    assert 10 < is_alone.sum() < len(indices) - 10
    for k, box in zip(indices[~is_alone], merged[~is_alone], strict=True):
        around, inside = (corners_of(x, box_format) @ [1, 1j] for x in (box[None], boxes[owners == k]))
        edges = np.roll(around, -1) - around
        depths = ((inside.reshape(-1, 1) - around) / (edges / abs(edges))).imag
        assert_allclose(depths.min(0), 0, atol=1e-3)
        if box_format in ("cxcywha", "xyzwlha"):
            assert box[-1] == boxes[k, -1]
        if box_format == "xyzwlha":
            z, height = boxes[owners == k][:, [2, 5]].T
            ends = (z - height / 2).min(), (z + height / 2).max()
            assert_allclose([box[2] - box[5] / 2, box[2] + box[5] / 2], ends, atol=1e-4)


def test_an_average_is_weighted_by_score(target):
    rng = np.random.default_rng(0)
    boxes, scores = clusters(200, "xyxy", rng), rng.random(200, np.float32)
    indices, owners, merged, count = wf.merge_boxes_padded(boxes, scores, 0.2, combine="average")
    means = [np.average(boxes[owners == k], 0, scores[owners == k]) for k in indices[:count]]
    assert_allclose(merged[:count], means, atol=1e-4)
    assert_array_equal(indices[:count], wf.nms(boxes, scores, 0.2))
    assert (indices[count:] == -1).all() and not merged[count:].any()


@pytest.mark.parametrize(
    ("box_format", "boxes", "mean"),
    [
        ("cxcywha", [[0, 0, 8, 4, 0.1], [1, 0, 4, 12, 0.5 + 1.5 * np.pi]], [0.25, 0, 9, 4, 0.2]),
        (
            "xyzwlha",
            [[0, 0, 0, 8, 4, 2, 3.1], [0, 0, 1, 8, 4, 6, 3.1 - 2 * np.pi]],
            [0, 0, 0.25, 8, 4, 3, 3.1],
        ),
        (
            "quad",
            [[[0, 0], [8, 0], [8, 8], [0, 8]], [[12, 8], [8, 0], [0, 0], [0, 8]]],
            [[0, 0], [8, 0], [9, 8], [0, 8]],
        ),
    ],
)
def test_an_average_does_not_depend_on_how_a_shape_is_spelled(box_format, boxes, mean):
    found = wf.merge_boxes(
        np.array(boxes, float), np.array([3.0, 1]), 0.1, box_format=box_format, combine="average"
    )
    assert_allclose(found.boxes, [mean])


def test_scores_that_cannot_be_weights_leave_the_kept_box():
    boxes = np.array([[0, 0, 4, 4], [1, 0, 5, 4]], np.float32)
    for scores in ([-1, -2], [0, 0], [np.inf, 1], [1, -1]):
        assert_array_equal(wf.merge_boxes(boxes, np.float32(scores), 0.3, combine="average").boxes, boxes[:1])


@pytest.mark.parametrize("shape", [(0, 4), (0,)])
def test_no_boxes(target, shape):
    assert [x.shape for x in wf.merge_boxes(np.zeros(shape), np.zeros(0), 0.5)] == [(0,), (0,), shape]
