"""Each exported operator, at a length of each class, against NumPy or the stored answers."""

from pathlib import Path

import numpy as np
import pytest
from detections import LISTS, edge_cases, load_list, plain_soft_nms
from exported import BAD_ARGUMENT, Exported
from numpy.testing import assert_allclose, assert_array_equal
from shapes import load_oriented

LENGTHS = (1, 16, 100, 1000, 3000, 300_000, 4_200_000)
slow = pytest.mark.slow


@pytest.fixture
def built(export, device):
    def build(name, *options):
        header, source = export(name, device, *options)
        assert ".run_thread =" not in source.read_text(), "its threads' frames would come from the heap"
        return Exported(header)

    return build


def values(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)


def test_batched_nms_is_exact(built):
    nms = built("batched_nms")
    cases = [x for x in edge_cases() if x["dtype"] == "float32"]
    for case in [*cases, *(x | {"keep": x["keep_by_class"]} for x in map(load_list, LISTS))]:
        boxes, scores = (case[name].astype(np.float32) for name in ("boxes", "scores"))
        idxs = (
            np.zeros(len(scores), np.int64) if case["classes"] is None else case["classes"].astype(np.int64)
        )
        for room in (len(scores), 7, 0):
            keep = np.empty(room, np.int64)
            (count,) = nms(
                boxes=boxes, scores=scores, idxs=idxs, iou_threshold=float(case["iou_threshold"]), keep=keep
            )
            assert_array_equal(keep[:count], case["keep"][:room])
    nms(BAD_ARGUMENT, boxes=boxes, scores=scores, idxs=idxs, iou_threshold=1.5, keep=keep)


@slow
def test_padded_nms_of_halves_with_a_threshold(built):
    nms = built("nms_padded", "--dtype", "float16", "--arg", "score_threshold=0.0")
    boxes = np.array([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30], [40, 40, 50, 50]], np.float16)
    keep, count, scores = (
        np.empty(6, np.int64),
        np.empty((), np.int64),
        np.array([0.8, 0.9, 0.1, 0.7], np.float16),
    )
    for n, expected in ((4, [1, 3]), (0, [])):
        nms(
            boxes=boxes[:n],
            scores=scores[:n],
            iou_threshold=0.5,
            score_threshold=0.25,
            keep=keep,
            count=count,
        )
        assert (count, keep.tolist()) == (len(expected), expected + [-1] * (6 - len(expected)))


@slow
def test_soft_nms(built):
    data = load_list("deploy_group")
    boxes, scores, indices, decayed = (
        data["boxes"],
        data["scores"],
        np.empty(999, np.int64),
        np.empty(999, "f4"),
    )
    options = {"sigma": 0.5, "iou_threshold": 0.3, "score_threshold": 0.001}
    (count,) = built("soft_nms")(
        boxes=boxes, scores=scores, method=0, out_indices=indices, out_scores=decayed, **options
    )
    expected = plain_soft_nms(boxes, scores, method="linear", **options)
    assert_array_equal(indices[:count], expected[0])
    assert_allclose(decayed[:count], expected[1], 1e-5)


@slow
def test_a_head(built):
    head, detect = load_list("head_batch4"), built("multiclass_nms")
    out = {"out_count": np.empty(4, np.int64), "out_boxes": np.empty((4, 300, 4), "f4")}
    out |= {
        f"out_{x}": np.empty((4, 300), "f4" if x == "scores" else "i8")
        for x in ("scores", "classes", "indices")
    }
    options = {"box_format": 0, "background_class": -1, "class_agnostic": False, "iou_threshold": 0.7}
    boxes, scores = (head[name].astype("f4") for name in ("boxes", "scores"))
    detect(boxes=boxes, scores=scores, score_threshold=0.001, sigmoid=False, **options, **out)
    assert_array_equal(out["out_indices"], head["eval_anchor"])
    logits = np.array([[[-1], [1], [0.3]]], "f4")  # whose sigmoids are 0.27, 0.73 and 0.57
    apart = np.array([[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]], "f4")
    detect(boxes=apart, scores=logits, score_threshold=0.5, sigmoid=True, images=1, **options, **out)
    assert out["out_indices"][0, :3].tolist() == [1, 2, -1]


@slow
def test_a_rule_of_ones_own(built):
    file, keep = Path(__file__).parents[2] / "examples" / "centre_nms.py", np.empty(3, np.int64)
    function = built("suppress", "--op", f"{file}:too_close", "--op", f"{file}:square")
    (count,) = function(items=np.float32([[0, 0], [1, 1], [5, 0]]), scores=np.float32([1, 3, 2]), keep=keep)
    assert keep[:count].tolist() == [1, 2]


