import math

import numpy as np
import pytest

import warpfit as wf

X = np.ones((2, 3), np.float32)


def leaks(x):
    kept = []
    wf.compute(2, lambda i: kept.append(i) or i)
    return kept[0] + 1


def loops_for_long(x):
    for k in range(10**9):
        x = x + k


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, wf.CompileError, "cannot steer if.*use wf.where"),
        (lambda x: max(x, 0), wf.CompileError, "wf.maximum"),
        (lambda x: math.exp(x[0, 0]), wf.CompileError, "use wf's maths"),
        (lambda x: x + x[:, 0], ValueError, r"\(2, 3\) and \(2,\) do not broadcast.*keepdims"),
        (lambda x: x.reshape(6), wf.CompileError, "has no reshape; call this outside"),
        (lambda x: x @ x.T, wf.CompileError, "wf.sum of a broadcast product"),
        (lambda x: np.cumsum(x), wf.CompileError, "numpy.cumsum cannot be fused"),
        (lambda x: np.add.reduce(x), wf.CompileError, "numpy.add cannot be fused"),
        (lambda x: wf.sort(x), TypeError, "call this outside the fused function"),
        (lambda x: wf.warp_sum(x), wf.CompileError, "belongs in a kernel"),
        (lambda x: wf.where(x > 0), wf.CompileError, r"it takes \(condition, x, y\)"),
        (lambda x: wf.add_n([]), wf.CompileError, "at least one"),
        (lambda x: x & 1, wf.CompileError, "needs integers"),
        (lambda x: x + "1", TypeError, "a str cannot be an operand"),
        (lambda x: x.astype(complex), TypeError, "not a dtype that kernels have"),
        (lambda x: x.sum(2), ValueError, "pass one from -2 to 1"),
        (lambda x: x.sum((0, -2)), ValueError, "name each once"),
        (lambda x: x[:0].max(), ValueError, "an empty axis has no extreme"),
        (lambda x: x[2], IndexError, "index 2 on an axis of extent 2"),
        (lambda x: x[0, 0, 0], ValueError, "got 3 subscripts"),
        (lambda x: x[x > 0], TypeError, "wf.compute.*wf.where"),
        (lambda x: wf.compute(2, lambda i: X[i]), wf.CompileError, "pass any array that it indexes"),
        (lambda x: wf.compute(-1, lambda i: i), ValueError, "negative extent"),
        (lambda x: wf.sum(x, out=X), wf.CompileError, "take no out; assign to it"),
        (lambda x: wf.exp(x, out=x + 1), wf.CompileError, "take no out; assign to it"),
        (leaks, wf.CompileError, "outlived"),
        (loops_for_long, wf.CompileError, "at most 2,000 operations"),
    ],
)
def test_a_mistake_gets_its_cause_and_remedy(function, error, words):
    with pytest.raises(error, match=words) as caught:
        wf.fuse(function)(X)
    assert isinstance(caught.value, wf.Error)


def test_compute_belongs_in_a_fused_function():
    with pytest.raises(wf.CompileError, match=r"only while a @wf\.fuse function runs"):
        wf.compute(3, lambda i: i)
