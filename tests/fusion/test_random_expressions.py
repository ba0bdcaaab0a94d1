"""Seeded random functions, run once on NumPy's arrays and once fused."""

import math
import operator
import random

import numpy as np
import pytest

import warpfit as wf

EXTENTS = [1, 2, 3, 8, 17, 32, 45, 130]


def arrays_for(rng, dtype):
    """They broadcast together, and lie in memory in any order, with gaps and offsets."""
    shape = [rng.choice(EXTENTS) for _ in range(rng.randint(1, 3))]
    while np.prod(shape) > 6000:
        shape[rng.randrange(len(shape))] = 4
    for k in range(3):
        own = [x if not k or rng.random() < 0.7 else 1 for x in shape][rng.randrange(len(shape)) * bool(k) :]
        order = rng.sample(range(len(own)), len(own)) if rng.random() < 0.3 else range(len(own))
        steps = [rng.choice([1, 1, 1, 1, 2, -1]) for _ in own]
        padded = [own[axis] * abs(steps[axis]) for axis in order]
        offset = rng.choice([0, 0, 1])
        values = np.random.default_rng(rng.randrange(99)).normal(size=np.prod(padded) + offset)
        flat = (values * (40 if dtype.kind in "iu" else 1)).astype(np.int64 if dtype.kind in "iu" else dtype)
        whole = flat.astype(dtype)[offset:].reshape(padded).transpose(np.argsort(order))
        yield whole[tuple(slice(None, None, step) for step in steps)]


def random_function(seed, dtype):
    """It takes the module to compute with. Only float64 gets operations that may round differently."""
    rounds = dtype == np.float64

    def function(xp, scalar, *arrays):
        rng, values = random.Random(seed), list(arrays)

        def pick():
            return rng.choice(values[-2:] if rng.random() < 0.7 else values)

        def reduced(x, keepdims):
            axes = tuple(k for k in range(x.ndim) if rng.random() < 0.6)
            name = rng.choice(["max", "min", *["sum"] * (rounds or dtype.kind in "iu"), *["mean"] * rounds])
            return getattr(xp, name)(x, axes, keepdims=keepdims).astype(dtype)

        def flipped(x):
            return x[tuple(slice(None, None, rng.choice([1, -1])) for _ in range(x.ndim))]

        steps = [
            lambda: rng.choice([operator.add, operator.sub, operator.mul])(pick(), pick()),
            lambda: rng.choice([xp.maximum, xp.minimum])(pick(), pick()),
            lambda: xp.where(rng.choice([operator.lt, operator.ge, operator.ne])(pick(), 1), pick(), pick()),
            lambda: rng.choice([abs, operator.neg, *[xp.tanh, xp.cos] * rounds])(pick()),
            lambda: pick() * scalar + 3,
            lambda: (x := pick()) - reduced(x, keepdims=True),
            lambda: reduced(pick(), keepdims=True),
            lambda: flipped(pick()),
        ]
        for _ in range(rng.randint(2, 7)):
            values.append(rng.choice(steps)())
        endings = [
            lambda: values[-1].T,
            lambda: reduced(pick(), keepdims=False),
            lambda: pick() > pick(),
            pick,
        ]
        return [values[-1], *(rng.choice(endings)() for _ in range(rng.randint(0, 2)))]

    return function


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(k, marks=pytest.mark.slow) for k in range(2, 24))])
def test_fused_functions_give_what_numpy_gives(target, seed):
    dtype = np.dtype(["float64", "int8", "float16", "float64", "int32", "float32"][seed % 6])
    arrays, function = list(arrays_for(random.Random(seed), dtype)), random_function(seed, dtype)
    scalar = 2 if dtype.kind == "i" else 0.5
    with np.errstate(all="ignore"):
        expected = function(np, scalar, *arrays)
    for actual, wanted in zip(wf.fuse(function)(wf, scalar, *arrays), expected, strict=True):
        assert actual.shape == wanted.shape
        if wanted.dtype == np.float64:
            np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-9, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted, strict=True)


@wf.kernel
def copy(x, out):
    for i in wf.grid(out.size):
        here = [i // math.prod(out.shape[k + 1 :]) % out.shape[k] for k in range(out.ndim)]
        out[here] = x[here]


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 24))])
def test_and_so_do_they_in_a_program(seed):
    dtype = np.dtype(["float64", "int8", "int32"][seed % 3])
    arrays, function = list(arrays_for(random.Random(seed), dtype)), random_function(seed, dtype)
    # The later arrays broadcast, and a program must know that beforehand.
    known = [sum(((0, None) if n == 1 else (slice(None),) for n in x.shape), ()) for x in arrays[1:]]
    fused = wf.fuse(lambda scalar, x, y, z: function(wf, scalar, x, y[known[0]], z[known[1]]))
    expected = function(np, 2, *arrays)
    outs = [np.zeros(x.shape, x.dtype) for x in expected]

    @wf.program
    def run(scalar, x, y, z, first, second=None, third=None):
        for result, out in zip(fused(scalar, x, y, z), (first, second, third), strict=False):
            copy(result, out)

    run(2, *arrays, *outs)
    for actual, wanted in zip(outs, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-9, atol=1e-9)
