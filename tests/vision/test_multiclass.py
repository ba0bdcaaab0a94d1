import numpy as np
import pytest
from detections import greedy_detections, load_list
from numpy.testing import assert_allclose, assert_array_equal
from shapes import clusters, corners_of

import warpfit as wf
from warpfit.vision.device import head_serial, head_tiles


def random_head(images, anchors, classes, per_class=False, box_type="float32", score_type="float16"):
    """With many ties, among scores and between IoUs and thresholds."""
    rng = np.random.default_rng(anchors)
    shape = (images, anchors, *[classes] * per_class, 2)
    corner = rng.integers(0, 60, shape)
    boxes = np.concatenate([corner, corner + rng.integers(0, 30, shape)], -1).astype(box_type)
    values = [*np.linspace(-2, 2, 41), -0.0, np.nan, np.inf, -np.inf]
    return boxes, rng.choice(values, (images, anchors, classes)).astype(score_type)


def check(boxes, scores, **options):
    options = {"score_threshold": 0.5, "iou_threshold": 0.3} | options
    found, expected = wf.multiclass_nms(boxes, scores, **options), greedy_detections(boxes, scores, **options)
    for name in ("count", "indices", "classes", "boxes"):
        assert_array_equal(getattr(found, name), expected[name], name, strict=True)
    assert found.scores.dtype == scores.dtype
    assert_allclose(found.scores, expected["scores"], rtol=1e-3 if options.get("sigmoid") else 0)


@pytest.mark.unchecked
@pytest.mark.parametrize("prefix", ["deploy", "eval"])
def test_a_real_head(target, prefix):
    data = load_list("head_batch4")
    found = wf.multiclass_nms(
        data["boxes"],
        data["scores"],
        score_threshold=float(data[f"{prefix}_score_threshold"]),
        iou_threshold=float(data[f"{prefix}_iou_threshold"]),
        multi_label=prefix == "eval",
    )
    assert_array_equal(found.count, data[f"{prefix}_count"])
    assert_array_equal(found.indices, data[f"{prefix}_anchor"])
    assert_array_equal(found.classes, data[f"{prefix}_class"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_detections": 7, "box_format": "xywh", "background_class": 0},
        {"max_detections": 2000, "box_format": "cxcywh", "iou_threshold": 0.9},
        {"class_agnostic": True, "sigmoid": True, "score_threshold": 0.6},
        {"max_detections": 0},
        {"score_threshold": np.inf},
    ],
    ids=str,
)
def test_options(target, options):
    check(*random_head(2, 100, 24), **options)


@pytest.mark.parametrize("class_agnostic", [False, True])
@pytest.mark.parametrize("quota", [0, 2, 30])
def test_a_quota_for_each_class_of_best_labels(target, quota, class_agnostic):
    boxes, scores = random_head(2, 1300, 3, per_class=True)
    check(
        boxes,
        scores,
        max_per_class=quota,
        class_agnostic=class_agnostic,
        multi_label=False,
        background_class=1,
    )


def crowded_head(images, anchors, classes):
    """Enough boxes survive for the spatial hash to be used."""
    boxes, scores = random_head(images, anchors, classes, score_type="float32")
    return boxes + np.tile(np.random.default_rng(0).integers(0, 5, (images, anchors, 2)) * 70, 2).astype(
        "f4"
    ), scores


@pytest.mark.unchecked
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 1500, 4), {"max_detections": 1100, "score_threshold": 1.2}),
        ((1, 1500, 4), {"max_detections": 3000, "background_class": 1, "score_threshold": -1}),
        ((2, 1100, 24), {"max_detections": 1030}),  # more candidates than the list has room for
        ((2, 1500, 4), {"max_detections": 2000, "class_agnostic": True, "iou_threshold": 0.6}),
        ((2, 1500, 4), {"max_detections": 2000, "score_threshold": np.inf}),
        ((3, 1500, 4), {"max_detections": 2000, "max_per_class": 280, "score_threshold": 1.2}),
        ((2, 1500, 4), {"max_per_class": 9, "class_agnostic": True}),
    ],
    ids=str,
)
def test_many_detections(target, shape, options):
    check(*crowded_head(*shape), **options)


@pytest.mark.slow
def test_many_detections_are_clean_under_the_checker(target):
    check(*crowded_head(2, 1100, 3), max_detections=1100, max_per_class=400, score_threshold=1.0)


@pytest.mark.unchecked
@pytest.mark.parametrize("most", [300, pytest.param(1100, marks=pytest.mark.slow)])
def test_thresholds_for_each_class(target, most):
    rng, head = np.random.default_rng(0), crowded_head(2, 700, 19)
    floors, ious = rng.uniform(0.8, 0.9, 19), rng.choice([0, 0.1, 0.3, 0.7, 1], 19)
    check(*head, score_threshold=floors.tolist(), iou_threshold=ious, sigmoid=True, max_detections=most)


