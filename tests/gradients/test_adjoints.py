"""Derived adjoints, against finite differences."""

import inspect
import math
import pickle
from typing import Any, NamedTuple

import numpy as np
import pytest
from gradients_of import check_adjoint
from numpy.testing import assert_allclose, assert_array_equal

import warpfit as wf
from warpfit.gradients.partials import PARTIALS

ROWS, COLUMNS = 9, 8


def arrays():
    rng = np.random.default_rng(1)
    return (
        rng.normal(size=(ROWS, COLUMNS)),
        rng.integers(0, COLUMNS, (ROWS, 5)),
        rng.normal(size=(ROWS, COLUMNS)),
    )


class Pair(NamedTuple):
    low: Any
    high: Any

    def __mul__(self, other):
        return Pair(self.low * other.high, self.high + other.low * self.low)


def leaky(value):
    if value > 0.5:
        return wf.sqrt(value)
    for k in range(3):
        if value > -k:
            return value * value * k
    return 0.1 * value


def branches_and_helpers(x, index, out):
    for i, j in wf.grid(*x.shape):
        if index[i, 0] == j:
            continue
        out[i, j] = leaky(x[i, j]) * (x[i, j - 1] if j else 2)


def records(x, index, out):
    for i in wf.grid(len(x)):
        pair = Pair(x[i, 0], x[i, 1])
        for k in range(2, 6):
            pair = pair * Pair(x[i, k], 0.5) if x[i, k] > 0 else Pair(pair.high, pair.low)
        out[i, :2] = pair


def local_arrays(x, index, out):
    for i in wf.grid(len(x)):
        bins = wf.local(x.dtype, COLUMNS)
        bins[:] = 1
        for k in range(5):
            bins[index[i, k]] *= x[i, k]
        bins[0], bins[1] = bins[1] * bins[0], wf.sin(bins[0])
        for k in range(COLUMNS):
            out[i, k] = bins[k] ** 2


def swapped_arrays(x, index, out):
    old, new = wf.local(x.dtype, 4), wf.local(x.dtype, 4)
    for i in wf.grid(len(x)):
        for k in range(4):
            old[k] = x[i, k]
        now, then = old, new
        for _ in range(index[i, 0]):
            for k in range(4):
                then[k] = wf.tanh(now[k] * now[(k + 1) % 4] + x[i, 4])
            now, then = then, now
        out[i, 0] = now[0] + now[3]


def gathers_and_atomic_sums(x, index, out):
    for i, k in wf.grid(*index.shape):
        wf.atomic_add(out, (0, index[i, k]), x[index[i, k], k] * x[i, index[i, k]])


def accumulates(x, index, out):
    for i in wf.grid(len(x)):
        total = 0.0
        for k in range(index[i, 0], COLUMNS):
            total += x[i, k] * x[0, k]
            out[i, 1] -= wf.exp(x[i, k])
        out[i, 0] = total * total


def softmax(x, index, out):
    for i in wf.grid(len(x)):
        top, total = -math.inf, 0.0
        for value in x[i]:
            higher = max(top, value)
            top, total = higher, total * wf.exp(top - higher) + wf.exp(value - higher)
        for k in reversed(range(x.shape[1])):
            out[i, k] = wf.exp(x[i, k] - top) / total


def newton(x, index, out):
    for i in wf.grid(len(x)):
        root, steps = x.dtype(9), 0
        while True:
            steps += 1
            if steps % 3 == 0:
                continue
            root = (root + (1 + x[i, 0] ** 2) / root) / 2 + 0.1 * x[i, steps % COLUMNS] ** 2
            if steps > 3 * index[i, 0]:
                break
        if x[i, 1] > 0:
            out[i, steps % COLUMNS] = root


def nested_products(x, index, out):
    for i in wf.grid(len(x)):
        outer = x[i, 7]
        for j in range(1, index[i, 1], 2):
            for k in range(j):
                outer = wf.cos(outer) * x[i, k] + x[j, k]
            out[i, j] = outer


def in_place(x, index, out):
    for i in wf.grid(len(x)):
        x[i, 0] = x[i, 0] * x[i, 1]
        x[i, 1] = x[i, 1] ** 3
        for k in range(COLUMNS):
            out[i, k] = out[i, k] * wf.sin(out[i, k])
        out[i, 2] += 2 * out[i, 3]


def vectors(x, index, out):
    for i in wf.grid(len(x)):
        one, other = wf.load(x, (i, 0), lanes=4), wf.load(x, (0, 4), lanes=4)
        mixed = wf.where(one > 0, one * other, wf.exp(other)) + one[index[i, 0] % 4]
        wf.store(out, (i, 0), wf.vector(mixed[1], mixed[0], 1, mixed[3] * mixed[2]))
        out[i, 4] = wf.norm(wf.cross(wf.load(x, (i, 1), lanes=3), wf.load(x, (i, 5), lanes=3)))


