"""Deformable attention against sums over every cell, and its backward pass against their differences."""

import numpy as np
import pytest
import sampled
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose

import warpfit as wf
from warpfit.vision import attention
from warpfit.vision.attention import deformable_attention_backward

SHAPES, STARTS = np.array([[5, 7], [3, 1], [2, 2]]), np.array([0, 35, 38])
TOLERANCES = {np.float16: 2e-3, bfloat16: 2e-2, np.float32: 2e-5, np.float64: 1e-7}


def inputs(channels=8, points=4, dtype=np.float32, queries=61):
    rng, shape = np.random.default_rng(0), (2, queries, 3, 3, points)
    value, weights = rng.normal(size=(2, 42, 3, channels)).astype(dtype), rng.random(shape).astype(dtype)
    return (
        value,
        SHAPES,
        STARTS,
        rng.uniform(-0.3, 1.3, (*shape, 2)).astype(np.promote_types(dtype, "f4")),
        weights,
    )


@pytest.mark.parametrize(
    ("channels", "points", "dtype", "how"),
    [
        (32, 4, np.float32, "sorted"),
        (5, 3, np.float64, "deterministic"),
        (40, 2, np.float16, "plainly"),
        pytest.param(3, 1, np.float64, "plainly", marks=pytest.mark.slow),
        pytest.param(8, 8, bfloat16, "sorted", marks=pytest.mark.slow),
    ],
)
def test_forward_and_backward(target, channels, points, dtype, how, monkeypatch):
    monkeypatch.setattr(attention, "MOST_LISTED", 0 if how == "sorted" else 10**9)
    args, tolerance = [*inputs(channels, points, dtype)], TOLERANCES[dtype]
    if how == "plainly":
        args = [x.copy("F") for x in args]
    found = wf.deformable_attention(*args)
    assert found.dtype == dtype
    assert_allclose(found.astype(float), sampled.attention(*args), tolerance, tolerance)
    gradients = deformable_attention_backward(found, *args, how == "deterministic")
    for k, gradient in zip((0, 3, 4), gradients, strict=True):
        direction, gradient = np.random.default_rng(k).normal(size=gradient.shape), gradient.astype(float)
        ahead, behind = (
            sampled.attention(*args[:k], args[k].astype(float) + x * direction, *args[k + 1 :])
            for x in (1e-8, -1e-8)
        )
        slope = ((ahead - behind) * found.astype(float)).sum() / 2e-8
        assert abs((gradient * direction).sum() - slope) < 3 * tolerance * np.linalg.norm(gradient)


def test_points_that_are_nowhere_count_for_nothing(target):
    value, _, _, locations, weights = inputs()
    locations[:, :, :, :, 1:, 0], locations[0, :, :, :, 1, 1] = (np.nan, np.inf, -1e30), 1e30
    expected = sampled.attention(value, SHAPES, STARTS, locations[..., :1, :], weights[..., :1])
    found = wf.deformable_attention(value, SHAPES, STARTS, locations, weights)
    assert_allclose(found, expected, atol=1e-5)
    _, *others = gradients = deformable_attention_backward(
        found, value, SHAPES, STARTS, locations, weights, False
    )
    assert all(np.isfinite(x).all() for x in gradients) and not any(x[:, :, :, :, 1:].any() for x in others)


@pytest.mark.parametrize(
    ("shape", "start"), [((2, 3), 38), ((2, 2), -1), ((2**40, 2**40), 38), ((-2, -2), 38)]
)
def test_a_level_that_is_not_within_value(target, shape, start):
    value, shapes, starts, locations, weights = (x.copy() for x in inputs())
    shapes[2], starts[2] = shape, start
    if target.is_cpu:
        with pytest.raises(wf.ArgumentError, match=r"level 2 has .* but value has 42"):
            wf.deformable_attention(value, shapes, starts, locations, weights)
        return
    found = wf.deformable_attention(value, shapes, starts, locations, weights)
    assert_allclose(found, sampled.attention(value, shapes[:2], starts[:2], locations, weights), atol=1e-5)
    assert not deformable_attention_backward(found, value, shapes, starts, locations, weights, False)[0][
        :, 38:
    ].any()


def test_a_cell_that_is_not_finite_spoils_only_its_own_samples(target):
    value, _, _, locations, weights = inputs(32, queries=9)
    locations[:, :, :, 0, :, 1] += 0.8  # clear of the first row, and often outside
    value[:, 0] = 0
    expected = sampled.attention(value, SHAPES, STARTS, locations, weights)
    value[:, 0] = np.inf
    found = wf.deformable_attention(value, SHAPES, STARTS, locations, weights)
    assert_allclose(found, expected, atol=1e-5)
    gradients = deformable_attention_backward(found, value, SHAPES, STARTS, locations, weights, False)
    assert all(np.isfinite(x).all() for x in gradients)


def test_no_cells(target):
    value, shapes, starts, locations, weights = inputs()
    args = value[:, :0], 0 * shapes, 0 * starts, locations, weights
    found = wf.deformable_attention(*args)
    assert not any(x.any() for x in (found, *deformable_attention_backward(found + 1, *args, False)))


def test_no_queries():
    args = inputs(queries=0)
    found = wf.deformable_attention(*args)
    assert found.shape == (2, 0, 24) and not deformable_attention_backward(found, *args, False)[0].any()


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        (0, lambda x: x[0], "value has shape"),
        (1, lambda x: x * 1.0, "must hold integers"),
        (2, lambda x: x[1:], r"pass \(levels, 2\)"),
        (3, lambda x: x[:, :, :2], "locations has shape"),
        (4, lambda x: x.reshape(2, 61, 3, 12), "weights has shape"),
    ],
)
def test_mistakes(place, change, message):
    args = [*inputs()]
    args[place] = change(args[place])
    with pytest.raises(wf.Error, match=message):
        wf.deformable_attention(*args)
