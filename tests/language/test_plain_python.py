"""Random kernels over mixed dtypes, reused names, helpers and subscripts, beside plain Python.

Each text runs twice in Python: on NumPy's scalars, and on Python's numbers, which stand for the exact values.
While those two agree, so must the kernel. At the first step where they part, it may give NumPy's value or one
nearer the exact; from there on, any mixture of the two is right, and nothing is compared.
"""

import ast
import math
import random

import numpy as np
import pytest
from language.random_functions import load

import warpfit as wf

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::warpfit.FitWarning")

DTYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float16", "float32", "float64")
NUMBERS = (0, 1, 2, 3, 5, -1, -2, 7, 100, 127, 200, -200, 300, 40_000, 2**24 + 1, 2**31 - 1, 2**31 + 5)
RESULTS, POINTS = 8, 3


def write_function(rng, name, helpers):
    names, lines, slots = ["a", "b"], [], iter(range(RESULTS))

    def index():
        return rng.choice(["i"] * 6 + ["-1", "2", "i + 1", "b % 4", "i - a % 2", "min(abs(a), 3)", "3 - i"])

    def atom():
        element = f"{rng.choice('xyz')}[{index()}]"
        return rng.choice([*names, *names, element, element, element, rng.choice(["i", "1", "3", "0.5"])])

    def test():
        return f"{atom()} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {atom()}"

    def value(depth=1):
        x, y = (value(depth - 1) if depth and rng.random() < 0.3 else atom() for _ in range(2))
        options = [f"({x} {op} {y})" for op in "++--**/"] + [f"min({x}, {y})", f"max({x}, {y})", atom()]
        options += [f"({x} if {test()} else {y})", f"int({x})", f"float({x})", f"(a // b + {x})"]
        options += [f"sum(({x}, {y}))", f"({x}, {y}, 1)[{index()}]", f"int(any(k > {x} for k in (1, {y})))"]
        return rng.choice(options + [f"{helper}({x}, {y}, i, x, y, z, out)" for helper in helpers])

    for _ in range(6 if helpers else 2):
        target = rng.choice(["u", "v", "w"])
        kinds = [[f"{target} = {value()}"]] * 2
        if target in names:
            kinds += [
                [f"if {test()}:", f"    {target} = {value()}"],
                [f"{target} += {atom()}"],
                [
                    f"for k in range({rng.choice(['3', 'i', '4'])}):",
                    f"    {target} += {rng.choice('xyz')}[k]",
                ],
                ["for k in range(i):", f"    {target} = {value()}"],
            ]
        lines += rng.choice(kinds)
        names += [target] * (target not in names)
        lines += [f"out[i, {next(slots)}] = {target}"] if helpers else []
    text = f"def {name}(a, b, i, x, y, z, out):\n" + "".join(f"    {line}\n" for line in lines)
    return text + ("" if helpers else f"    return {target}\n")


def write_module(rng):
    # In a helper, `a` and `b` may be of any type.
    helper = (
        write_function(rng, "helper", []).replace("b % 4", "2").replace("a % 2", "0").replace("abs(a)", "i")
    )
    return helper.replace("a // b", "a") + write_function(rng, "f", ["helper"])


class Watching(ast.NodeTransformer):
    def watched(self, node):
        return ast.Call(ast.Name("watch", ast.Load()), [self.generic_visit(node)], [])

    visit_BinOp = visit_Call = visit_Compare = watched

    def visit_AugAssign(self, node):
        total = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
        return ast.Assign([node.target], self.visit(total))

    def visit_Subscript(self, node):
        if isinstance(node.ctx, ast.Load) and not isinstance(node.slice, ast.UnaryOp):
            node.slice = ast.Call(ast.Name("from_zero", ast.Load()), [node.slice], [])
        node.value = self.visit(node.value)
        return node


def from_zero(index):
    if index < 0:
        raise IndexError("a run-time index does not count from the end")
    return index


def trace(text, a, b, arrays):
    """Each value computed, each (place, value) stored, and last of all any error."""
    events = []

    def watch(value):
        events.append(value.item() if isinstance(value, np.generic) else value)
        return value

    class Out:
        def __setitem__(self, place, value):
            events.append((place, float(value)))

    names = {"watch": watch, "from_zero": from_zero}
    exec(compile(ast.fix_missing_locations(Watching().visit(ast.parse(text))), "<plain>", "exec"), names)
    try:
        for i in range(POINTS):
            names["f"](a, b, i, *arrays, Out())
    except (IndexError, ArithmeticError, ValueError) as error:
        events.append(error)
    return events


@wf.kernel
def call_one(functions: wf.Const, which: int, a: int, b: int, x, y, z, out):
    for i in wf.grid(len(out)):
        for k, function in wf.unroll(enumerate(functions)):
            if which == k:
                function(a, b, i, x, y, z, out)


def compare(functions, which, text, a, b, arrays, may_raise):
    """Says how many results it could compare."""
    plain, exact = trace(text, a, b, arrays), trace(text, a, b, [x.tolist() for x in arrays])
    parting = next(
        (k for k, (p, e) in enumerate(zip(plain, exact, strict=False)) if repr(p) != repr(e) and p != e), None
    )
    too_large = any(type(x) is int and abs(x) >= 2**63 for x in exact)
    error = plain[-1] if parting is None and isinstance(plain[-1], Exception) else None
    if too_large or (not may_raise and (error or parting is not None)):
        return 0
    out, story = np.zeros((POINTS, RESULTS)), f"{text}\na={a}, b={b}, {arrays}"
    try:
        call_one(functions, which, a, b, *arrays, out)
    except wf.CheckError as raised:
        assert error or parting is not None, f"{raised}\n{story}"
        return 1
    if isinstance(error, ZeroDivisionError) and "integer" not in str(error):
        return 0  # `/` gives NaN or infinity where a sized number might have stood
    assert error is None, f"{error!r}\n{story}"
    stores = [event for event in plain[:parting] if isinstance(event, tuple)]
    for place, value in stores:
        assert out[place] == pytest.approx(value, rel=1e-6, nan_ok=True), f"{place}\n{story}"
    if parting is not None and isinstance(store := [*exact[parting + 1 :], None][0], tuple):
        (place, best), theirs = store, plain[parting]
        if best == exact[parting] and not isinstance(theirs, Exception) and math.isfinite(theirs):
            assert abs(out[place] - best) <= abs(theirs - best) + 1e-6 * abs(best), f"{place}\n{story}"
    return len(stores)


def check(seed, count, may_raise):
    rng = random.Random(seed)
    texts, dtypes = [write_module(rng) for _ in range(count)], rng.choices(DTYPES, k=3)
    functions, compared = tuple(load(text, {})["f"] for text in texts), 0
    for _ in range(30):
        numbers = rng.choice([NUMBERS[:5], NUMBERS[:8], NUMBERS])
        a, b = rng.choices([x for x in numbers if abs(x) < 10**9], k=2)
        arrays = [np.array(rng.choices(numbers, k=rng.choice([4] * 9 + [3]))).astype(x) for x in dtypes]
        arrays = [np.nan_to_num(x) for x in arrays]
        compared += sum(compare(functions, k, text, a, b, arrays, may_raise) for k, text in enumerate(texts))
    return compared


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(k, marks=pytest.mark.slow) for k in range(4, 60))]
)
def test_kernels_agree_with_python_or_raise_where_it_does(seed):
    with wf.target("cpu"):
        assert check(seed, count=5, may_raise=True) > 30


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 106))
def test_kernels_agree_with_python_on_every_target(target, seed):
    assert check(seed, count=6, may_raise=False) > 10
