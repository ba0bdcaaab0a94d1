import operator

import numpy as np
import pytest

import warpfit as wf

X = np.zeros((3, 4), np.float32)
FROZEN = np.broadcast_to(X, X.shape)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: wf.sum(X, 2), ValueError, "axis is 2, but x has 2 dimension.*from -2 to 1"),
        (lambda: wf.sort(np.zeros(())), ValueError, "axis is -1, but x has 0 dimension.*pass None"),
        (lambda: wf.argmax(X, (0, 1)), TypeError, "axis is a tuple; pass one integer"),
        (lambda: wf.sum([1, 2]), TypeError, "x is a list.*numpy.asarray"),
        (lambda: wf.cumsum(X.astype(complex)), TypeError, "x holds complex128"),
        (lambda: wf.max(X[:0]), ValueError, r"x has shape \(0, 4\), and an empty axis has no max"),
        (lambda: wf.cumsum(X, out=X), ValueError, r"out has shape \(3, 4\), but the result needs \(12,\)"),
        (lambda: wf.cumsum(X, 0, out=X.astype(int)), TypeError, "out holds int64, which cannot hold sums"),
        (lambda: wf.argsort(X, out=X), TypeError, "out holds float32, but the result is int64"),
        (lambda: wf.sort(X.copy(), out=FROZEN), ValueError, "is read-only"),
        (lambda: wf.topk(X, 5), ValueError, "k is 5, but the axis has 4 elements"),
        (lambda: wf.topk(X, -1), ValueError, "k is -1"),
        (lambda: wf.topk(X, 1.5), TypeError, "k is a float"),
        (lambda: wf.topk(X, 2, out=X), TypeError, r"out must be a tuple of 2 arrays: \(values, indices\)"),
        (lambda: wf.sort_pairs(X, X.T), ValueError, r"keys has shape \(3, 4\), but values has \(4, 3\)"),
        (lambda: wf.compress(X[0] > 0, X), ValueError, r"mask has shape \(4,\).*or name the axis"),
        (lambda: wf.compress(X[0] > 0, X, 0), ValueError, "give 3 flags for axis 0"),
        (lambda: wf.flatnonzero_padded(X, fill=0.5), ValueError, "fill is 0.5, which int64 cannot hold"),
        (lambda: wf.scan(X, "add", 0), TypeError, "op is a str"),
        (lambda: wf.reduce(X, operator.mul, None), TypeError, "identity is a NoneType"),
    ],
)
def test_the_message_names_the_cause(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, wf.Error)
