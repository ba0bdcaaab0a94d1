"""On JAX's default device, which is a GPU if it has one."""

import os
import time

import numpy as np
import pytest
from detections import load_list
from numpy.testing import assert_array_equal
from user_operators import areas, extreme_boxes, flip

import warpfit as wf
from warpfit.compat import onnx, ultralytics

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy


def assert_jax_equal(found, expected):
    assert isinstance(found, jax.Array) and found.devices() == {jax.devices()[0]}
    assert_array_equal(found, expected)


def test_operators_take_and_give_jax_arrays():
    data = load_list("eval_multilabel")
    boxes, scores, classes = (jnp.asarray(data[name]) for name in ("boxes", "scores", "classes"))
    assert_jax_equal(
        wf.batched_nms(boxes=boxes, scores=scores, idxs=classes, iou_threshold=0.7), data["keep_by_class"]
    )
    assert_jax_equal(wf.sort(boxes, 0), np.sort(data["boxes"], 0))
    assert_jax_equal(
        wf.topk(scores.astype(jnp.bfloat16), 5).values, jnp.sort(scores.astype(jnp.bfloat16))[:-6:-1]
    )
    assert_jax_equal(wf.max(boxes), data["boxes"].max())
    assert_jax_equal(wf.max(boxes, (0, 1), keepdims=True), [[data["boxes"].max()]])
    assert_jax_equal(wf.compress(scores > 2, scores), [])


def test_heads_dialects_and_fused_functions():
    host = np.random.default_rng(0).random((2, 9, 50), np.float32)
    x, limits = jnp.asarray(host), {"score_threshold": 0.5, "iou_threshold": 0.5}
    for call in (
        lambda x: wf.multiclass_nms(x[:, :4].mT, x[:, 4:].mT, **limits),
        lambda x: ultralytics.non_max_suppression([x, None]),
        lambda x: onnx.non_max_suppression(x[:, :4].mT, x[:, 4:], 9, x[0, 0, :1]),
        wf.fuse(lambda x: {"doubled": x.T * 2, "peak": x.max(), "count": 3}),
    ):
        found, expected = (jax.tree.leaves(call(given)) for given in (x, host))
        for mine, theirs in zip(found, expected, strict=True):
            assert_jax_equal(mine, theirs) if hasattr(theirs, "dtype") else assert_array_equal(mine, theirs)


def test_a_threshold_for_each_class():
    def detect(x, floors):
        return wf.multiclass_nms(
            x[..., :4], x[..., 4:], score_threshold=floors, iou_threshold=[0, 0.2, 1]
        ).indices

    host, floors = np.random.default_rng(0).random((2, 50, 7), np.float32), np.float32([0.1, 0.5, 0.9])
    for call in (detect, jax.jit(detect)):
        assert_jax_equal(call(jnp.asarray(host), jnp.asarray(floors)), detect(host, floors))


def test_integers_have_jaxs_own_width():
    assert wf.argmax(jnp.ones(3)).dtype == jnp.int32
    with jax.enable_x64(True):
        assert wf.argmax(jnp.ones(3)).dtype == jnp.int64


def test_nothing_is_copied(monkeypatch):
    from warpfit.ops import scans

    def address(array):
        return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr

    seen, program, x = [], scans.scan_rows, jnp.ones(1000)
    monkeypatch.setattr(
        scans, "scan_rows", lambda *args: (seen.extend(map(address, args[:2])), program(*args))
    )
    result = wf.cumsum(x)
    assert seen == [x.unsafe_buffer_pointer(), result.unsafe_buffer_pointer()]


def test_it_follows_jaxs_own_work():
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 300, lambda _, y: y @ x, x))
    assert (wf.sum(slow(jnp.eye(300))) + 1).item() == 301


@wf.program
def first_doubled(x, out):
    double(x, out)
    return x[0]


@wf.kernel
def double(x, out):
    for i in wf.grid(len(x) if out is not None else 0):
        if out is not None:
            out[i] = 2 * x[i]


def test_jax_arrays_are_read_and_never_written():
    x = jnp.arange(1.0, 5.0)
    assert first_doubled(x, None) == 1
    for write in (lambda: double(x, x), lambda: wf.sort(x, out=x), lambda: wf.sort(np.ones(4, "f4"), out=x)):
        with pytest.raises(ValueError, match=r"read-only|never written"):
            write()
    assert x.tolist() == [1, 2, 3, 4]


def boxes_and_scores(n):
    data = load_list("eval_multilabel")
    return jnp.asarray(data["boxes"][:n]), jnp.asarray(data["scores"][:n])


