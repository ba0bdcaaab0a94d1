"""PyTorch and CuPy: their devices, streams, allocators and graphs."""

import numpy as np
import pytest
from detections import greedy_detections, load_list, plain_soft_nms
from jit import scripts

import warpfit as wf

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@wf.kernel
def increment(x, out):
    for i in wf.grid(len(x)):
        out[i] = x[i] + 1


@wf.program
def add_two(x):
    between = wf.scratch(x.dtype, len(x), zeroed=True)
    increment(x, between)
    increment(between, x)


@wf.kernel(block=1)
def dawdle_then_set(x, value: float):
    total = 0.0
    for _ in range(3_000_000):
        total = total * 0.5 + x[0] * 0
    x[0] = value + total


@pytest.mark.parametrize("name", ["deploy_group", "eval_fp16_ties"])
def test_nms_gives_tensors_where_it_got_them(torch, device, name):
    data = load_list(name)
    rows = torch.tensor(np.c_[data["boxes"], data["scores"]], device=device, requires_grad=True)
    classes, threshold = torch.tensor(data["classes"], device=device), float(data["iou_threshold"])
    for keep, expected in (
        (wf.nms(rows[:, :4], rows[:, 4], threshold), data["keep"]),
        (wf.batched_nms(rows[:, :4], rows[:, 4], classes, threshold), data["keep_by_class"]),
        (wf.nms(rows[:0, :4], rows[:0, 4], threshold), data["keep"][:0]),
    ):
        assert (keep.dtype, keep.device) == (torch.int64, rows.device)
        assert keep.tolist() == expected.tolist()


def test_nms_agrees_with_torchvision(torch, device):
    torchvision = pytest.importorskip("torchvision")
    torch.manual_seed(0)
    for n, dtype in ((300, torch.bfloat16), (3000, torch.float32), (3000, torch.float64)):
        corner = torch.randint(0, 60, (n, 2))
        boxes = torch.cat([corner, corner + torch.randint(0, 30, (n, 2))], 1).to(dtype)
        scores = torch.randint(0, 50, (n,)).to(dtype)
        wide = torch.promote_types(dtype, torch.float32)
        for threshold in (0.1, 0.3, 0.5, 0.7):
            expected = torchvision.ops.nms(boxes.to(wide), scores.to(wide), threshold)
            assert wf.nms(boxes.to(device), scores.to(device), threshold).tolist() == expected.tolist()


def test_tensors_that_cannot_be_read_are_refused(torch):
    for x in (torch.ones(3).to_sparse(), torch.ones(3, device="meta"), torch.ones(3, dtype=torch.complex64)):
        with pytest.raises(wf.Error):
            increment(x, torch.ones(3))


@pytest.mark.gpu
def test_arrays_on_different_devices(torch):
    with pytest.raises(ValueError, match=r"different devices: scores is on cpu:0.*cuda:0"):
        wf.nms(torch.ones(3, 4, device="cuda"), torch.ones(3), 0.5)


@pytest.mark.gpu
def test_pytorchs_current_stream_is_used(torch):
    x = torch.zeros(1, device="cuda")
    dawdle_then_set[1](x, 0.0)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        dawdle_then_set[1](x, 5.0)
        assert not stream.query()
        assert (x + 1).item() == 6


