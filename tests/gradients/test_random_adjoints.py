"""Seeded random kernels, whose derived adjoints must agree with finite differences."""

import random
import runpy

import numpy as np
import pytest
from gradients_of import check_adjoint

import warpfit as wf

NAMES = ["a", "b", "c"]
UNARY = ["wf.sin({})", "wf.tanh({})", "-{}", "wf.sqrt(1 + {} ** 2)", "helper({}, n[i, 1])"]
BINARY = ["{} + {}", "{} - {}", "{} * wf.cos({})", "{} / (2 + wf.sin({}))", "max({}, 0.1 + {})"]
HEAD = """
import warpfit as wf

def helper(value, count):
    for k in range(count):
        if value > 0.7:
            return value * 0.5
        value = value * 0.9 + 0.3
    return wf.cos(value)

def random_kernel(x, n, out, sums):
    for i in wf.grid(len(x)):
        a, b, c, held = x[i, 0], x[i, 1], x[i, 2], wf.local(x.dtype, 4)
        held[:] = x[i, 3]
"""


class Writer:
    def __init__(self, seed):
        self.rng, self.loops = random.Random(seed), 0

    def index(self, counters):
        return f"({self.rng.choice([*counters, 'n[i, 0]', 'n[i, 2]', '1'])}) % 4"

    def value(self, counters, depth=2):
        kind = self.rng.randrange(7 if depth else 3)
        if kind < 3:
            return [
                self.rng.choice(NAMES),
                f"held[{self.index(counters)}]",
                f"x[n[i, 3], {self.index(counters)}]",
            ][kind]
        form = self.rng.choice(
            UNARY if kind == 3 else BINARY if kind < 6 else [f"{{}} if {self.test(counters)} else {{}}"]
        )
        return f"({form.format(*[f'({self.value(counters, depth - 1)})' for _ in range(2)])})"

    def test(self, counters):
        return self.rng.choice([f"{self.value(counters, 0)} > 0.21", f"{self.index(counters)} == 1"])

    def block(self, counters, depth):
        return [line for _ in range(self.rng.randint(2, 4)) for line in self.statement(counters, depth)]

    def statement(self, counters, depth):
        kind, value, index = self.rng.randrange(9 if depth else 6), self.value(counters), self.index(counters)
        if kind < 5:
            target = [*self.rng.sample(NAMES, 2), f"held[{index}]", f"out[i, {index}]"][kind % 4]
            is_atomic, assign = kind == 4, self.rng.choice(["=", "+=", "-="])
            return [
                f"wf.atomic_add(sums, {index}, {value})"
                if is_atomic
                else f"{target} {assign} wf.tanh({value})"
            ]
        if kind == 5:
            return [
                f"if {self.test(counters)}:",
                f"    {self.rng.choice(['break', 'continue']) if counters else 'continue'}",
            ]
        if kind == 6:
            then, otherwise = (indented(self.block(counters, depth - 1)) for _ in range(2))
            return [f"if {self.test(counters)}:", *then, "else:", *otherwise]
        self.loops += 1
        k = f"k{self.loops}"
        body = indented(self.block([*counters, k], depth - 1))
        if kind == 7:
            return [f"for {k} in range({self.rng.choice(['3', 'n[i, 0]', 'n[i, 1], -1, -2'])}):", *body]
        return [f"{k} = 0", f"while {k} < n[i, 2]:", f"    {k} += 1", *body]


def indented(lines, levels=1):
    return ["    " * levels + line for line in lines]


@pytest.mark.parametrize(
    "seed", [pytest.param(k, marks=() if k < 8 else pytest.mark.slow) for k in range(60)]
)
def test_a_random_kernel(seed, tmp_path):
    lines = [*Writer(seed).block([], 2), "out[i, 4] = a * b + c * held[n[i, 0] % 4]"]
    (file := tmp_path / "made.py").write_text(HEAD + "\n".join(indented(lines, 2)), encoding="utf-8")
    rng, kernel = np.random.default_rng(seed), wf.kernel(runpy.run_path(str(file))["random_kernel"])
    x, out, sums = (rng.normal(size=shape) for shape in [(12, 4), (12, 5), 4])
    with wf.target("sim" if seed % 4 == 0 else "cpu"):
        check_adjoint(kernel, x, rng.integers(0, 7, (12, 4)), out, sums, step=1e-7, tolerance=1e-5)