def views(x, index, out):
    for i in wf.grid(x.size // 2):
        out.flat[2 * i] = x.T.flat[i] * x[1:, ::2][i % 8, i % 4] + x.reshape(-1, 2)[i, 1]


def warps(x, index, out):
    mine = x.dtype(0)
    for i, j in wf.grid(*x.shape):
        mine += x[i, j] ** 2
    total = wf.warp_sum(mine)
    if wf.lane_idx == 0:
        wf.atomic_add(out, (0, 0), total)


def last_one_wins(x, index, out):
    for i in wf.grid(len(x)):
        chosen = x[i, 0]
        for k in range(5):
            if index[i, k] > 4:
                chosen = x[i, k]
        out[i, 0] = 3 * chosen


KERNELS = [
    branches_and_helpers, records, local_arrays, swapped_arrays, gathers_and_atomic_sums, accumulates,
    softmax, newton, nested_products, in_place, vectors, views, warps, last_one_wins,
]  # fmt: skip


@pytest.mark.parametrize("function", KERNELS)
def test_a_kernel(target, function):
    check_adjoint(wf.kernel(function), *arrays())


def test_shuffles(target):
    @wf.kernel
    def exchange(x, out):
        mine = x[wf.lane_idx]
        moved = wf.shuffle_down(mine, 1) * wf.shuffle_xor(mine, 1 % wf.warp_size) + wf.shuffle(mine, 0)
        out[wf.lane_idx] = wf.warp_scan(moved).inclusive * wf.warp_max(mine)

    x = np.random.default_rng(0).normal(size=target.warp_size)
    check_adjoint(exchange, x, 0 * x, launch=(1, target.warp_size))


OPERATORS = {
    "add": lambda a, b: a + b, "sub": lambda a, b: a - b, "neg": lambda a: -a, "mul": lambda a, b: a * b,
    "truediv": lambda a, b: a / b, "mod": lambda a, b: -5 * a % b, "pow": lambda a, b: a**b + (a - 0.5) ** 3,
    "abs": lambda a: abs(a - 0.5),
}  # fmt: skip


def test_every_function_of_the_language():
    functions = [(OPERATORS.get(name) or getattr(wf, name), len(x)) for name, x in PARTIALS.items()]

    @wf.kernel
    def each(x, out):
        for i in wf.grid(len(x)):
            for k, (function, count) in enumerate(functions):
                out[i, k] = function(*[x[i, k, j] for j in range(count)]) + wf.floor(x[i, k, 0] * 9)

    x = np.random.default_rng(0).uniform(0.1, 0.9, (6, len(functions), 3))
    check_adjoint(each, x, np.zeros(x.shape[:2]))


def gradient_of(function, *values, dtype=np.float32):
    @wf.kernel
    def apply(x, out):
        for i in wf.grid(len(x)):
            out[i] = function(x[i])

    x = np.array(values, dtype)
    apply.adjoint(x, 0 * x, grad_x=(found := np.zeros_like(x)), grad_out=np.ones_like(x))
    return found.tolist()


def entropy(p):
    term = p * wf.log(p)
    return term if p > 0 else 0


def test_what_is_not_chosen_passes_on_no_nan():
    assert gradient_of(entropy, 0, 1, -1) == [0, 1, 0]
    assert gradient_of(lambda x: wf.sqrt(x) if x > 0 else x, 0, 4, -1) == [1, 0.25, 1]


def test_kinks():
    assert gradient_of(wf.relu, -1, 0, 1) == [0, 0, 1]
    assert gradient_of(abs, -1, 0, 1) == [-1, 0, 1]
    assert gradient_of(lambda x: max(x, 1), 0, 1, 2) == [0, 0.5, 1]
    assert gradient_of(lambda x: x ** int(x + 1), 0, 2) == [1, 12]


def test_a_stopped_gradient():
    assert gradient_of(lambda x: x * wf.stop_gradient(x * x), 2, 3) == [4, 9]


def test_python_floats_and_halves():
    assert gradient_of(lambda x: math.sqrt(x) * 3 + float(x) * len("ab"), 4, 9, dtype=np.float16) == [
        2.75,
        2.5,
    ]


def test_a_native_function_goes_by_its_body():
    @wf.native(ptx="mul.f32 $result, $x, $x;")
    def square(x):
        return x * x

    kernel, x = wf.kernel(lambda x, out: gathered(square, x, out)), np.ones(4, np.float32)
    assert "mul.f32" in kernel.compile(x, 0 * x, target="sm_90").source
    assert (
        "mul.f32" not in kernel.adjoint.compile(x, 0 * x, grad_x=0 * x, grad_out=1 * x, target="sm_90").source
    )


def gathered(function, x, out):
    for i in wf.grid(len(x)):
        out[i] = function(x[i])


def test_a_long_recurrence_is_not_quadratic():
    @wf.kernel
    def decay(x, out):
        for i in wf.grid(1):
            level = x[0]
            for k in range(1, len(x)):
                level *= x[k]
            out[i] = level

    x = np.random.default_rng(0).uniform(0.999, 1.001, 1_000_003)  # squared, that would take an hour
    decay.adjoint(x, np.zeros(1), grad_x=(found := np.zeros_like(x)), grad_out=np.ones(1))
    assert_allclose(found, x.prod() / x, rtol=1e-9)


def test_the_source_is_what_an_author_would_write():
    x, index, out = arrays()
    source = (
        wf.kernel(accumulates)
        .adjoint.compile(x, index, out, grad_x=0 * x, grad_out=1 * x, target="sm_90")
        .source
    )
    assert "accumulates_adjoint" in source and "d_total" in source and "saved" not in source
    source = square.adjoint.compile(x[0], out[0], grad_x=0 * x[0], grad_out=1 * x[0], target="sm_90").source
    assert "atomic" not in source


@wf.kernel
def square(x: wf.Array, out: wf.Array) -> None:
    for i in wf.grid(len(x)):
        out[i] = x[i] * x[i]


def test_records_as_arguments_and_in_a_program():
    @wf.kernel
    def scale(pair, out):
        for i in wf.grid(len(out)):
            out[i] = pair.low[0][i] * pair.high[i] * pair.low[1]

    @wf.program
    def pull(x, y, found, seed):
        scale.adjoint(
            Pair((x, 2), y), wf.scratch(x.dtype, 3), grad_pair=Pair((found, None), None), grad_out=seed
        )

    x, y = np.array([1.0, 2, 3]), np.array([4.0, 5, 6])
    scale.adjoint(Pair((x, 2), y), 0 * x, grad_pair=Pair(None, found := np.zeros(3)), grad_out=np.ones(3))
    assert_array_equal(found, 2 * x)
    pull(x, y, found := np.zeros(3), np.ones(3))
    assert_array_equal(found, 2 * y)


def test_an_adjoint_pickles():
    x = np.array([1.0, 2])
    pickle.loads(pickle.dumps(square.adjoint))(x, 0 * x, grad_x=(found := 0 * x), grad_out=x**0)
    assert found.tolist() == [2, 4]


def overwritten(x, index, out):
    for i in wf.grid(len(x)):
        out[i, 0] = wf.exp(x[i, 0])
        out[i, 0] = out[i, 0] ** 2  # here


def overwritten_on_an_earlier_trip(x, index, out):
    for i in wf.grid(len(x)):
        for k in range(1, COLUMNS):
            out[i, k] = out[i, k - 1] * x[i, k]  # here


def overwritten_by_a_vector(x, index, out):
    for i in wf.grid(len(x)):
        wf.store(out, (i, 0), wf.load(x, (i, 0), lanes=2))
        out[i, 2] = out[i, 1] ** 2  # here


def by_ticket(x, index, out):
    for i in wf.grid(len(x)):
        out[wf.atomic_add(index, (0, 0), 1), 0] = x[i, 0]  # here


def greatest(x, index, out):
    for i in wf.grid(len(x)):
        wf.atomic_max(out, (0, 0), x[i, 0])  # here


def by_bits(x, index, out):
    for i in wf.grid(len(x)):
        bits = wf.bitcast(x[i, 0], wf.int64) >> 1
        out[i, 0] = wf.bitcast(bits, wf.float64)  # here


def through_shared_memory(x, index, out):
    tile = wf.shared(x.dtype, 1)  # here
    for i in wf.grid(1):
        tile[i] = x[i, 0]
        out[i, 0] = tile[i]


def across_points(x, index, out):
    product = x.dtype(1)
    for i in wf.grid(len(x)):  # here
        product *= x[i, 0]
    wf.atomic_add(out, (0, 0), product)


def with_no_derivative(x, index, out):
    for i in wf.grid(len(x)):
        out[i, 0] = wf.lgamma(x[i, 0])  # here


@pytest.mark.parametrize(
    "function",
    [
        overwritten, overwritten_on_an_earlier_trip, overwritten_by_a_vector, by_ticket, greatest, by_bits,
        through_shared_memory, across_points, with_no_derivative,
    ],
)  # fmt: skip
def test_what_cannot_be_derived_is_refused_with_its_line(function):
    lines, first = inspect.getsourcelines(function)
    line = first + next(k for k, text in enumerate(lines) if "# here" in text)
    x, index, out = arrays()
    with pytest.raises(wf.CompileError, match=rf"test_adjoints.py:{line}\b.*backward rule"):
        wf.kernel(function).adjoint(x, index, out, grad_x=0 * x, grad_out=1 * x)


def test_a_gradient_must_suit_its_array():
    x, ones = np.ones(6), np.ones(6)
    for wrong in (np.ones(5), np.ones(12)[::2]):
        with pytest.raises(wf.ArgumentError, match="grad_x must have the shape and strides"):
            square.adjoint(x, 0 * x, grad_x=wrong, grad_out=ones)
    with pytest.raises(wf.ArgumentTypeError, match="pass floats like it"):
        square.adjoint(x, 0 * x, grad_x=np.ones(6, int), grad_out=ones)
    with pytest.raises(wf.ArgumentError, match="share memory"):
        square.adjoint(x, x, grad_x=0 * x, grad_out=ones)
    with pytest.raises(wf.ArgumentError, match="an array of its own"):
        square.adjoint(x, 0 * x, grad_x=ones, grad_out=ones)
    with pytest.raises(IndexError):
        square.adjoint(x, np.ones(5), grad_x=0 * x, grad_out=np.ones(5))
