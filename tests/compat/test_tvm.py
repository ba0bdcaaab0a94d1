import numpy as np
import pytest
from dialects import any_corners, by_class, conformance_cases, ious, upright
from numpy.testing import assert_array_equal

import warpfit as wf
from warpfit.compat import tvm

INTEGERS = ("valid_count", "indices")


@pytest.mark.parametrize("case", conformance_cases("tvm-nms.json"))
def test_tvms_own_cases(case):
    inputs = {k: np.array(x, np.int32 if k in INTEGERS else np.float32) for k, x in case["inputs"].items()}
    result = getattr(tvm, case["op"])(**inputs, **case["params"])
    if case["op"] == "get_valid_counts":
        found = dict(zip(("valid_count", "out", "out_indices"), result, strict=True))
    elif case["op"] == "non_max_suppression":
        found = dict(zip(("box_indices", "valid_box_count"), result, strict=True))
        found["out"] = tvm.non_max_suppression(**inputs, **case["params"], return_indices=False)
    else:
        found = {"selected_indices": result[0][: result[1][0]], "num_total_detections": result[1]}
    for name, expected in case["expected"].items():
        assert_array_equal(found[name], np.array(expected, found[name].dtype), name)


def random_rows(images, n, extra=1):
    """Class, score, corners, and further columns."""
    rng = np.random.default_rng(n)
    classes, scores = rng.integers(-1, 3, (images, n, 1)), rng.integers(-9, 9, (images, n, 1)) / 10
    return np.concatenate(
        [classes, scores, any_corners((images, n)), rng.random((images, n, extra))], -1, dtype="f4"
    )


def check_valid_counts(data, floor, id_index, score_index):
    count, out, indices = tvm.get_valid_counts(data, floor, id_index, score_index)
    assert (count.dtype, indices.dtype) == (np.int32, np.int32)
    for image, rows in enumerate(data):
        passing = np.flatnonzero((rows[:, score_index] > floor) & ((id_index < 0) | (rows[:, id_index] >= 0)))
        padding = len(rows) - count[image]
        assert_array_equal(indices[image], np.r_[passing, [-1] * padding])
        assert_array_equal(out[image], np.r_[rows[passing], np.full((padding, rows.shape[1]), -1)])


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "width"), [("f4", 6), ("f2", 5), ("f8", 2), ("f4", 85)])
def test_valid_counts_of_any_width(target, dtype, width):
    data = random_rows(3, 2500 if width < 9 else 300, 80)[..., :width].astype(dtype)
    for floor in (0, -1, 1):
        check_valid_counts(data, floor, 0, 1)


def test_valid_counts(target):
    for shape in ((2, 4100), (3, 1), (2, 0), (0, 3), (1, 300, 61)):
        check_valid_counts(random_rows(*shape), 0.3, 0, 1)
    check_valid_counts(random_rows(2, 257), -0.5, -1, 6)


def test_unusual_chips(unusual_chip):
    check_valid_counts(random_rows(2, 2500), 0, 0, 1)


def plain_nms(rows, max_output_size=-1, iou_threshold=0.5, force_suppress=False, top_k=-1, id_index=0):
    """The rows in order, and the places of the survivors among them."""
    order = np.argsort(-rows[:, 1], kind="stable")[: top_k if top_k > 0 else None]
    boxes, classes, kept = upright(rows[order, 2:6]), rows[order, 0] * (id_index >= 0), []
    for k in range(len(order)):
        threats = [j for j in kept if classes[j] >= 0 and (force_suppress or classes[j] == classes[k])]
        is_suppressed = (
            iou_threshold > 0 and (ious(boxes[k], boxes[threats]) >= np.float32(iou_threshold)).any()
        )
        if len(kept) != max_output_size and not is_suppressed:
            kept.append(k)
    return order, kept


EACH_OPTION = [
    {},
    {"iou_threshold": 0.25, "force_suppress": True},
    {"iou_threshold": 0.1, "top_k": 530, "id_index": -1},
    {"iou_threshold": 1, "max_output_size": 600},
    {"iou_threshold": 0, "max_output_size": 9},
    {"max_output_size": 0},
]
DATA, VALID = random_rows(3, 700), np.array([700, 90, 0], np.int32)
INDICES = np.arange(2100, dtype=np.int32).reshape(3, 700)