@slow
def test_rotated_boxes(built):
    data, options = load_oriented("faces_5k_a"), ("--arg", "box_format='cxcywha'", "--arg")
    arrays, keep = {x: data[x] for x in ("boxes", "scores")}, np.empty(5000, np.int64)
    built("nms_padded", *options, "boxes=float32[n,5]")(
        **arrays, iou_threshold=0.45, keep=keep, count=np.empty((), "i8")
    )
    assert_array_equal(keep[keep >= 0], data["keep"])

    detect = built(
        "multiclass_nms",
        *options,
        "boxes=float32[images,anchors,5]",
        "--arg",
        "score_threshold=float32[classes]",
    )
    out = {"out_count": np.empty(1, "i8"), "out_boxes": np.empty((1, 2000, 5), "f4")}
    out |= {
        f"out_{x}": np.empty((1, 2000), "f4" if x == "scores" else "i8")
        for x in ("scores", "classes", "indices")
    }
    flags = {"background_class": -1, "class_agnostic": False, "sigmoid": False, "iou_threshold": 0.45}
    detect(
        boxes=data["boxes"][None],
        scores=data["scores"][None, :, None],
        score_threshold=np.zeros(1, "f4"),
        **flags,
        **out,
    )
    assert_array_equal(out["out_indices"][0, : out["out_count"][0]], data["keep"])


@slow
@pytest.mark.parametrize("name", ["sum", "max", "min", "argmax", "argmin", "mean", "cumsum"])
def test_reductions_and_scans(built, name):
    function = built(name)
    for x in map(values, LENGTHS):
        expected = np.asarray(getattr(np, name)(x))
        function(x=x, out=(out := np.empty_like(expected)))
        assert_array_equal(out, expected)


@slow
def test_rows_of_integers(built):
    function = built("cumsum", "--rows", "--dtype", "int8", "--arg", "exclusive=True")
    for x in (values(*shape).astype(np.int8) for shape in ((5000, 3), (7, 1001), (0, 50), (3, 0))):
        function(x=x, out=(out := np.empty(x.shape, np.int64)))
        assert_array_equal(out, x.cumsum(1) - x)


@slow
@pytest.mark.parametrize("name", ["reduce", "scan"])
def test_the_callers_own_operator(built, tmp_path, name):
    (tmp_path / "mine.py").write_text("def last_nonzero(a, b):\n    return b if b else a\n")
    function = built(name, "--op", f"{tmp_path / 'mine.py'}:last_nonzero", "--arg", "identity=0")
    x = values(5000)
    expected = x[np.maximum.accumulate(np.where(x != 0, np.arange(len(x)), 0))][
        -1 if name == "reduce" else ...
    ]
    function(x=x, out=(out := np.empty_like(expected)))
    assert_array_equal(out, expected)


@slow
@pytest.mark.parametrize("name", ["flatnonzero", "flatnonzero_padded", "compress", "compress_padded"])
def test_selections(built, name):
    function = built(name)
    for x in map(values, (0, *LENGTHS)):
        expected, mask = (x[x > 0], {"mask": x > 0}) if "compress" in name else (np.flatnonzero(x), {})
        out, count = (
            np.empty(len(x), expected.dtype),
            {"count": np.empty((), np.int64)} if "padded" in name else {},
        )
        (n,) = function(x=x, out=out, **mask, **count) or count.values()
        assert_array_equal(out[:n], expected)
        assert not count or (out[n:] == (0 if mask else -1)).all()


@slow
@pytest.mark.parametrize("name", ["sort", "argsort", "sort_pairs"])
def test_sorts(built, name):
    function = built(name)
    for x in map(values, (0, *LENGTHS)):
        order = np.argsort(-x, kind="stable")
        if name == "sort_pairs":
            keys, carried, expected = np.empty_like(x), np.arange(len(x), dtype="i4"), order
            function(
                keys=x,
                values=carried,
                descending=True,
                out_keys=keys,
                out_values=(out := np.empty_like(carried)),
            )
        else:
            expected = order if name == "argsort" else x[order]
            function(x=x, descending=True, out=(out := np.empty_like(expected)))
        assert_array_equal(out, expected)


@slow
def test_topk(built):
    topk = built("topk", "--rows")
    for n, k in ((50, 0), (50, 50), (9000, 7), (9000, 300), (9000, 1000), (9000, 2000)):
        x, top, indices = values(3, n), np.empty((3, k), "f4"), np.empty((3, k), np.int64)
        topk(x=x, largest=False, values=top, indices=indices)
        assert_array_equal(indices, np.argsort(x, kind="stable")[:, :k])
    topk(BAD_ARGUMENT, x=values(3, 9), largest=False, values=top, indices=indices)
