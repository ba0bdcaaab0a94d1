"""`wf.patch`, on the real libraries."""

import inspect
import io
import pickle
from functools import partial

import numpy as np
import pytest

import warpfit as wf
from warpfit.jit.dispatch import Dispatcher
from warpfit.jit.targets import choosing, diverted

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]
torch, torchvision = pytest.importorskip("torch"), pytest.importorskip("torchvision")
peer_models = pytest.importorskip("peer_models")

BOXES, SCORES = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11], [0, 0, 9, 9]]), torch.tensor([0.8, 0.9, 0.7])
CLASSES = torch.tensor([0, 0, 1])


def counted(call):
    """What it gives, and the names of the programs of warpfit's that it ran."""
    names = set()

    def instead(dispatcher: Dispatcher, *args):
        names.add(dispatcher._host.name)
        with choosing(None):
            return dispatcher.call(*args)

    with diverted(instead):
        return call(), names


def both(library, call, *programs):
    pytest.importorskip(library)
    expected = call()
    with wf.patch(library) as patch:
        actual, ran = counted(call)
    assert not patch.left and ran >= set(programs)
    return actual, expected


def test_it_says_what_it_did_and_is_undone_by_its_last_holder():
    from torchvision.ops import nms

    before = nms.__code__, dict(vars(nms)), inspect.signature(nms), set(nms.__globals__)
    with wf.patch("torchvision") as outer:
        wf.patch("torchvision", "torchvision").undo()
        assert "replaced torchvision.ops.boxes:nms" in repr(outer)
        assert counted(lambda: nms(BOXES, scores=SCORES, iou_threshold=0.5).tolist()) == ([1], {"nms"})
        assert pickle.loads(pickle.dumps(nms)) is nms and inspect.signature(nms) == before[2]
    outer.undo()
    assert (nms.__code__, vars(nms), inspect.signature(nms), set(nms.__globals__)) == before


def test_a_version_that_is_not_known_is_left(monkeypatch):
    monkeypatch.setattr(torchvision, "__version__", "1.0.0+cpu")
    with pytest.warns(RuntimeWarning, match="its version is 1.0.0"), wf.patch("torchvision") as patch:
        assert not patch.replaced and not counted(lambda: torchvision.ops.nms(BOXES, SCORES, 0.5))[1]


def test_with_no_compiler_it_warns_once_and_runs_the_original(monkeypatch):
    def fail(*args):
        raise wf.TargetError("no compiler")

    monkeypatch.setattr(wf, "nms", fail)
    with wf.patch("torchvision"), pytest.warns(RuntimeWarning, match="nms runs without warpfit") as given:
        assert [torchvision.ops.nms(BOXES, SCORES, 0.5).tolist() for _ in range(2)] == [[1], [1]]
    assert len(given) == 1


def test_what_is_not_covered_goes_to_the_original():
    features, rois = torch.rand(1, 4, 8, 8), torch.tensor([[0.0, 1, 1, 6, 6]], requires_grad=True)
    for call in (
        partial(torchvision.ops.nms, BOXES, SCORES, 1.5),
        partial(torchvision.ops.roi_align, features, rois, 2),
        partial(torchvision.ops.roi_align, features.to(memory_format=torch.channels_last), rois.detach(), 2),
    ):
        torch.testing.assert_close(*both("torchvision", call), check_stride=True)
    with wf.patch("torchvision"), pytest.raises(RuntimeError, match="boxes should have 4"):
        torchvision.ops.nms(BOXES[:, :3], SCORES, 0.5)


class Post(torch.nn.Module):
    def forward(self, boxes, scores, classes):
        kept = boxes[torchvision.ops.batched_nms(boxes, scores, classes, 0.5)]
        return torchvision.ops.roi_align(boxes[None, None], [kept], 2)


