import numpy as np
import pytest
from detections import LISTS, edge_cases, greedy_nms, load_list

import warpfit as wf


def suppress(boxes, scores, classes, threshold):
    return (
        wf.nms(boxes, scores, threshold)
        if classes is None
        else wf.batched_nms(boxes, scores, classes, threshold)
    )


def random_boxes(n, seed=0, dtype=np.float32):
    """On a coarse grid, so that ties and IoUs right at the threshold are common."""
    rng = np.random.default_rng(seed)
    corner = rng.integers(-40, 40, (n, 2))
    boxes = np.c_[corner, corner + rng.integers(-1, 20, (n, 2))].astype(dtype)
    return boxes, rng.integers(-9, 9, n).astype(dtype), rng.integers(-2, 2, n) << 40


@pytest.mark.parametrize(
    "name",
    [
        *LISTS[:4],
        pytest.param(LISTS[4], marks=pytest.mark.slow),
        *(pytest.param(x, marks=[pytest.mark.slow, pytest.mark.unchecked]) for x in LISTS[5:]),
    ],
)
def test_real_detections(target, name):
    data = load_list(name)
    for classes, expected in ((None, data["keep"]), (data["classes"], data["keep_by_class"])):
        keep = suppress(data["boxes"], data["scores"], classes, float(data["iou_threshold"]))
        np.testing.assert_array_equal(keep, expected, strict=True)


@pytest.mark.parametrize("name", LISTS[5:])
def test_large_real_detections_on_the_cpu(name):
    data = load_list(name)
    keep = wf.batched_nms(data["boxes"], data["scores"], data["classes"], float(data["iou_threshold"]))
    np.testing.assert_array_equal(keep, data["keep_by_class"])


@pytest.mark.parametrize("n", [300, 4500])
def test_the_cpus_own_algorithms_are_clean_under_the_checker(n):
    boxes, scores, classes = random_boxes(n)
    with wf.target("sim", chip="cpu"):
        keep = wf.batched_nms(boxes, scores, classes, 0.3)
    np.testing.assert_array_equal(keep, greedy_nms(boxes, scores, 0.3, classes))


@pytest.mark.parametrize("case", edge_cases(), ids=lambda case: case["name"])
def test_edge_cases(target, case):
    keep = suppress(case["boxes"], case["scores"], case["classes"], case["iou_threshold"])
    np.testing.assert_array_equal(keep, case["keep"], strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sizes_around_every_tile_boundary(target, dtype):
    for n in (2, 31, 32, 33, 255, 256, 257, 511, 512, 513, 768, 1025):
        boxes, scores, classes = random_boxes(n, seed=n, dtype=dtype)
        threshold = (0.0, 0.2, 0.3, 0.5)[n % 4]
        keep = wf.batched_nms(boxes, scores, classes, threshold)
        np.testing.assert_array_equal(keep, greedy_nms(boxes, scores, threshold, classes))


@pytest.mark.parametrize(
    "n", [0, 100, 1500, pytest.param(9000, marks=[pytest.mark.slow, pytest.mark.unchecked])]
)
def test_score_thresholds_limits_and_padding(target, n):
    boxes, scores, classes = random_boxes(n)
    scores[::17] = np.nan
    passing = np.flatnonzero(scores > -5)
    survivors = passing[greedy_nms(boxes[passing], scores[passing], 0.5, classes[passing])]
    for most in (None, 0, 20, 600, n + 5):
        options, expected = {"score_threshold": -5, "max_detections": most}, survivors[:most]
        np.testing.assert_array_equal(wf.batched_nms(boxes, scores, classes, 0.5, **options), expected)
        padded, count = wf.nms_padded(boxes, scores, 0.5, idxs=classes, **options)
        assert count == len(expected)
        assert padded.tolist() == [*expected, *[-1] * ((n if most is None else most) - count)]


def test_unusual_chips(unusual_chip):
    boxes, scores, classes = random_boxes(400)
    np.testing.assert_array_equal(
        suppress(boxes, scores, classes, 0.2), greedy_nms(boxes, scores, 0.2, classes)
    )


def test_a_score_threshold_rounds_as_in_numpy():
    boxes, scores = np.array([[0, 0, 1, 1], [5, 5, 6, 6]], np.float32), np.array([0.3, 0.31], np.float32)
    assert wf.nms(boxes, scores, 0.5, score_threshold=0.3).tolist() == np.flatnonzero(scores > 0.3).tolist()


@pytest.mark.parametrize("n", [100, 700])
def test_strided_read_only_inputs_of_mixed_dtypes(target, n):
    boxes, scores, classes = random_boxes(n)
    views = (
        np.asfortranarray(boxes)[::-1],
        np.repeat(scores.astype(np.float16), 2)[::2],
        (classes >> 40).astype(np.int8),
    )
    before = [view.copy() for view in views]
    for view in views:
        view.flags.writeable = False
    np.testing.assert_array_equal(wf.batched_nms(*views, 0.3), greedy_nms(*views[:2], 0.3, views[2]))
    for view, original in zip(views, before, strict=True):
        np.testing.assert_array_equal(view, original)


BOXES, SCORES, CLASSES = random_boxes(5)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((BOXES[:, :3], SCORES, None, 0.5), ValueError, r"boxes has shape \(5, 3\), not \(N, 4\)"),
        ((BOXES[None], SCORES, None, 0.5), ValueError, r"boxes has shape \(1, 5, 4\)"),
        ((BOXES, SCORES[:4], None, 0.5), ValueError, r"scores has shape \(4,\), not \(5,\)"),
        ((BOXES, SCORES[:, None], None, 0.5), ValueError, r"scores has shape \(5, 1\)"),
        ((BOXES, SCORES, CLASSES[:2], 0.5), ValueError, r"idxs has shape \(2,\)"),
        ((BOXES.astype(int), SCORES, None, 0.5), TypeError, "boxes holds int64, but NMS needs floats"),
        ((BOXES, SCORES.astype(complex), None, 0.5), TypeError, "scores holds complex128"),
        ((BOXES.tolist(), SCORES, None, 0.5), TypeError, "boxes is a list.*numpy.asarray"),
        ((BOXES, SCORES, None, 45), ValueError, r"iou_threshold is 45, but an IoU lies in \[0, 1\]"),
        ((BOXES, SCORES, None, -0.1), ValueError, "iou_threshold is -0.1"),
        ((BOXES, SCORES, None, float("nan")), ValueError, "iou_threshold is nan"),
        ((BOXES, SCORES, None, "0.5"), TypeError, "iou_threshold is a str"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, message):
    with pytest.raises(error, match=message) as caught:
        suppress(*arguments)
    assert isinstance(caught.value, wf.Error)
