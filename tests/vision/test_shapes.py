"""Every shape, measure and outcome, against references that compare all pairs."""

import numpy as np
import pytest
from every_target import TARGETS
from hypothesis import HealthCheck, Phase, given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from shapes import (
    FLAT,
    ORIENTED,
    clusters,
    corners_of,
    decayed,
    greedy_groups,
    load_oriented,
    measures,
    options_for,
    rational_iou,
)

import warpfit as wf

TOLERANCE = 1e-5
QUICK = [("xywh", "ios"), ("cxcywha", "iou"), ("quad", "iou"), ("xyzwlha", "ios"), ("cxcywha", "probiou")]
EVERY = [(x, y) for x in (*FLAT, "xyzwlha") for y in ("iou", "ios", "bev" if x == "xyzwlha" else "probiou")]
each_kind = pytest.mark.parametrize(  # the others differ only in code that all targets share
    ("target", "box_format", "measure"),
    [pytest.param(x, *y, marks=pytest.mark.slow) for x in ["cpu"] for y in EVERY if y not in QUICK]
    + [
        pytest.param(*getattr(x, "values", [x]), *y, marks=getattr(x, "marks", ()))
        for x in TARGETS
        for y in QUICK
    ],
    indirect=["target"],
)


@pytest.mark.parametrize(
    "name", [*ORIENTED[:3], *(pytest.param(x, marks=pytest.mark.unchecked) for x in ORIENTED[3:])]
)
def test_stored_lists(target, name):
    if (data := load_oriented(name)) is None:
        pytest.skip(f"{name} is not here")
    arrays, threshold, options = (
        (data["boxes"], data["scores"]),
        data["iou_threshold"],
        options_for(data["boxes"]),
    )
    assert_array_equal(wf.nms(*arrays, threshold, **options), data["keep"])
    assert_array_equal(wf.batched_nms(*arrays, data["classes"], threshold, **options), data["keep_by_class"])
    if "keep_3d" in data:
        assert_array_equal(wf.nms(*arrays, threshold, box_format="xyzwlha"), data["keep_3d"])


def test_coinciding_edges(target):
    data = load_oriented("collinear_pairs")
    for a, b in ((data["a"], data["b"]), (data["b"], data["a"])):
        found = wf.box_iou(a, b, box_format="cxcywha", paired=True)
        assert_allclose(found, data["iou"], rtol=0, atol=TOLERANCE)


def hard_pairs(rng, n):
    """Thin, far from the origin and nearly alike, or one across the other's edge."""
    width = 2 ** rng.uniform(-3, 10, n)
    a = np.c_[
        rng.uniform(-1, 1, (n, 2)) * 2 ** rng.uniform(0, 16, (n, 1)),
        width,
        width * 2 ** rng.uniform(-12, 0, n),
    ]
    a = np.c_[a, rng.choice([0, np.pi / 2, 0.3, -2, 1000], n) + rng.choice([0, 1e-4, 1], n) * rng.random(n)]
    b = a * np.where(rng.random((n, 5)) < 0.3, [1, 1, 0.5, 3, 1], 1)
    slide = (rng.choice([0, 0.3, 1], n) * a[:, 2] + 1j * rng.choice([0, 0.3, 1], n) * a[:, 3]) * np.exp(
        1j * a[:, 4]
    )
    b[:, 0], b[:, 1] = b[:, 0] + slide.real, b[:, 1] + slide.imag
    b[:, 4] += rng.choice([0, 0, np.pi, np.pi / 2, 1e-7, 1e-4, 0.1], n)
    return a, b


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("box_format", ["cxcywha", "quad"])
def test_iou_is_close_to_rational_arithmetic_and_the_same_everywhere(target, box_format, dtype):
    pairs = hard_pairs(np.random.default_rng(0), 600)
    a, b = ((corners_of(x, "cxcywha") if box_format == "quad" else x).astype(dtype) for x in pairs)
    exact = [rational_iou(*x) for x in zip(corners_of(a, box_format), corners_of(b, box_format), strict=True)]
    found = wf.box_iou(a, b, box_format=box_format, paired=True)
    assert_allclose(found, exact, rtol=0, atol=TOLERANCE if dtype == np.float32 else 1e-7)
    assert 0.3 < np.mean(found > 0.01) < 0.9
    with wf.target("cpu"):
        assert_array_equal(found, wf.box_iou(a, b, box_format=box_format, paired=True), strict=True)


@each_kind
def test_matrices(target, box_format, measure):
    boxes = clusters(90, box_format, np.random.default_rng(0), thinness=3, offset=1000)
    found = wf.box_iou(boxes[:70], boxes, box_format=box_format, measure=measure)
    assert_allclose(found, measures(boxes, box_format, measure)[:70], rtol=0, atol=TOLERANCE)
    with wf.target("cpu"):
        assert_array_equal(found, wf.box_iou(boxes[:70], boxes, box_format=box_format, measure=measure))


