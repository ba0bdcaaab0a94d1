import numpy as np
import pytest
from detections import greedy_nms
from dialects import from_centres
from numpy.testing import assert_array_equal

import warpfit as wf
from warpfit.compat.ultralytics import non_max_suppression


def random_prediction(images=2, classes=5, extra=3, anchors=700):
    rng = np.random.default_rng(0)
    boxes, scores = (
        rng.integers(0, 40, (images, 4, anchors)),
        rng.integers(0, 20, (images, classes, anchors)) / 20,
    )
    return np.concatenate([boxes, scores, rng.random((images, extra, anchors))], 1, dtype=np.float32)


def plain(
    channels, conf_thres=0.25, iou_thres=0.45, nc=0, classes=None, agnostic=False, multi_label=False, **limits
):
    """One image's rows, and their anchors."""
    boxes, scores, extra = np.split(channels.T, [4, 4 + nc if nc else len(channels)], 1)
    is_best = np.arange(scores.shape[1]) == scores.argmax(1)[:, None]
    is_wanted = classes is None or np.isin(np.arange(scores.shape[1]), classes)
    anchors, labels = np.nonzero((scores > conf_thres) & (is_best | multi_label) & is_wanted)
    best = np.argsort(-scores[anchors, labels], kind="stable")[: limits.get("max_nms")]
    anchors, labels = anchors[best], labels[best]
    rows = np.c_[
        from_centres(boxes)[anchors], scores[anchors, labels], labels.astype(scores.dtype), extra[anchors]
    ]
    keep = greedy_nms(rows[:, :4], rows[:, 4], iou_thres, None if agnostic else labels)[
        : limits.get("max_det", 300)
    ]
    return rows[keep], anchors[keep]


def check(prediction, **options):
    found, anchors = non_max_suppression(prediction, return_idxs=True, **options)
    assert len(found) == len(anchors) == len(prediction)
    for image, channels in enumerate(prediction):
        rows, sources = plain(channels.astype(np.promote_types(channels.dtype, "f4")), **options)
        assert_array_equal(found[image], rows, strict=True)
        assert_array_equal(anchors[image], sources, strict=True)


@pytest.mark.parametrize("multi_label", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_options(target, multi_label):
    for options in (
        {"nc": 5, "classes": [0, 3, 99]},
        {"nc": 5, "classes": range(5), "agnostic": True, "iou_thres": 0.1, "max_nms": 520},
        {"nc": 8, "classes": [1], "conf_thres": 0.9, "max_det": 7},
        {"nc": 5, "classes": []},
    ):
        check(random_prediction(), multi_label=multi_label, **options)


def test_defaults_halves_and_empty_heads():
    prediction = random_prediction(extra=0)
    for given in (prediction, prediction.astype(np.float16), prediction[:, :, :0], prediction[:0]):
        check(given)
    found = non_max_suppression(
        (prediction, "what the loss needs"), labels=[[], []], max_time_img=0, max_wh=1
    )
    assert_array_equal(found[1], plain(prediction[1])[0])


def test_max_det_is_the_seventh_argument():
    assert len(non_max_suppression(random_prediction(), 0.25, 0.45, None, False, False, 3)[0]) == 3


def test_an_end_to_end_head_is_only_filtered(target):
    rows = random_prediction(classes=2, extra=2, anchors=50).swapaxes(1, 2).copy()
    rows[..., 5] = np.arange(50) % 4
    found, places = non_max_suppression(rows, 0.3, classes=[1, 3], max_det=9, end2end=True, return_idxs=True)
    for image, given in enumerate(rows):
        expected = np.flatnonzero((given[:, 4] > np.float32(0.3)) & (given[:, 5] % 2 == 1))[:9]
        assert_array_equal(places[image], expected)
        assert_array_equal(found[image], given[expected], strict=True)
    assert_array_equal(non_max_suppression(rows[..., :6])[0], rows[0, rows[0, :, 4] > 0.25, :6])


def probiou(boxes):
    """From the Bhattacharyya distance of each pair of Gaussians, by linear algebra."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    axes = np.stack([np.c_[cos, sin] * boxes[:, 2:3], np.c_[-sin, cos] * boxes[:, 3:4]], 2)
    each = axes @ axes.swapaxes(1, 2) / 12
    mean, apart, sizes = (each[:, None] + each) / 2, boxes[:, None, :2] - boxes[:, :2], np.linalg.det(each)
    distance = np.einsum("abi,abij,abj->ab", apart, np.linalg.inv(mean), apart) / 8
    distance += np.log(np.linalg.det(mean) / np.sqrt(np.outer(sizes, sizes))) / 2
    return 1 - np.sqrt(np.maximum(1 - np.exp(-distance), 0))


@pytest.mark.parametrize("anchors", [150, pytest.param(900, marks=[pytest.mark.slow, pytest.mark.unchecked])])
def test_in_an_oriented_head_a_box_that_is_dropped_still_suppresses(target, anchors):
    prediction = random_prediction(classes=2, extra=1, anchors=anchors)
    prediction[:, 2:4] = prediction[:, 2:4] / 4 + 2
    found, sources = non_max_suppression(prediction, nc=2, rotated=True, max_det=90, return_idxs=True)
    for image, channels in enumerate(prediction):
        rows, ranked = plain(channels, iou_thres=1, nc=2, max_det=None)
        rows[:, :4] = channels[:4, ranked].T
        matches = (probiou(rows[:, [0, 1, 2, 3, 6]].astype(float)) > 0.45) & (rows[:, 5:6] == rows[:, 5])
        keep = np.flatnonzero(~np.triu(matches, 1).any(0))
        assert not np.triu(matches, 1)[keep].any(0)[np.setdiff1d(range(len(rows)), keep)].all()
        assert_array_equal(sources[image], ranked[keep[:90]])
        assert_array_equal(found[image], rows[keep[:90]], strict=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rotated": True}, "pass their number as nc"),
        ({"end2end": True, "prediction": np.ones((1, 9, 5))}, r"pass \(batch, boxes, 6 \+ extra\)"),
        ({"labels": [np.ones((1, 5))]}, "labels is not supported"),
        ({"prediction": np.ones((1, 6000, 85))}, "like YOLOv5's"),
        ({"prediction": np.ones((1, 1000, 85)), "nc": 80}, "like YOLOv5's"),
        ({"prediction": np.ones((84, 100))}, r"pass \(batch, 4 \+ classes \+ extra, anchors\)"),
        ({"nc": 9}, r"pass \(batch, 4 \+ 9 \+ extra"),
        ({"conf_thres": 25}, r"conf_thres is 25, but a score lies in \[0, 1\]"),
        ({"classes": ["person"]}, "a class is a str"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(wf.Error, match=message):
        non_max_suppression(**{"prediction": random_prediction()} | changes)
