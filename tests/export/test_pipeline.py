"""Programs that call operators, users' own operators, and arrays that are not dense."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from exported import BAD_ARGUMENT, Exported
from numpy.testing import assert_array_equal
from user_operators import extreme_boxes

import warpfit as wf

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples" / "pipeline.py")


def step_by_step(head, anchors, letterboxes):
    centres, reach = anchors[:, :2], head[:, :4].transpose(0, 2, 1) * anchors[:, 2:]
    boxes = np.concatenate([centres - reach[..., :2], centres + reach[..., 2:]], 2)
    options = {"score_threshold": 0.25, "iou_threshold": 0.5, "max_detections": 100, "sigmoid": True}
    found = wf.multiclass_nms(boxes, head[:, 4:].transpose(0, 2, 1), **options)
    corners = (found.boxes - np.tile(letterboxes[:, None, :2], 2)) / letterboxes[:, None, 2:]
    rows = np.dstack([corners, found.scores, found.classes])
    return np.where(found.classes[..., None] >= 0, rows, 0)


@pytest.mark.slow
def test_the_example_and_its_export_give_the_same_detections(tmp_path, device):
    exported = Exported(EXAMPLE["export"](tmp_path, device)[0])
    head, anchors, letterboxes, rows = EXAMPLE["random_arguments"](images=3, seed=1)
    head[1, 4:] -= 1  # so that it has room to spare
    with wf.target(device):
        expected = step_by_step(head, anchors, letterboxes)
        EXAMPLE["detect"](head, anchors, letterboxes, rows)
    exported(head=head, anchors=anchors, letterboxes=letterboxes, rows=(in_c := np.ones_like(rows)))
    assert np.count_nonzero(rows[0, :, 4]) == 100 > np.count_nonzero(rows[1, :, 4]) > 0
    assert_array_equal(rows, expected)
    assert_array_equal(in_c, expected)


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.frameworks
def test_the_example_replays_in_a_cuda_graph():
    torch = pytest.importorskip("torch")
    arrays = [torch.from_numpy(x).cuda() for x in EXAMPLE["random_arguments"]()]
    EXAMPLE["detect"](*arrays)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        EXAMPLE["detect"](*arrays)
    others = EXAMPLE["random_arguments"](seed=2)
    for array, other in zip(arrays, others, strict=True):
        array.copy_(torch.from_numpy(other))
    graph.replay()
    with wf.target("cuda"):
        assert_array_equal(arrays[3].cpu(), step_by_step(*others[:3]))


@pytest.mark.slow
def test_a_yolo_head_is_read_in_place(export, device):
    layouts = [f"--strides={x}=image_step,1,anchors" for x in ("boxes", "scores")]
    function = Exported(export("multiclass_nms", device, *layouts)[0])
    head = np.random.default_rng(0).random((2, 9, 500), np.float32)
    limits = {"score_threshold": 0.8, "iou_threshold": 0.5}
    boxes, scores = head[:, :4].transpose(0, 2, 1), head[:, 4:].transpose(0, 2, 1)
    expected = wf.multiclass_nms(boxes, scores, box_format="cxcywh", **limits)
    out = {f"out_{name}": np.empty_like(x) for name, x in expected._asdict().items()}
    given = {"boxes": head.ravel(), "scores": head.ravel()[2000:], "images": 2, "anchors": 500, "classes": 5}
    given |= {"background_class": -1, "class_agnostic": False, "sigmoid": False, **limits, **out}
    function(image_step=4500, box_format=2, **given)
    for found, wanted in zip(out.values(), expected, strict=True):
        assert_array_equal(found, wanted)
    function(BAD_ARGUMENT, image_step=-1, box_format=2, **given)
    function(BAD_ARGUMENT, image_step=4500, box_format=3, **given)


def test_a_users_operator_from_the_shell(export):
    header, _ = export(
        f"{Path(__file__).parents[1] / 'user_operators.py'}:areas", "cpu", "--strides", "boxes=1,n"
    )
    assert (
        "int warpfit_areas(const float *boxes, int64_t n, double scale, float *out, void"
        in header.read_text()
    )
    columns, out = np.array([[0, 1], [0, 1], [2, 2], [3, 5]], np.float32), np.empty(2, np.float32)
    Exported(header)(boxes=columns, n=2, scale=2.0, out=out)
    assert out.tolist() == [12, 8]


@pytest.mark.slow
def test_one_with_no_template_checks_its_results_shapes(tmp_path):
    boxes = np.array([[0, 0, 2, 3], [1, 1, 2, 2], [0, 0, 4, 4]], np.float32)
    function = Exported(extreme_boxes.compile(boxes, 1, target="cpu").export(tmp_path)[0])
    out = {"sizes": np.empty(2, np.float32), "indices": np.empty(2, np.int64)}
    function(boxes=boxes, k=2, end=0, **out)
    assert out["indices"].tolist() == [1, 0]
    function(BAD_ARGUMENT, boxes=boxes, k=3, end=0, **out)