def test_indices(target):
    for options in EACH_OPTION:
        found, count = tvm.non_max_suppression(DATA, VALID, INDICES, **options)
        for image in range(3):
            order, kept = plain_nms(DATA[image, : VALID[image]], **options)
            assert found[image].tolist() == [*INDICES[image, order[kept]], *[-1] * (700 - len(kept))], options
            assert count[image].tolist() == [len(kept)]


@pytest.mark.parametrize("to_bottom", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_rows(target, to_bottom):
    for options in EACH_OPTION[:3]:
        found = tvm.non_max_suppression(
            DATA, VALID, INDICES, return_indices=False, invalid_to_bottom=to_bottom, **options
        )
        for image, rows in enumerate(DATA):
            (order, kept), expected = plain_nms(rows[: VALID[image]], **options), np.full_like(rows, -1)
            kept = [k for k in kept if not to_bottom or rows[order[k], 0] >= 0]
            expected[range(len(kept)) if to_bottom else kept] = rows[order[kept]]
            assert_array_equal(found[image], expected)


@pytest.mark.unchecked
@pytest.mark.parametrize("options", [{"force_suppress": True}, {"top_k": 1100}], ids=str)
def test_long_lists_with_no_limit(target, options):
    data, valid = random_rows(2, 1300), np.array([1300, 1200], np.int32)
    found = tvm.non_max_suppression(data, valid, None, return_indices=False, **options)
    for image, rows in enumerate(data):
        (order, kept), expected = plain_nms(rows[: valid[image]], **options), np.full_like(rows, -1)
        expected[kept] = rows[order[kept]]
        assert_array_equal(found[image], expected)


def test_a_negative_score_in_the_first_column_is_not_invalid():
    data = np.array([[[-0.5, 5, 5, 6, 6], [0.9, 0, 0, 1, 1], [0.1, 0, 0, 1, 1]]], np.float32)
    layout = {
        "coord_start": 1,
        "score_index": 0,
        "id_index": -1,
        "return_indices": False,
        "invalid_to_bottom": True,
    }
    found = tvm.non_max_suppression(data, np.array([3]), np.array([[0, 1, 2]]), **layout)
    assert found[0].tolist() == [data[0, 1].tolist(), data[0, 0].tolist(), [-1] * 5]


@pytest.mark.slow
def test_all_classes(target):
    boxes = any_corners((2, 300))
    scores = np.random.default_rng(0).integers(-30, 9, (2, 3, 300)).astype(np.float32) / 10
    for most, threshold, floor in ((-1, 0.25, -2.0), (0, 0.5, 0.2), (7, 0.0, -1.0)):
        expected = by_class(
            upright(boxes),
            scores,
            most if most > 0 else 300,
            lambda iou, t=threshold: (iou >= t) & (t > 0),
            floor,
        )
        rows, total = tvm.all_class_non_max_suppression(boxes, scores, most, threshold, floor)
        assert total.tolist() == [len(expected)]
        assert_array_equal(rows, np.r_[expected, np.full((1800 - len(expected), 3), -1)], strict=True)

        pairs, chosen, totals = tvm.all_class_non_max_suppression(
            boxes, scores, most, threshold, floor, "tensorflow"
        )
        for image in range(2):
            mine, padding = expected[expected[:, 0] == image], 900 - totals[image]
            assert_array_equal(pairs[image], np.r_[mine[:, 1:], np.zeros((padding, 2))])
            assert_array_equal(chosen[image], np.r_[scores[tuple(mine.T)], np.zeros(padding)])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": DATA[0]}, r"not \(batch, boxes, columns\)"),
        ({"coord_start": 4}, "coord_start is 4, but data has 7 columns; pass the first of 4"),
        ({"id_index": 7}, "id_index is 7"),
        ({"score_index": -1}, "score_index is -1"),
        ({"valid_count": VALID[:2]}, r"valid_count has shape \(2,\), not \(3,\)"),
        ({"indices": INDICES * 1.0}, "indices holds float64; pass integers"),
        ({"iou_threshold": float("nan")}, "iou_threshold is nan"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(wf.Error, match=message):
        tvm.non_max_suppression(**{"data": DATA, "valid_count": VALID, "indices": INDICES} | changes)
