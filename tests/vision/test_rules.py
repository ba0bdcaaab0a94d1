"""Masks, and rules that users write."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from shapes import greedy_groups

import warpfit as wf


def blobs(n, height, width, rng):
    y, x = np.ogrid[:height, :width]
    centre_y, centre_x, radius = rng.uniform(0, [height, width, 25], (n, 3)).T[..., None, None]
    masks = (np.hypot(y - centre_y, x - centre_x) < radius) & (rng.random((n, height, width)) < 0.9)
    masks[::11] = False
    return masks


@np.errstate(invalid="ignore")
def mask_measures(masks, measure):
    flat = masks.reshape(len(masks), -1).astype(np.float64)
    overlaps, sizes = flat @ flat.T, flat.sum(1)
    return overlaps / (
        np.minimum.outer(sizes, sizes) if measure == "ios" else np.add.outer(sizes, sizes) - overlaps
    )


@pytest.mark.parametrize("measure", ["iou", pytest.param("ios", marks=pytest.mark.slow)])
def test_masks(target, measure):
    rng = np.random.default_rng(0)
    for width in (5, 64, 150):
        masks, scores, classes = blobs(70, 21, width, rng), rng.random(70), rng.integers(0, 2, 70)
        for threshold in (0, 0.25, 0.5):
            expected, _ = greedy_groups(mask_measures(masks, measure) > threshold, scores, classes)
            assert_array_equal(wf.mask_nms(masks, scores, threshold, idxs=classes, measure=measure), expected)


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: x * np.uint8(255),
        lambda x: np.where(x, 0.6, 0.5).astype(np.float32),
        lambda x: np.ascontiguousarray(x.transpose(1, 2, 0)).transpose(2, 0, 1),
    ],
    ids=["bytes", "probabilities", "instances last"],
)
def test_masks_as_they_come(spell):
    rng = np.random.default_rng(0)
    masks, scores = blobs(40, 30, 100, rng), rng.random(40)
    expected, _ = greedy_groups(mask_measures(masks, "iou") > 0.2, scores)
    indices, count = wf.mask_nms_padded(spell(masks), scores, 0.2)
    assert indices.tolist() == [*expected, *[-1] * (40 - count)]


@pytest.mark.parametrize("shape", [(0,), (0, 4, 4), (2, 0, 4), (2, 4, 0)])
def test_no_pixels(shape):
    assert wf.mask_nms(np.zeros(shape, bool), np.zeros(shape[0]), 0.5).tolist() == list(range(shape[0]))


def within_reach(better, worse):
    """Not symmetric: only the better one's radius counts."""
    return (better[0] - worse[0]) ** 2 + (better[1] - worse[1]) ** 2 <= better[2] ** 2


def reach(row):
    return row[0] - row[2], row[1] - row[2], row[0] + row[2], row[1] + row[2]


@pytest.mark.unchecked
@pytest.mark.parametrize("bounds", [None, reach])
def test_a_rule_takes_the_better_row_first(target, always_in_cells, bounds):
    rng = np.random.default_rng(0)
    rows = np.c_[rng.integers(-60, 60, (900, 2)), rng.choice([0, 0, 1, 5, 13], 900)].astype(np.int32)
    scores, classes = rng.integers(0, 50, 900).astype(np.float32), rng.integers(0, 2, 900)
    expected, _ = greedy_groups(within_reach(rows.T[..., None], rows.T[:, None]), scores, classes)
    assert_array_equal(wf.suppress(rows, scores, within_reach, bounds=bounds, idxs=classes), expected)


@pytest.mark.parametrize("n", [30, 600])
def test_rows_whose_boxes_do_not_meet_are_never_compared(target, always_in_cells, n):
    rng = np.random.default_rng(0)
    corner = rng.integers(0, n // 3, (n, 2))
    boxes, scores = np.c_[corner, corner + rng.integers(-1, 9, (n, 2))].astype(np.float32), rng.random(n)
    boxes[:4] = [-np.inf, 3, np.inf, 3], [5, 5, np.nan, 9], [7, -np.inf, 7, 20], [0, 0, 0, 0]
    meet = (np.maximum(boxes[:, None, :2], boxes[:, :2]) <= np.minimum(boxes[:, None, 2:], boxes[:, 2:])).all(
        2
    )
    indices, count = wf.suppress_padded(boxes, scores, lambda a, b: True, bounds=lambda row: row)
    assert_array_equal(indices[:count], greedy_groups(meet, scores)[0])


def test_items_may_be_numbers_or_matrices():
    scores = np.array([0.1, 0.4, 0.3, 0.2])
    assert wf.suppress(np.array([7, 8, 7, 9]), scores, lambda a, b: a == b).tolist() == [1, 2, 3]
    assert wf.suppress(np.arange(16).reshape(4, 2, 2), scores, lambda a, b: a[1, 1] > b[1, 1]).tolist() == [
        1,
        2,
        3,
    ]


def test_a_users_function_is_checked_inside_an_operator():
    rows, scores = np.zeros((4, 2), np.float32), np.ones(4)
    with pytest.raises(IndexError, match=r"index 2 at .*test_rules\.py"):
        wf.suppress(rows, scores, within_reach)
    with pytest.raises(IndexError, match=r"index 2 at .*test_rules\.py"):
        wf.suppress(rows, scores, lambda a, b: True, bounds=reach)


def test_bad_input_names_its_cause():
    rows, scores = np.zeros((4, 2), np.float32), np.ones(4)
    with pytest.raises(wf.CompileError, match="compare with a threshold"):
        wf.suppress(rows, scores, lambda a, b: a[0] - b[0])
    with pytest.raises(wf.ArgumentTypeError, match="rule is a float; pass a function"):
        wf.suppress(rows, scores, 0.5)
    with pytest.raises(wf.ArgumentError, match=r"masks has shape \(4, 2\), not \(N, H, W\)"):
        wf.mask_nms(rows, scores, 0.5)
    with pytest.raises(wf.ArgumentError, match="the limit is 2,147,483,647 pixels each"):
        wf.mask_nms(np.broadcast_to(False, (4, 1 << 16, 1 << 16)), scores, 0.5)
