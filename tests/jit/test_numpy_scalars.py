"""A NumPy scalar keeps its dtype, so a kernel computes with it as the same function does in Python."""

import ctypes
import subprocess

import numpy as np
import pytest

import warpfit as wf


def square(value, out):
    out[0] = value * value + value


def test_each_dtype_has_its_own_variant_and_arithmetic():
    kernel, out, expected = wf.kernel(square)[1, 1], np.zeros(1), np.zeros(1)
    values = [np.int8(100), 100, np.uint8(100), np.float32(0.1), np.float64(0.1), np.float16(60)]
    for value in values * 2:
        with np.errstate(over="ignore"):
            square(value, expected)
        for _ in range(2):  # the second takes the shortcut
            kernel(value, out)
            assert out[0] == pytest.approx(expected[0], rel=1e-7 if type(value) is np.float32 else 1e-15)


def test_a_uint64_above_the_greatest_int64():
    assert wf.program(lambda x: x >> 1)(np.uint64(2**64 - 2)) == 2**63 - 1


def excess(total: float, part: wf.float32, count: int, out: wf.Array):
    out[0] = total - part + count * count


ARGUMENTS = np.float64(2**30 + 3), np.float64(2**30 + 1), np.int8(100)
EXCESS = 3 + 100 * 100


def test_only_an_annotation_other_than_float_converts_a_float64(target):
    out = np.zeros(1, np.float32)
    wf.kernel(excess)[1, 1](*ARGUMENTS, out)
    assert out[0] == EXCESS


def test_an_exported_function_keeps_the_dtype_of_its_example(tmp_path):
    kernel, out = wf.kernel(excess), np.zeros(1, np.float32)

    @wf.program
    def run(total, part, count: int, out):
        kernel[1, 1](total, part, count, out)

    _, source = run.compile(*ARGUMENTS, out, target="cpu").export(tmp_path, name="run")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "run.so", "-lm"], check=True)
    numbers = *map(ctypes.c_double, ARGUMENTS[:2]), ctypes.c_int64(100)
    rest = ctypes.c_void_p(out.ctypes.data), ctypes.c_int64(1), None, ctypes.c_size_t(0), None
    assert ctypes.CDLL(str(tmp_path / "run.so")).run(*numbers, *rest) == 0
    assert out[0] == EXCESS