def by_onnx(module, args, dynamo):
    onnxruntime = pytest.importorskip("onnxruntime")
    program = torch.onnx.export(
        module, args, None if dynamo else (file := io.BytesIO()), dynamo=dynamo, verbose=False
    )
    session = onnxruntime.InferenceSession(
        program.model_proto.SerializeToString() if dynamo else file.getvalue()
    )
    feed = {x.name: y.numpy() for x, y in zip(session.get_inputs(), args, strict=True)}
    return lambda *_: torch.from_numpy(session.run(None, feed)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "convert",
    [
        lambda module, args: torch.jit.script(module),
        torch.jit.trace,
        lambda module, args: torch.compile(module, backend="eager"),
        lambda module, args: torch.export.export(module, args).module(),
        partial(by_onnx, dynamo=False),
        partial(by_onnx, dynamo=True),
    ],
    ids=["script", "trace", "compile", "export", "onnx", "onnx-dynamo"],
)
def test_whatever_worked_still_does(convert):
    args = BOXES, SCORES, CLASSES
    with wf.patch("torchvision"):
        converted = convert(type("Fresh", (Post,), {})().eval(), args)
        actual = converted(*args)
    torch.testing.assert_close(actual, convert(type("Fresh", (Post,), {})().eval(), args)(*args))


def test_fx_traces_as_it_did():
    layer, args = torchvision.ops.RoIAlign(2, 1.0, 2), (torch.rand(1, 2, 12, 12), [BOXES])
    with wf.patch("torchvision"):
        actual = torch.fx.symbolic_trace(layer)(*args)
    torch.testing.assert_close(actual, layer(*args))


@pytest.mark.parametrize("name", ["yolo11n", "yolo11n-seg", "yolo11n-pose", "yolo11n-obb", "yolo26n"])
def test_ultralytics(name, device):
    pytest.importorskip("ultralytics")
    actual, expected = both("ultralytics", peer_models.ultralytics(name, device, 160))
    assert len(expected[0]) > 20
    torch.testing.assert_close(actual[0], expected[0], rtol=0, atol=0)
    for ours, theirs in zip(actual[1:], expected[1:], strict=True):  # a mask's logit may be all but 0
        assert ours.dtype == theirs.dtype and (ours != theirs).sum() <= theirs.numel() // 100_000


def test_ultralytics_attention():
    utils = pytest.importorskip("ultralytics.nn.modules.utils")
    args = torch.rand(2, 16, 2, 8), [(3, 4), (2, 2)], torch.rand(2, 5, 2, 6, 2), torch.rand(2, 5, 2, 6)
    call = partial(utils.multi_scale_deformable_attn_pytorch, *args)
    torch.testing.assert_close(*both("ultralytics", call, "attend"))


def test_mask_rcnn(device):
    predict = peer_models.without_tf32(peer_models.mask_rcnn(device, 96))
    actual, expected = both("torchvision", predict, "nms", "pool", "_paste")
    assert len(expected[0]["scores"]) > 10
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("version", ["RTDetr", "RTDetrV2"])
def test_rt_detr(version, device):
    pytest.importorskip("transformers")
    results = both(
        "transformers", peer_models.without_tf32(peer_models.rt_detr(device, 96, version)), "attend"
    )
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_sliced_prediction(device):
    pytest.importorskip("sahi")
    actual, expected = both("sahi", peer_models.sliced(device, 96), "merge")
    assert len(expected) > 10
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def rows_with_ties():
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 30, (300, 2))
    columns = (
        corners,
        corners + rng.integers(0, 11, (300, 2)),
        rng.integers(1, 20, 300) / 20,
        rng.integers(0, 3, 300),
    )
    return np.column_stack(columns).astype(np.float32)


@pytest.mark.parametrize("metric", ["IOU", "IOS"])
@pytest.mark.parametrize("threshold", [0, 0.1, 0.3, 0.5, 0.7, 1])
def test_ties_and_thresholds_go_as_in_sahi_and_supervision(metric, threshold):
    combine, sv = pytest.importorskip("sahi.postprocess.combine"), pytest.importorskip("supervision")
    pytest.importorskip("sahi.postprocess.backends").set_postprocess_backend("numpy")
    rows = rows_with_ties()
    for function in (combine.nms, combine.batched_nms, combine.greedy_nmm, combine.batched_greedy_nmm):
        actual, expected = both("sahi", partial(function, rows, metric, threshold))
        assert actual == expected and list(actual) == list(expected)
    y, x = np.ogrid[:40, :40]
    masks = np.array([(x >= x1) & (x < x2) & (y >= y1) & (y < y2) for x1, y1, x2, y2 in rows[:, :4]])
    for mask in (None, masks):
        found = sv.Detections(rows[:, :4], mask, rows[:, 4], rows[:, 5].astype(int))
        for method, programs in [(found.with_nms, ["nms"]), (found.with_nmm, [])]:
            actual, expected = both(
                "supervision", partial(method, threshold, overlap_metric=metric), *programs
            )
            assert actual == expected