@pytest.mark.gpu
def test_cupys_current_stream_is_used(cupy):
    x = cupy.zeros(1, "float32")
    dawdle_then_set[1](x, 0.0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        dawdle_then_set[1](x, 5.0)
        assert not stream.done
        assert (x + 1).item() == 6


@pytest.mark.gpu
def test_nms_takes_and_gives_cupy_arrays(cupy):
    data = load_list("eval_multilabel")
    boxes, scores = (cupy.asarray(data[name][::-1].copy())[::-1] for name in ("boxes", "scores"))
    keep = wf.batched_nms(boxes, scores, cupy.asarray(data["classes"]), 0.7)
    assert isinstance(keep, cupy.ndarray)
    np.testing.assert_array_equal(keep.get(), data["keep_by_class"], strict=True)


@pytest.mark.gpu
def test_a_program_replays_in_a_graph_but_a_read_is_refused(torch, capture):
    x, boxes = torch.zeros(1000, device="cuda"), torch.rand(9, 4, device="cuda")
    with capture() as graph:
        add_two(x)
        with pytest.raises(wf.TargetError, match="graph"):
            wf.nms(boxes, boxes[:, 0], 0.5)
    graph.replay()
    graph.replay()
    assert (x == 4).all()


@pytest.mark.gpu
def test_a_program_replays_in_cupys_graph(cupy):
    x = cupy.zeros(1000, "float64")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        add_two(x)
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        assert (x == 4).all()


@pytest.mark.gpu
def test_a_spoiled_capture_is_not_blamed_on_a_kernel(cupy):
    x, runtime = cupy.zeros(1000, "float64"), cupy.cuda.runtime
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(runtime.streamCaptureModeThreadLocal)
        with pytest.raises(runtime.CUDARuntimeError):
            runtime.malloc(1)
        with pytest.raises(wf.TargetError, match=r"spoiled this graph capture.*gc\.collect"):
            add_two(x)
        with pytest.raises(runtime.CUDARuntimeError):
            stream.end_capture()
    add_two(x)
    assert (x == 2).all()


@pytest.mark.parametrize("score_type", ["float16", "float32"])
def test_a_head_and_soft_nms_give_tensors(torch, device, score_type):
    head, group = load_list("head_batch4"), load_list("deploy_group")
    arrays, options = (
        (head["boxes"], head["scores"].astype(score_type)),
        {"score_threshold": 0.01, "iou_threshold": 0.5},
    )
    found = wf.multiclass_nms(*(torch.tensor(x, device=device) for x in arrays), **options)
    for name, expected in greedy_detections(*arrays, **options).items():
        assert getattr(found, name).is_contiguous()
        np.testing.assert_array_equal(getattr(found, name).cpu().numpy(), expected, strict=True)
    arrays = group["boxes"], group["scores"]
    picked = wf.soft_nms(*(torch.tensor(x, device=device) for x in arrays))
    assert picked.indices.tolist() == plain_soft_nms(*arrays)[0].tolist()


@pytest.mark.gpu
def test_a_head_replays_in_a_graph_on_new_data(torch, capture):
    data = load_list("head_batch4")
    boxes, scores = torch.zeros(4, 6000, 4, device="cuda"), torch.zeros(4, 6000, 80, device="cuda")
    with capture() as graph:
        found = wf.multiclass_nms(boxes, scores, score_threshold=0.001, iou_threshold=0.7)
    for images in ([0, 1, 2, 3], [3, 3, 0, 1]):
        boxes[:], scores[:] = torch.tensor(data["boxes"][images]), torch.tensor(data["scores"][images])
        graph.replay()
        assert found.indices.tolist() == data["eval_anchor"][images].tolist()
        assert found.classes.tolist() == data["eval_class"][images].tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["deploy_group", "eval_multilabel", "crowd_faces"])
def test_padded_nms_replays_in_a_graph_on_new_data(torch, name, capture):
    data = load_list(name)
    boxes, scores = (torch.zeros(data[key].shape, device="cuda") for key in ("boxes", "scores"))
    with capture() as graph:
        keep, count = wf.nms_padded(boxes, scores, float(data["iou_threshold"]))
    graph.replay()
    assert count == len(keep)
    boxes[:], scores[:] = torch.tensor(data["boxes"]), torch.tensor(data["scores"])
    graph.replay()
    assert count == len(data["keep"])
    assert keep.tolist() == [*data["keep"], *[-1] * (len(keep) - len(data["keep"]))]


@pytest.mark.gpu
def test_the_first_call_of_all_compiles_inside_a_capture_of_the_strictest_mode(torch, tmp_path):
    code = """
        import torch
        from detections import load_list

        data = load_list("crowd_faces")
        boxes, scores = (torch.tensor(data[key], device="cuda") for key in ("boxes", "scores"))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="global"):
            keep, count = wf.nms_padded(boxes, scores, float(data["iou_threshold"]))
        graph.replay()
        print(*keep[:count].tolist())
    """
    kept = scripts.run(tmp_path, code, WARPFIT_CACHE_DIR=str(tmp_path / "cache"))
    assert list(map(int, kept)) == load_list("crowd_faces")["keep"].tolist()


@pytest.mark.gpu
def test_a_head_takes_and_gives_cupy_arrays(cupy):
    data = load_list("head_batch4")
    arrays = cupy.asarray(data["boxes"]), cupy.asarray(data["scores"])
    found = wf.multiclass_nms(*arrays, score_threshold=0.25, iou_threshold=0.45, multi_label=False)
    np.testing.assert_array_equal(found.indices.get(), data["deploy_anchor"])
