"""Runaway unrolling and recursion are refused; below the limits, the compiler's work grows in proportion."""

import sys

import numpy as np
import pytest
from language.random_functions import load

import warpfit as wf
from warpfit.backends.cuda import CudaBackend
from warpfit.emit.host import print_host
from warpfit.ir import nodes as n, types as t
from warpfit.ir.view import View
from warpfit.language.captures import Captures
from warpfit.language.context import MAX_CALL_DEPTH, MAX_NESTING, MAX_STEPS, Unit
from warpfit.language.launches import Launcher
from warpfit.language.lower import lower_module
from warpfit.passes import run_passes

HELPERS = (
    """
def forever(n):
    return forever(n + 1)

def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def take(x):
    x[0] += 1
    return x[0]

def clamp(value):
    if value < 0:
        return 0
    for k in range(3):
        if value == k:
            return -k
    return value

def padded(x, depth):
    return x[0] if depth == 0 else padded(x, depth - 1)"""
    + " + x[1]" * 2
)


def function(body):
    lines = "".join(f"\n    {line}" for line in body.splitlines())
    return load(f"import itertools\n{HELPERS}\ndef f(x):{lines}", {"wf": wf})["f"]


def chain(length):
    return "if x[1] == 0: x[0] = 0" + "".join(f"\nelif x[1] == {k}: x[0] = {-k}" for k in range(1, length))


STEPS, DEPTH = f"limit of {MAX_STEPS:,} statements", f"nested more than {MAX_CALL_DEPTH} deep"
RUNAWAYS = {
    "long unroll": ("for k in wf.unroll(range(10**12)): x[0] += k", STEPS),
    "endless iterator": ("for k in itertools.count(): x[0] += k", STEPS),
    "nested comprehension": ("x[0] = sum(i * j for i in range(999) for j in range(999))", STEPS),
    "doubling tuple": ("t = (0,)\nfor _ in wf.unroll(range(60)): t = t + t", STEPS),
    "tree recursion": ("x[0] = fibonacci(30)", STEPS),
    "endless recursion": ("x[0] = forever(0)", DEPTH),
    "run-time recursion": ("x[0] = fibonacci(x[0])", DEPTH),
    "elif chain": (chain(MAX_NESTING + 1), f"nested more than {MAX_NESTING} deep"),
    "one huge expression": ("x[0] = x[1]" + " + x[1]" * 600, "split up its longest expression"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", RUNAWAYS)
def test_a_runaway_is_refused_briefly(case):
    body, limit = RUNAWAYS[case]
    with pytest.raises(wf.CompileError, match=limit) as refusal:
        wf.kernel(function(body))[1, 1](np.zeros(2, np.int64))
    assert str(refusal.value).count("\n") < 15


LARGE = {
    "sum": "x[0] = sum(x[k % 4] * k for k in range(1500))",
    "max": "x[0] = max([x[k % 4] * k for k in range(600)])",
    "all": "x[0] = all(x[k % 4] < k + 9 for k in range(600))",
    "or": "x[0] = " + " or ".join(f"x[1] == {k}" for k in range(500, 0, -1)),
    "tuple order": "x[0] = tuple(x[1] for _ in range(400)) < (2,) * 399 + (3,)",
    "squares": "x[0] = " + "(" * 30 + "x[1] - 1" + ") ** 2" * 30,
    "slices": "rest = x\nfor _ in (0,) * 40: rest = rest[1:]\nx[0] = len(rest)",
    "recursion": f"x[0] = padded(x, {MAX_CALL_DEPTH - 3})",
    "elif chain": chain(MAX_NESTING),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", LARGE)
def test_large_kernels_below_the_limits(case):
    f = function(LARGE[case])
    ours, pythons = np.arange(1, 51), np.arange(1, 51)
    wf.kernel(f)[1, 1](ours)
    f(pythons)
    assert ours.tolist() == pythons.tolist()


GROWING = {
    "sum": "x[0] = sum(x[k] for k in range({size}))",
    "effects": "x[0] = sum([take(x) + x[k] for k in range({size})])",
    "helpers in a loop": "for i in range(9):\n    for k in wf.unroll(range({size})): x[k] = clamp(x[i])",
    "jumps": "for k in wf.unroll(range({size})):\n    if x[k]: continue\n    if x[0]: break\n    x[k] = k",
}


def calls_to_translate(body):
    """Counts calls rather than seconds, so that a busy machine changes nothing."""
    kernel, chip, buffer = wf.kernel(function(body)), wf.chip("sm_90"), n.Buffer("x", t.int64)
    array = View.dense(buffer, [n.Const(t.weak_int, 1000)])
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        module = lower_module(
            Unit(chip, Captures(), {}),
            "f",
            (buffer,),
            lambda cx: Launcher(kernel, (1,), (1, 1, 1)).lower_call(cx, [array], {}),
        )
        module.extents[buffer] = n.Extent(1000, 16)
        module = run_passes(module, chip)
        CudaBackend(chip).printer(chip).print_kernels(module.kernels)
        print_host(module)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("case", GROWING)
def test_work_grows_in_proportion(case):
    small, large = (calls_to_translate(GROWING[case].format(size=size)) for size in (40, 160))
    assert large < 4.5 * small
