"""The operators as custom ops, and what autograd is told."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from user_operators import areas, extreme_boxes, mirror

import warpfit as wf
from warpfit.checking.catalogue import own_operators

OPERATORS = own_operators()
VARYING = {"nms", "batched_nms", "soft_nms", "mask_nms", "suppress", "merge_boxes", "compress", "flatnonzero"}

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]
torch = pytest.importorskip("torch")

from torch.utils._pytree import tree_map  # noqa: E402

from warpfit.compat.torch import register  # noqa: E402
from warpfit.derived.torch_ops import number_of  # noqa: E402


def larger(a, b):
    return max(a, b)


def is_close(better, worse):
    return abs(better[0] - worse[0]) < 1


def inputs(device, n=90):
    torch.manual_seed(n)
    corner = torch.rand(n, 2, device=device) * 30
    return (
        torch.cat([corner, corner + 10], 1),
        torch.rand(n, device=device),
        torch.randint(3, (n,), device=device),
    )


CALLS = {
    "nms": lambda f, b, s, c: f(b, s, 0.5, max_detections=20),
    "batched_nms": lambda f, b, s, c: f(b, s, c, 0.5),
    "nms_padded": lambda f, b, s, c: f(b, s, 0.5, idxs=c, score_threshold=0.2),
    "multiclass_nms": lambda f, b, s, c: f(b[None], b[None] / 40, score_threshold=0.5, iou_threshold=0.5),
    "soft_nms": lambda f, b, s, c: f(b, s, method="linear"),
    "soft_nms_padded": lambda f, b, s, c: f(b, s, max_detections=100),
    "mask_nms": lambda f, b, s, c: f(b.view(-1, 2, 2) > 20, s, 0.5),
    "mask_nms_padded": lambda f, b, s, c: f(b.view(-1, 2, 2) > 20, s, 0.5, idxs=c),
    "suppress": lambda f, b, s, c: f(b, s, is_close),
    "suppress_padded": lambda f, b, s, c: f(b, s, is_close, idxs=c),
    "merge_boxes": lambda f, b, s, c: f(b, s, 0.5, measure="ios"),
    "merge_boxes_padded": lambda f, b, s, c: f(b, s, 0.5, idxs=c, combine="average"),
    "box_iou": lambda f, b, s, c: f(b, b[:7], box_format="xywh"),
    "roi_align": lambda f, b, s, c: f(b.view(1, 2, -1, 4), s.view(-1, 5), (2, 3), 3.0),
    "roi_align_rotated": lambda f, b, s, c: f(b.view(1, -1, 2, 2).permute(0, 3, 1, 2), s.view(-1, 6), 2),
    "deformable_attention": lambda f, b, s, c: f(
        b.view(1, -1, 2, 2), c[:2].view(1, 2), c[2:3], s[:8].view(1, 1, 2, 1, 2, 2), s[:4].view(1, 1, 2, 1, 2)
    ),
    "assemble_masks": lambda f, b, s, c: f(b.view(2, -1, 4) - 20, b[:, :2], b, (30, 20)),
    "paste_masks": lambda f, b, s, c: f(b.view(-1, 2, 2), b, 30),
    "sum": lambda f, b, s, c: f(c > 0),
    "max": lambda f, b, s, c: f(b, -1),
    "min": lambda f, b, s, c: f(b.view(-1, 2, 2).permute(2, 1, 0), (1,), keepdims=True),
    "mean": lambda f, b, s, c: f(b, (0, 1)),
    "argmax": lambda f, b, s, c: f(b, 0),
    "argmin": lambda f, b, s, c: f(b),
    "reduce": lambda f, b, s, c: f(c, larger, 0),
    "cumsum": lambda f, b, s, c: f(b, 1, True),
    "scan": lambda f, b, s, c: f(b, larger, -1.0, return_total=True),
    "compress": lambda f, b, s, c: f(s > 0.5, b, 0),
    "compress_padded": lambda f, b, s, c: f(s > 0.5, c, fill=2**60 + 1),
    "flatnonzero": lambda f, b, s, c: f(c),
    "flatnonzero_padded": lambda f, b, s, c: f(c),
    "sort": lambda f, b, s, c: f(b.T, descending=True),
    "argsort": lambda f, b, s, c: f(b, None),
    "sort_pairs": lambda f, b, s, c: f(s, c),
    "topk": lambda f, b, s, c: f(b, 3, 0),
}


def assert_same(found, expected):
    assert type(found) is type(expected)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", OPERATORS)
def test_in_a_full_graph(name, device):
    def model(boxes, scores, classes):
        return CALLS[name](getattr(wf, name), boxes + 1, scores, classes)

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for n in (90, 60):  # the second makes the shapes symbolic
        assert_same(compiled(*inputs(device, n)), model(*inputs(device, n)))


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name, device):
    def opcheck(*args, return_total=None, **kwargs):
        args = [number_of(x) if callable(x) else x for x in args]
        return torch.library.opcheck(getattr(torch.ops.warpfit, name), tuple(args), kwargs)

    assert set(CALLS[name](opcheck, *inputs(device)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", OPERATORS)
def test_vmap(name, device):
    def call(*arrays):
        return CALLS[name](getattr(wf, name), *arrays)

    boxes, scores, classes = inputs(device)
    batch = torch.stack([boxes, boxes.flip(0) * 2], 1), torch.stack([scores, 1 - scores])
    if name in VARYING:
        with pytest.raises(ValueError, match="use its padded form"):
            torch.vmap(call, (1, 0, 0))(*batch, classes.expand(2, -1))
        return
    found = torch.vmap(call, (1, 0, None))(*batch, classes)
    for k in range(2):
        expected = call(batch[0][:, k], batch[1][k], classes)
        torch.testing.assert_close(tree_map(lambda x, k=k: x[k], found), expected)


def test_a_threshold_for_each_class(device):
    def model(boxes, floors):
        return wf.multiclass_nms(
            boxes[None], boxes[None] / 40, score_threshold=floors, iou_threshold=[0, 0.2, 1, 1]
        )

    boxes, floors = inputs(device)[0], torch.tensor([[0.1, 0.5, 0.9, 2], [0.7, 0.1, 2, 2]], device=device)
    expected = [model(boxes.cpu().numpy(), x.tolist()).indices for x in floors]
    np.testing.assert_array_equal(model(boxes, floors[0]).indices.cpu(), expected[0])
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    np.testing.assert_array_equal(compiled(boxes, floors[0]).indices.cpu(), expected[0])
    np.testing.assert_array_equal(torch.vmap(model, (None, 0))(boxes, floors).indices.cpu(), expected)


@wf.fuse
def softmax_and_peak(x, gain):
    peak = x.max(-1, keepdims=True)
    return wf.exp(gain * (x - peak)) / wf.exp(gain * (x - peak)).sum(-1, keepdims=True), peak


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_users_operators_and_fused_functions_in_a_full_graph(device, backend):
    def model(boxes):
        found = extreme_boxes(boxes * boxes, 3, end="small")
        return found.indices + 1, areas(boxes, 2.0), *softmax_and_peak(boxes.T, 0.5)

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for n in (90, 60):
        torch.testing.assert_close(compiled(inputs(device, n)[0]), model(inputs(device, n)[0]))


def test_lengths_stay_symbolic():
    class Model(torch.nn.Module):
        def forward(self, boxes, scores, classes):
            keep = wf.nms(boxes, scores, 0.5, max_detections=70)
            return (
                wf.topk(scores[keep], 2).values,
                wf.sum(areas(boxes[keep])),
                wf.nms_padded(boxes, scores, 0.5),
            )

    n, others = torch.export.Dim("n"), inputs("cpu", 600)
    exported = torch.export.export(Model(), inputs("cpu"), dynamic_shapes=[{0: n}] * 3)
    assert_same(exported.module()(*others), Model()(*others))


def test_a_fused_function_that_captures_a_tensor_breaks_the_graph():
    weights = torch.ones(3)
    weighted = wf.fuse(lambda x: x * weights)
    compiled = torch.compile(
        lambda x: (weights.add_(1), weighted(x), weights.add_(1))[1], backend="aot_eager"
    )
    assert [compiled(torch.ones(3))[0].item() for _ in range(2)] == [2, 4]


def test_an_operator_cannot_hide_a_write():
    @wf.operator
    def sly(x):
        return wf.Result(x.dtype, x.shape), lambda out: mirror(out, x)

    with pytest.raises(ValueError, match="sly writes to an argument"):
        torch.compile(sly, backend="aot_eager")(torch.ones(3))


class PostProcess(torch.nn.Module):
    def forward(self, boxes, scores, classes):
        return boxes[wf.batched_nms(boxes * 2, scores.sigmoid(), classes, 0.5)].sum(1)


def test_inductor_and_export(device):
    arrays, model = inputs(device), PostProcess()
    torch.testing.assert_close(torch.compile(model, fullgraph=True)(*arrays), model(*arrays))
    assert_same(torch.export.export(model, arrays).module()(*arrays), model(*arrays))


def test_what_is_no_op_breaks_the_graph_and_still_works():
    from warpfit.compat.onnx import non_max_suppression

    def model(boxes, scores):
        return non_max_suppression(boxes[None], scores[None, None], 5, 0.5) + 1

    arrays = inputs("cpu")[:2]
    assert_same(torch.compile(model, backend="eager")(*arrays), model(*arrays))


def test_autocast_changes_nothing(device):
    boxes, scores, _ = inputs(device)
    with torch.autocast(device, torch.bfloat16):
        narrow = boxes @ torch.eye(4, device=device)
        found = wf.nms(narrow, scores, 0.5), torch.ops.warpfit.nms(narrow, scores, 0.5), wf.sum(boxes)
    expected = wf.nms(narrow.float(), scores, 0.5)
    assert narrow.dtype == torch.bfloat16
    assert_same(found, (expected, expected, wf.sum(boxes)))


@pytest.mark.gpu
@pytest.mark.parametrize("name", sorted({*OPERATORS} - VARYING))
def test_fixed_shapes_replay_in_a_graph_from_a_side_stream(name, capture):
    arrays = inputs("cuda")
    CALLS[name](getattr(wf, name), *arrays)
    with capture() as graph:
        found = CALLS[name](getattr(wf, name), *arrays)
    for array in arrays:
        array.copy_(array.flip(0))
    graph.replay()
    assert_same(found, CALLS[name](getattr(wf, name), *arrays))


@wf.kernel
def shift(
    x: wf.Array, out: wf.Array, by: float, bias: wf.Array | None = None, *, twice: wf.Const[bool] = False
):
    for i in wf.grid(len(x)):
        out[i] = (x[i] + by + (0 if bias is None else bias[i])) * (2 if twice else 1)


shift_op = register(shift, mutates=["out"])


def test_a_users_kernel(device):
    def model(x):
        out = torch.empty_like(x)
        shift_op(x, out, 1.5, x, twice=True)
        return out - 1

    x = torch.arange(9.0, device=device)
    assert_same(torch.compile(model, fullgraph=True, backend="aot_eager")(x), (2 * x + 1.5) * 2 - 1)
    torch.library.opcheck(torch.ops.warpfit_kernels.shift, (x, torch.empty_like(x), 2.0))


def test_a_registered_kernel_hides_no_gradient_and_no_write():
    x = torch.ones(3, requires_grad=True)
    for call in (shift_op, torch.compile(shift_op, backend="aot_eager")):
        call(x, out := torch.empty(3), 1.0)
        assert torch.autograd.grad(out.sum(), x)[0].tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="shift also writes out; add that to mutates"):
        register(shift, "tests::wrong", mutates="x")(torch.ones(3), torch.empty(3), 1.0)


def test_nor_a_write_to_a_complex_tensor():
    @wf.kernel
    def move(x: wf.Array, out: wf.Array):
        for i in wf.grid(len(x)):
            out[i], x[i] = x[i], 0

    x, out = torch.ones(2, 3, dtype=torch.complex64)
    with pytest.raises(ValueError, match="move also writes x; add that to mutates"):
        register(move, "tests::half_declared", mutates="out")(x, out)
    register(move, "tests::declared", mutates=["x", "out"])(x.fill_(2j), out)
    assert (x.tolist(), out.tolist()) == ([0] * 3, [2j] * 3)


def test_what_a_graph_cannot_hold_gives_the_eager_result():
    def capped(k):
        return lambda a, b: min(a + b, k)

    torch.compiler.reset()
    total = torch.compile(lambda x, op: wf.reduce(x, op, 0), backend="aot_eager")
    inside = torch.compile(lambda x, k: wf.reduce(x, lambda a, b: min(a + b, k), 0), backend="aot_eager")
    for k in (3.0, 5.0):
        assert total(torch.ones(10), capped(k)) == inside(torch.ones(10), k) == k
    boxes, scores, _ = inputs("cpu")
    suppress = torch.compile(lambda *args: wf.nms(*args), backend="aot_eager")
    assert_same(suppress(boxes, scores, np.float64(0.5)), wf.nms(boxes, scores, 0.5))
    with pytest.raises(TypeError, match="positional"):
        suppress(boxes, scores, 0.5, 3)


def test_another_threads_compile_changes_nothing():
    out = torch.empty(3)

    def backend(graph, _):
        with ThreadPoolExecutor() as pool:
            pool.submit(wf.cumsum, torch.ones(3), out=out).result()
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
    assert out.tolist() == [1, 2, 3]


@pytest.mark.filterwarnings("ignore")
def test_jit_trace_records_the_op():
    model, others = PostProcess(), inputs("cpu", 60)
    assert_same(torch.jit.trace(model, inputs("cpu"))(*others), model(*others))


def test_what_cannot_be_registered():
    @wf.kernel
    def generic(x, function: wf.Const[tuple]):
        pass

    with pytest.raises(wf.Error, match="PyTorch cannot pass function"):
        register(generic, mutates="x")
    with pytest.raises(wf.Error, match="name what shift writes, among x, out, bias"):
        register(shift, mutates=["by"])


INDEX_VALUED = ["nms", "batched_nms", "nms_padded", "argmax", "argmin", "argsort"]


@pytest.mark.parametrize(
    "name", [*INDEX_VALUED, "multiclass_nms", "soft_nms", "scan", "merge_boxes", "paste_masks"]
)
def test_no_gradient_is_dropped_in_silence(name):
    boxes, scores, classes = inputs("cpu")
    call = lambda: CALLS[name](getattr(wf, name), boxes, scores, classes)  # noqa: E731
    expected = call()
    boxes.requires_grad_()
    if name in INDEX_VALUED:
        assert_same(call(), expected)
    else:
        with pytest.raises(ValueError, match=r"requires a gradient.*\.detach\(\)"):
            call()
    with torch.no_grad():
        assert_same(call(), expected)


def test_nor_by_a_program_before_or_after_it_is_compiled():
    @wf.program
    def shifting(x, out, by: float):
        shift(x, out, by)

    x, out = torch.ones(3, requires_grad=True), torch.zeros(3)
    for _ in range(2):
        with pytest.raises(ValueError, match="x requires a gradient, which shifting would lose"):
            shifting(x, out, 1.0)
        assert not out.any()
        shifting(x.detach(), torch.zeros(3), 1.0)
    for function in (shift, shift_op):
        with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match="no forward-mode"):
            function(torch.autograd.forward_ad.make_dual(torch.ones(3), torch.ones(3)), out, 1.0)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        torch.ops.warpfit.scan(x, number_of(larger), 0)[0].sum().backward()


def test_an_eager_call_never_meets_the_dispatcher():
    with torch.profiler.profile() as profile:
        wf.nms(*inputs("cpu")[:2], 0.5)
        torch.ops.warpfit.argmax(torch.ones(3))
    assert {x.key for x in profile.key_averages() if "warpfit" in x.key} == {"warpfit::argmax"}
    assert np.ndim(wf.sum(np.ones(3))) == 0


def test_a_lazily_negated_view_is_refused():
    x = torch.tensor([1 + 2j, 3 + 4j])
    assert wf.argmax(x.imag) == 1
    with pytest.raises(ValueError, match="resolve_neg"):
        wf.argmax(x.conj().imag)


@pytest.mark.parametrize("score_type", [torch.float32, torch.float16])
def test_a_heads_results_are_ordinary_tensors(device, score_type):
    boxes, scores, _ = inputs(device)
    arrays = boxes.view(2, -1, 4), scores.view(2, -1, 1).to(score_type)
    for rows in (0, 7):
        limits = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_detections": rows}
        found, expected = (
            wf.multiclass_nms(*x, **limits) for x in (arrays, [x.cpu().numpy() for x in arrays])
        )
        assert [x.tolist() for x in found] == [x.tolist() for x in expected]
    gain = torch.ones((), device=device, requires_grad=True)
    found.scores.mul_(gain).float().sum().backward()
    assert gain.grad.item() == pytest.approx(expected.scores.sum(dtype=float), rel=1e-3)
    assert found.boxes.tolist() == expected.boxes.tolist()