@pytest.mark.unchecked
@pytest.mark.parametrize(
    ("box_format", "measure", "is_shared", "most"),
    [
        ("cxcywha", "iou", True, 300),
        *[
            pytest.param(*x, marks=pytest.mark.slow)
            for x in [
                ("quad", "ios", False, 1500),
                ("cxcywh", "probiou", True, 1500),
                ("xywh", "ios", True, 50),
            ]
        ],
    ],
)
def test_other_shapes_and_measures_agree_with_a_list(target, box_format, measure, is_shared, most):
    rng, options = np.random.default_rng(0), {"box_format": box_format, "measure": measure}
    boxes = clusters(2 * 800 * (1 if is_shared else 3), box_format, rng)
    boxes, scores = boxes.reshape(2, 800, *[3] * (not is_shared), -1), rng.random((2, 800, 3), np.float32)
    found = wf.multiclass_nms(
        boxes, scores, score_threshold=0.5, iou_threshold=0.2, max_detections=most, **options
    )
    for image in range(2):
        anchors, classes = (scores[image] > 0.5).nonzero()
        listed = boxes[image, anchors] if is_shared else boxes[image, anchors, classes]
        with wf.target("cpu"):
            keep = wf.batched_nms(listed, scores[image, anchors, classes], classes, 0.2, **options)[:most]
        assert found.count[image] == len(keep)
        assert_array_equal(found.indices[image, : len(keep)], anchors[keep])
        assert_array_equal(found.classes[image, : len(keep)], classes[keep])
        upright = listed.shape[1] == 4
        expected = corners_of(listed, box_format)[:, ::2].reshape(-1, 4) if upright else listed
        assert_array_equal(found.boxes[image], np.pad(expected[keep], [(0, most - len(keep)), (0, 0)]))


def yolo_views(boxes, scores):
    tensor = np.concatenate([boxes, scores], -1).transpose(0, 2, 1).copy()
    tensor.flags.writeable = False
    return tensor[:, :4].mT, tensor[:, 4:].mT


@pytest.mark.parametrize("multi_label", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_views_of_a_yolo_tensor(target, multi_label):
    head = random_head(2, 75, 19, score_type="float32")
    check(*yolo_views(*head), box_format="cxcywh", multi_label=multi_label)


@pytest.mark.parametrize("layout", [yolo_views, lambda *dense: dense], ids=["views", "dense"])
def test_lone_candidates_at_the_ends_of_strips(target, layout):
    strip = head_serial.STRIP
    boxes, scores = random_head(2, 2 * strip + 5, 3, score_type="float32")
    scores[:] = 0
    for k, anchor in enumerate([0, strip - 1, strip, 2 * strip - 1, 2 * strip, 2 * strip + 4]):
        scores[k % 2, anchor, k % 3] = 1
    check(*layout(boxes, scores), box_format="cxcywh")


@pytest.mark.unchecked
@pytest.mark.parametrize("tied", [False, True])
def test_every_score_passes_and_few_boxes_survive(target, tied):
    boxes, scores = random_head(1, head_tiles.SHORTLIST // 16, 24)
    check(boxes, np.ones_like(scores) if tied else scores, score_threshold=-np.inf, class_agnostic=True)


@pytest.mark.slow
@pytest.mark.parametrize("types", [("float16", "float64"), ("float64", "float32"), ("bfloat16", "bfloat16")])
def test_dtypes(target, types):
    check(*random_head(2, 200, 17, False, *types), max_per_class=20)


@pytest.mark.parametrize("shape", [(0, 8, 8), (2, 0, 8), (2, 8, 0)])
def test_nothing_to_detect(target, shape):
    check(*random_head(*shape))


def test_out_is_filled_even_where_it_is_an_input(target):
    boxes, scores = random_head(2, 100, 24)
    options = {"score_threshold": 0.5, "iou_threshold": 0.3, "max_detections": 100}
    expected = wf.multiclass_nms(boxes, scores, **options)
    out = expected._make(np.full_like(array, 9) for array in expected)._replace(boxes=boxes)
    found = wf.multiclass_nms(boxes, scores, **options, out=out)
    for given, result, wanted in zip(out, found, expected, strict=True):
        assert result is given
        assert_array_equal(result, wanted)


BOXES, SCORES = random_head(2, 5, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": SCORES[0]}, r"scores has shape \(5, 3\), not \(images, anchors, classes\)"),
        ({"boxes": BOXES.mT}, r"boxes has shape \(2, 4, 5\).*swap the last two axes"),
        ({"boxes": BOXES.astype(int)}, "boxes holds int64"),
        ({"score_threshold": np.nan}, "score_threshold is nan"),
        ({"score_threshold": 3, "sigmoid": True}, r"with sigmoid=True a score lies in \[0, 1\]"),
        ({"iou_threshold": 45}, "iou_threshold is 45"),
        ({"iou_threshold": [0.5, 45, 0.5]}, r"iou_threshold\[1\] is 45"),
        ({"score_threshold": [0.5, 0.5]}, r"score_threshold has shape \(2,\).* each of the 3 classes"),
        ({"iou_threshold": [0.5] * 3, "class_agnostic": True}, "pass one number as iou_threshold"),
        ({"boxes": np.zeros((2, 5, 5))}, "pass box_format='cxcywha'"),
        ({"max_detections": -1}, "max_detections is -1"),
        ({"max_per_class": 2.5}, "max_per_class is a float"),
        ({"box_format": "yxyx"}, "box_format is 'yxyx'; pass one of 'xyxy'"),
        ({"background_class": 3}, "background_class is 3, but scores has 3 classes"),
        ({"out": (BOXES,)}, "out must be a tuple of 5 arrays"),
        ({"out": (BOXES,) * 5}, "out.count holds float32"),
        (
            {
                "boxes": np.broadcast_to(0.0, (1, 1 << 20, 4)),
                "scores": np.broadcast_to(0.0, (1, 1 << 20, 1024)),
            },
            "an image has 1,073,741,824 scores",
        ),
    ],
)
def test_bad_input_names_its_cause(change, message):
    arguments = {"boxes": BOXES, "scores": SCORES, "score_threshold": 0.5, "iou_threshold": 0.5}
    with pytest.raises(wf.Error, match=message):
        wf.multiclass_nms(**arguments | change)


@pytest.mark.slow
def test_unusual_chips(unusual_chip):
    check(*random_head(2, 100, 24))
