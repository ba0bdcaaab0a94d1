import numpy as np
import pytest
from detections import greedy_detections, load_list
from numpy.testing import assert_allclose, assert_array_equal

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
