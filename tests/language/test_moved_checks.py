"""Random loop nests: however a check is proved or moved, a kernel fails exactly where Python would."""

import random
import re

import numpy as np
import pytest
from language.random_functions import load

import warpfit as wf

SIZES = ("n", "m", "len(x)", "n - 1", "m + 2", "len(x) - n", "3", "len(x) // 2", "n * m")


def write_nest(rng):
    counters, lines = ["i"], []

    def term():
        counter = rng.choice(counters)
        return rng.choice(
            [counter] * 4 + [f"2 * {counter}", f"{counter} * m", f"{counter} // 2", "n", "1", "2"]
        )

    def index(depth=1):
        plain = rng.choice(
            [term(), f"{term()} + {term()}", f"{term()} - {term()}", f"{size()} - 1 - {term()}"]
        )
        if not depth or rng.random() < 0.6:
            return plain
        return rng.choice(
            [
                f"min({plain}, {size()} - 1)",
                f"max({plain}, 0)",
                f"min(max({plain}, 0), {size()} - 1)",
                f"({plain}) % {rng.choice(['len(x)', '4', 'm'])}",
                f"({plain} if {guard()} else {index(0)})",
                f"abs({plain})",
                f"({plain}) & 3",
                f"({plain}) >> 1",
            ]
        )

    def size():
        return f"({rng.choice(SIZES)})"

    def guard():
        one = f"{index(0)} {rng.choice(['<', '<', '<=', '>=', '>', '==', '!='])} {rng.choice([size(), '0'])}"
        return rng.choice([one, one, f"0 <= {index(0)} < len(x)", f"{one} {rng.choice(['and', 'or'])} n > 2"])

    indent = ""
    for name in "jkl"[: rng.randint(0, 3)]:
        kind = rng.random()
        if kind < 0.5:
            start, stop = rng.choice(["0", "1", term()]), rng.choice([size(), size(), term()])
            step = rng.choice([1, 1, 1, 2, 3, -1, "m + 1"])
            bounds = f"{stop}, {start}, -1" if step == -1 else f"{start}, {stop}, {step}"
            lines.append(f"{indent}for {name} in range({bounds}):")
            counters.append(name)
            indent += "    "
        elif kind < 0.7:
            lines.append(f"{indent}if {guard()}:")
            indent += "    "
        elif kind < 0.9:
            jump = rng.choice(["continue", "break", "return"] if len(counters) > 1 else ["return"])
            lines += [f"{indent}if {guard()}:", f"{indent}    {jump}"]
        else:
            lines += [f"{indent}{name} = {index(0)}", f"{indent}if {guard()}:", f"{indent}    {name} += 1"]
            counters_too = rng.random() < 0.5
            lines += [f"{indent}touch(x, {name})"] * counters_too
    lines.append(f"{indent}touch(x, {index()})")
    return "def f(x, n, m, i):\n" + "".join(f"    {line}\n" for line in lines)


def touch(x, index):
    wf.atomic_add(x, index, 1)


@wf.kernel
def planned(functions: wf.Const, which: int, x, n: int, m: int, points: int):
    for i in wf.grid(points):
        for k, function in wf.unroll(enumerate(functions)):
            if which == k:
                function(x, n, m, i)


@wf.kernel(block=4)
def by_hand(functions: wf.Const, which: int, x, n: int, m: int, points: int):
    i = wf.block_idx.x * wf.block_dim.x + wf.thread_idx.x
    if i >= points:
        return
    for k, function in wf.unroll(enumerate(functions)):
        if which == k:
            function(x, n, m, i)


def in_python(text, length, n, m, points):
    """The counts, and each index that is out of bounds. None stands for a division by zero."""
    counts, faults = np.zeros(length, np.int32), set()

    def touch(x, index):
        if 0 <= index < length:
            x[index] += 1
        else:
            faults.add(index)

    function = load(text, {"touch": touch})["f"]
    for i in range(points):
        try:
            function(counts, n, m, i)
        except ZeroDivisionError:
            faults.add(None)
    return counts, faults


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(k, marks=pytest.mark.slow) for k in range(2, 40))])
@pytest.mark.parametrize("kernel", [planned, by_hand], ids=["planned", "by hand"])
def test_a_kernel_fails_exactly_where_python_would(kernel, seed):
    rng = random.Random(seed)
    texts = [write_nest(rng) for _ in range(12)]
    functions, outcomes = tuple(load(text, {"touch": touch})["f"] for text in texts), set()
    for _ in range(150):
        length, n, m, points = (rng.choice([0, 1, 2, 3, 4, 5, 7, 9, top]) for top in (40, 4, 2, 1))
        blocks = rng.randint(0, 3)
        launch, reached = (kernel, points) if kernel is planned else (kernel[blocks], min(points, 4 * blocks))
        for which, text in enumerate(texts):
            counts, faults = in_python(text, length, n, m, reached)
            memory, story = np.zeros(length + 200, np.int32), f"{text}{length=} {n=} {m=} {points=} {blocks=}"
            try:
                with wf.target("cpu"):
                    launch(functions, which, memory[100:-100], n, m, points)
            except ZeroDivisionError:
                assert None in faults, story
            except IndexError as error:
                index, extent = re.search(r"index (-?\d+) .* length (\d+)", str(error)).groups()
                assert (int(index) in faults or None in faults) and int(extent) == length, f"{error}\n{story}"
            else:
                assert not faults and memory[100:-100].tolist() == counts.tolist(), story
            assert not (memory[:100].any() or memory[-100:].any()), story
            outcomes.add(bool(faults))
    assert outcomes == {False, True}