@pytest.mark.unchecked
@each_kind
@settings(
    max_examples=6,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
@given(
    seed=st.integers(0, 2**32),
    sizes=st.sampled_from([1, 5]),
    thinness=st.sampled_from([1, 7]),
    offset=st.sampled_from([0, 1e4]),
    threshold=st.sampled_from([0.3, 0, 0.01, 0.1, 0.6]),
)
def test_every_outcome(
    target, always_in_cells, box_format, measure, seed, sizes, thinness, offset, threshold
):
    rng, options = np.random.default_rng(seed), {"box_format": box_format, "measure": measure}
    boxes = clusters(560 if target.is_cpu else 330, box_format, rng, sizes, thinness, offset)
    pairs = measures(boxes, box_format, measure)
    threshold += 3 * TOLERANCE * (measure == "probiou")  # which is never quite 0
    clear = ~np.triu((abs(pairs - threshold) < TOLERANCE) & (pairs != 0)).any(0)
    boxes, pairs = boxes[clear], pairs[clear][:, clear]
    scores, classes = rng.integers(1, 99, len(boxes)).astype(np.float32), rng.integers(0, 2, len(boxes))

    keep, owners = greedy_groups(pairs > threshold, scores, classes)
    if target.is_cpu:
        assert_array_equal(wf.batched_nms(boxes, scores, classes, threshold, **options), keep)
    merged = wf.merge_boxes(boxes, scores, threshold, idxs=classes, **options)
    assert_array_equal(merged.indices, keep)
    assert_array_equal(merged.owners, owners)

    factors = np.where((pairs > threshold) & (classes[:, None] == classes), 1 - pairs, 1)
    scores = rng.random(len(boxes), np.float32)
    picks, lowered = decayed(factors, scores.astype(np.float64), 0.01)
    options |= {"method": "linear", "iou_threshold": threshold, "score_threshold": 0.01, "idxs": classes}
    found = wf.soft_nms(boxes, scores, **options)
    assert_array_equal(np.sort(found.indices), np.sort(picks))
    assert_allclose(found.scores[np.argsort(found.indices)], lowered[np.argsort(picks)], atol=1e-4)


@pytest.mark.parametrize(
    ("box_format", "good", "bad"),
    [
        ("xyxy", [0, 0, 4, 4], [[4, 4, 0, 0], [1, 1, 1, 3], [0, 0, np.inf, 4], [0, np.nan, 4, 4]]),
        (
            "cxcywha",
            [0, 0, 4, 4, 1],
            [
                [0, 0, 0, 4, 1],
                [0, 0, -4, -4, 1],
                [np.nan, 0, 4, 4, 1],
                [0, 0, 4, 4, np.inf],
                [0, 0, np.inf, 4, 1],
            ],
        ),
        (
            "quad",
            [0, 0, 4, 0, 4, 4, 0, 4],
            [[0, 0, 1, 1, 2, 2, 4, 4], [1] * 8, [0, 0, 4, 0, 4, 4, 0, np.nan]],
        ),
        ("xyzwlha", [0, 0, 0, 4, 4, 4, 1], [[0, 0, 0, 4, 4, 0, 1], [0, 0, np.nan, 4, 4, 4, 1]]),
    ],
)
def test_a_degenerate_shape_stays_and_suppresses_nothing(target, box_format, good, bad):
    boxes, options = (
        np.array([*bad, good, *bad, good], np.float32),
        {"box_format": box_format, "measure": "ios"},
    )
    scores, is_good = -np.arange(len(boxes), dtype=np.float32), (boxes == good).all(1)
    assert wf.nms(boxes, scores, 0.0, **options).tolist() == list(range(len(boxes) - 1))
    assert_allclose(wf.box_iou(boxes, boxes, **options), np.outer(is_good, is_good), atol=TOLERANCE)


def test_shapes_that_only_touch_stay_at_threshold_0():
    tiles = np.array([[3 * x, 2 * y, 3, 2, 0] for x in range(9) for y in range(9)], np.float32)
    quads = (corners_of(tiles, "cxcywha") @ [[3, 4], [-4, 3]]).astype(np.float32)
    for boxes, box_format in ((tiles, "cxcywha"), (quads, "quad")):
        assert len(wf.nms(boxes, np.ones(81, np.float32), 0.0, box_format=box_format)) == 81


def test_the_width_lies_along_the_cosine_and_the_sine():
    bar, dots = np.array([[0, 0, 20, 2, np.pi / 4]]), np.array([[5, 5, 1, 1, 0], [5, -5, 1, 1, 0]])
    assert_allclose(wf.box_iou(bar, dots, box_format="cxcywha", measure="ios"), [[1, 0]])


def test_box_iou_takes_integers_and_empty_lists():
    boxes = np.array([[0, 0, 2, 2], [1, 0, 3, 2]]) + (1 << 40)
    assert_array_equal(wf.box_iou(boxes, boxes), np.array([[1, 1 / 3], [1 / 3, 1]]), strict=True)
    assert wf.box_iou(boxes[:0], boxes).shape == wf.box_iou(np.array([]), boxes).shape == (0, 2)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((3, 5), {}, r"\(3, 5\), not \(N, 4\); for rows of cx, .*angle, pass box_format='cxcywha'"),
        ((3, 7), {"box_format": "cxcywha"}, "pass box_format='xyzwlha'"),
        ((3, 8), {}, "pass box_format='quad'"),
        ((3, 4, 2), {}, "pass box_format='quad'"),
        ((3, 4), {"box_format": "quad"}, "pass box_format='xyxy'"),
        ((3, 6), {"box_format": "cxcywha"}, "give each box a row of cx, cy, width, height, angle"),
        ((3, 7), {"box_format": "xyzwlha", "measure": "probiou"}, "ProbIoU is for flat shapes"),
        ((3, 4), {"measure": "giou"}, "measure is 'giou'; pass one of 'iou', 'ios', 'probiou', 'bev'"),
    ],
)
def test_bad_input_names_its_cause(shape, options, message):
    boxes, scores = np.zeros(shape), np.zeros(3)
    for call in (wf.nms, wf.merge_boxes):
        with pytest.raises(wf.ArgumentError, match=message):
            call(boxes, scores, 0.5, **options)
    with pytest.raises(wf.ArgumentError, match=message):
        wf.soft_nms(boxes, scores, **options)
    with pytest.raises(wf.ArgumentError, match=message):
        wf.box_iou(boxes, boxes, **options)