@pytest.mark.parametrize(
    "call",
    [
        lambda b, s: wf.nms_padded(b, s, 0.7, score_threshold=0.01),
        lambda b, s: wf.topk(s, min(len(s), 5)),
        lambda b, s: areas(b, 2.0),
        lambda b, s: extreme_boxes(b + 1, min(len(s), 3), end="small"),
        lambda b, s: wf.multiclass_nms(b[None], s[None, :, None], score_threshold=0.1, iou_threshold=0.5),
        lambda b, s: (wf.sum(s > 0.1), wf.argsort(b, 0), wf.compress_padded(s > 0.1, b, 0)),
        wf.fuse(lambda b, s: {"x": b[:, :2] * s[:, None], "n": (s > 0.1).sum()}),
    ],
)
def test_under_jit_it_is_a_custom_call_with_the_eager_results(call):
    for n in (3000, 100, 0):
        arrays = boxes_and_scores(n)
        text = jax.jit(call).lower(*arrays).as_text()
        assert "custom_call @warpfit" in text and "callback" not in text
        found, expected = (jax.tree.leaves(f(*arrays)) for f in (jax.jit(call), call))
        assert [x.dtype for x in found] == [x.dtype for x in expected]
        for mine, theirs in zip(found, expected, strict=True):
            assert_jax_equal(mine, theirs)


def test_vmap_scan_x64_and_gradients_through_indices():
    x = jnp.asarray(np.random.default_rng(0).random((3, 8), np.float32))
    assert_jax_equal(jax.vmap(flip, 1)(x), x.T[:, ::-1])
    assert_jax_equal(jax.lax.scan(lambda y, _: (flip(y) + 1, None), x[0], length=2)[0], x[0] + 1 + 1)
    assert_jax_equal(jax.grad(lambda y: y[wf.argmax(y)])(x[0]), x[0] == x[0].max())
    with jax.enable_x64(True):
        assert jax.jit(wf.argmax)(x).dtype == jnp.int64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, s: jax.grad(lambda x: wf.soft_nms_padded(b, x)[1].sum())(s), "no backward rule"),
        (
            lambda b, s: jax.jit(lambda x: first_doubled(x, None))(s),
            "being traced by JAX.*declare a @wf.operator",
        ),
        (lambda b, s: jax.jit(wf.nms_padded)(b, s, 0.5), "iou_threshold is being traced.*static_argnames"),
        (lambda b, s: jax.jit(lambda b: wf.nms(b, s, 0.5))(b), "use its padded form"),
        (lambda b, s: jax.jit(lambda b: wf.nms_padded(b, s[1:], 0.5))(b), "one for each of the 9 boxes"),
    ],
)
def test_what_jax_cannot_trace_is_refused(call, message):
    with pytest.raises(wf.Error, match=message):
        call(*boxes_and_scores(9))


@pytest.mark.gpu
def test_a_thread_local_capture_survives_jaxs_threads(capture):
    torch = pytest.importorskip("torch")
    assert wf.sum(jnp.ones(9)) == 9
    x = torch.zeros(9, device="cuda")
    with capture() as graph:
        time.sleep(6)  # JAX polls its streams every 5 seconds
        total = wf.sum(x)
    x += 2
    graph.replay()
    assert total == 18


@wf.fuse
def smoothed(x, gain):
    weights = wf.exp(x - x.max(-1, keepdims=True))
    moved = wf.compute(x.shape, lambda i, j: weights[i, wf.maximum(j - 1, 0)])
    return (moved * gain / weights.sum(-1, keepdims=True))[:, 1::2], x > 0


def smoothed_in_jax(x, gain):
    return (jax.nn.softmax(x)[:, np.maximum(np.arange(x.shape[1]) - 1, 0)] * gain)[:, 1::2]


DIFFERENTIATED = {
    "fused": (lambda x: smoothed(x, x[0])[0], lambda x: smoothed_in_jax(x, x[0])),
    "reductions": (lambda x: wf.sum(x, 0) * wf.max(x) + wf.mean(x), lambda x: x.sum(0) * x.max() + x.mean()),
    "cumsum": (lambda x: wf.cumsum(x, 1), lambda x: x.cumsum(1)),
    "topk": (lambda x: wf.topk(wf.sort(x, 0), 2).values, lambda x: jax.lax.top_k(x.sort(0), 2)[0]),
    "compress": (lambda x: wf.compress_padded(x[0] > 0.5, x, 1)[0], lambda x: x * (x[0] > 0.5)),
    "roi_align": (
        lambda x: wf.roi_align(x[None, None], np.float32([[0, 0, 0, 5, 3]]), (3, 5), aligned=True),
        lambda x: x,
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_gradients(name, wrap):
    x = jax.numpy.asarray(np.random.default_rng(0).random((3, 5), np.float32))
    found, expected = (wrap(jax.grad(lambda y, f=f: (f(y) ** 3).sum()))(x) for f in DIFFERENTIATED[name])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


def test_a_second_derivative():
    x = jax.numpy.asarray(np.random.default_rng(0).random((3, 5), np.float32))
    first = [jax.grad(lambda y, f=f: (f(y) ** 3).sum()) for f in DIFFERENTIATED["fused"]]
    found, expected = (jax.grad(lambda y, f=f: (f(y) ** 2).sum())(x) for f in first)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-7)
