"""A fused function in a program, where it is compiled once for every length."""

import types

import numpy as np
import pytest
from exported import BAD_ARGUMENT, Exported
from numpy.testing import assert_allclose

import warpfit as wf
from warpfit.jit import targets

SHAPES = [(3, 5), (1, 40), (2, 1), (300, 70), (2, 70_000), (70_000, 2), (9, 1000)]


def softmax(x, y, gain):
    e = np.exp(gain * x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def updated(x, y, gain):
    z = x + y
    z[:, :1] *= gain
    return z


CASES = {
    "softmax": softmax,
    "mean": lambda x, y, gain: x - (x * y).mean() / x.shape[0],
    "columns": lambda x, y, gain: x - y.sum(0) + x[-1] * y[0, 0],
    "slices": lambda x, y, gain: (x[1:] - y[:-1]).sum(0) + x[::-1, ::-1] + x[:, 1::2].sum(1)[:, None],
    "backwards": lambda x, y, gain: x + y[-2::-2].sum(0) + y[:0:-1, :1].sum(),
    "transposed": lambda x, y, gain: (x.T * gain + y.T.min(0)).T,
    "updated": updated,
}


@wf.kernel
def copy(x, out):
    for i, j in wf.grid(*out.shape):
        out[i, j] = x[i, j]


@wf.program
def calling(function: wf.Const[object], x, y, gain: float, out):
    copy(function(x, y, gain), out)


def run(function, x, y):
    calling(function, x, y, 0.5, out := np.zeros(x.shape))
    return out


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x == "softmax" else pytest.mark.slow) for x in CASES]
)
def test_numpys_results(name, target):
    rng, fused = np.random.default_rng(0), wf.fuse(CASES[name])
    for shape in SHAPES[:4] if targets.chosen.get().backend == "sim" else SHAPES:
        x, y = rng.random((2, *shape))
        assert_allclose(run(fused, x, y), CASES[name](x, y, 0.5), 1e-9)


def test_compute_on_lengths_and_one_plan_for_all():
    @wf.fuse
    def steps(x, y, gain):
        rows, n = x.shape
        rises = wf.compute((rows, n - 1), lambda i, j: x[i, j + 1] - x[i, j])
        return wf.compute(x.shape, lambda i, j: rises[i, wf.minimum(j, n - 2)] + y[i, (j + 1) % n])

    for n in (2, 6, 50):
        x, y = np.random.default_rng(n).random((2, 3, n))
        assert_allclose(run(steps, x, y), np.diff(x)[:, np.minimum(np.arange(n), n - 2)] + np.roll(y, -1, 1))


def test_what_it_captures_is_watched():
    scale, settings = 2, types.SimpleNamespace(shift=1)
    by_name, by_attribute = wf.fuse(lambda x, *_: x * scale), wf.fuse(lambda x, *_: x + settings.shift)
    x = np.ones((1, 2))
    assert (run(by_name, x, x)[0, 0], run(by_attribute, x, x)[0, 0]) == (2, 2)
    scale, settings.shift = 5, 7
    assert (run(by_name, x, x)[0, 0], run(by_attribute, x, x)[0, 0]) == (5, 8)


TABLE = np.ones(3)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y, _: x + y, "needs the extents . and . to be equal"),
        (lambda x, y, _: x + y[1], "too short for the index 1"),
        (lambda x, y, _: x + y[1:].max(), "an empty axis has no extreme"),
        (lambda x, y, _: x * len(x), r"write x.shape\[0\]"),
        (lambda x, y, gain: x if gain > 0 else -x, "no truth value yet"),
        (lambda x, y, _: x if x.shape[0] > 5 else -x, "no truth value yet"),
        (lambda x, y, _: x + TABLE, "captures an array"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(wf.Error, match=message):
        run(wf.fuse(function), np.ones((2, 3)), np.ones((1, 3)))


def test_export(tmp_path):
    x = np.ones((4, 4), np.float32)
    shapes = dict.fromkeys(["x", "y", "out"], ("rows", "n"))
    header, _ = wf.fuse(softmax).compile(x, x + 0, 1.0, target="cpu").export(tmp_path, shapes=shapes)
    function = Exported(header)
    for shape in SHAPES:
        x = np.random.default_rng(0).random(shape, np.float32)
        function(x=x, y=x, gain=2.0, out=(out := np.empty_like(x)))
        assert_allclose(out, softmax(x, x, 2.0), 1e-4)
    function(BAD_ARGUMENT, x=x[:, :0], y=x[:, :0], gain=2.0, out=out[:, :0])
