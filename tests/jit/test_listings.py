"""What `.compile` tells an author about a kernel's cost."""

import math

import numpy as np
import pytest

import warpfit as wf
from warpfit.backends import tools

X = np.ones(8, np.float32)
SCALE = 1 / np.sqrt(64)


def scale(x: wf.Array, k: wf.Array):
    for i in wf.grid(len(x)):
        x[i] = x[i] * x[i] + math.exp(x[i])


def test_fma_fuses_and_approximates_nothing():
    plain, fused, fast = (
        wf.kernel(**x)(scale).compile(X, X, target="sm_90") for x in ({}, {"fma": True}, {"fast_math": True})
    )
    assert "fmaf(" not in plain.source and "fmaf(" in fused.source
    assert "__expf" not in fused.source and "__expf" in fast.source


def test_ptx_and_sass():
    built = wf.kernel(scale).compile(X, X, target="sm_90")
    assert ".entry scale_kernel" in built.ptx and "st.global.f32" in built.ptx
    with pytest.raises(wf.ArgumentError, match="only NVIDIA's chips"):
        _ = wf.kernel(scale).compile(X, X, target="cpu").ptx
    if tools.find("nvdisasm"):
        assert "STG.E" in built.sass


def test_explain_names_the_lines_with_slow_arithmetic():
    @wf.kernel
    def slow(x: wf.Array, k: wf.Array):
        for i in wf.grid(len(x)):
            x[i] = x[i] * SCALE + 1
            k[i] //= k[0]

    line, text = (
        slow.function.__code__.co_firstlineno,
        slow.compile(X, X.astype(int), target="sm_90").explain(),
    )
    assert f"computes in float64 at {__file__}:{line + 3}\n" in text
    assert f"divides 64-bit integers at {__file__}:{line + 4}\n" in text
    assert "64" not in wf.kernel(scale).compile(X, X, target="sm_90").explain().split("\n", 2)[2]
