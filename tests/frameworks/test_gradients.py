"""Kernels, fused functions and operators under PyTorch's autograd."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import warpfit as wf

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]
torch = pytest.importorskip("torch")

from torch.autograd import gradcheck, gradgradcheck  # noqa: E402
from torch.multiprocessing.reductions import StorageWeakRef  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from warpfit.compat.torch import register  # noqa: E402


def leaves(device, *shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(x, dtype=dtype, device=device, requires_grad=True) for x in shapes]


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


# Kernels


@wf.kernel
def square(x: wf.Array, out: wf.Array) -> None:
    for i in wf.grid(len(x)):
        out[i] = x[i] * x[i]


def test_a_tensor_that_the_adjoint_does_not_read_is_not_kept(device, deterministic):
    """Under `deterministic`, what stands in for it is full of NaN."""

    @wf.kernel
    def affine(x, scale, bias, out):
        for i in wf.grid(len(bias)):
            out[i] = x[i] * scale[i] + bias[i]

    (leaf,), table = leaves(device, 4), torch.ones(4, 3, device=device)
    x, scale, out = leaf * 3, torch.arange(4.0, device=device), torch.empty_like(leaf)
    affine(x, scale, table[:, 1], out)
    total, storages = out.sum(), [StorageWeakRef(y.untyped_storage()) for y in (x, table, out, scale)]
    del x, table, out, scale
    assert [y.expired() for y in storages] == [True, True, True, False]
    total.backward()
    assert leaf.grad.tolist() == [0, 3, 6, 9] and storages[-1].expired()


@wf.kernel
def scatter(x, index, out):
    for i in wf.grid(len(index)):
        wf.atomic_add(out, index[i] % len(out), x[index[i]] * x[i % len(x)])


@dataclass
class Bodies:
    positions: wf.Array
    velocities: wf.Array


@wf.kernel
def step(bodies, stiffness, dt: float):
    for i in wf.grid(len(bodies.positions)):
        x = bodies.positions[i]
        v = bodies.velocities[i] - stiffness[()] * wf.sin(x) * dt
        bodies.positions[i], bodies.velocities[i] = x + v * dt, v


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("launch", [square, square[2, 32], register(square, "tests::square", mutates="out")])
def test_a_kernel_records_itself(device, dtype, launch):
    (x,) = leaves(device, 70, dtype=dtype)
    for calls in (1, 2, 3):
        launch(x, out := torch.empty_like(x))
        out.sum().backward()
        assert_close(x.grad, 2 * calls * x.detach())


def test_views_broadcasts_and_what_is_not_overwritten(device):
    def call(x, y):
        out = y * 2
        square(x[::2, 0], out[1:4, 1])
        square(x[0, :1].expand(4), out[0])
        square(out[:, 1], out[:, 2])
        return out

    assert gradcheck(call, leaves(device, (6, 2), (5, 4)))


def test_a_simulation_in_place(device):
    def simulate(state, stiffness):
        state = state.clone()
        for _ in range(3):
            step(Bodies(state[:, 0], state[:, 1]), stiffness, 0.3)
        return state

    assert gradcheck(simulate, leaves(device, (4, 2), ()))


def test_complex_numbers(device):
    def call(x):
        square(x, out := torch.empty_like(x))
        return out

    assert gradcheck(call, leaves(device, 3, dtype=torch.complex128))


def test_indices_from_numpy_may_change_afterwards():
    def call(x):
        scatter(x, index := np.array([3, 3, 0, 1]), out := torch.zeros(2, dtype=x.dtype))
        index[:] = 0
        return out

    assert gradcheck(call, leaves("cpu", 4))


def test_a_kernels_gradient_is_right_or_refused():
    (x,), ones = leaves("cpu", 3), torch.ones(3, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="leaf Variable"):
        square(ones, x)
    assert not (x == 1).any()
    with pytest.raises(wf.ArgumentError, match="share memory"):
        square(y := x * 1, y)
    with pytest.raises(wf.ArgumentError, match="cannot carry a gradient"):
        square(x, np.ones(3))
    square(y, out := ones.clone())
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
    square(x, out := ones.clone())
    (gradient,) = torch.autograd.grad(out.sum(), x, create_graph=True)
    assert_close(gradient, 2 * x)
    with pytest.raises(wf.ArgumentError, match="no second derivative"):
        (gradient.sum() + x.sum()).backward()


def test_a_captured_value_that_changes_before_the_backward_pass():
    @wf.kernel
    def scale(x, out):
        for i in wf.grid(len(x)):
            out[i] = factor * x[i]

    factor, (x,) = 2, leaves("cpu", 3)
    scale(x, out := torch.empty_like(x))
    factor = 3
    with pytest.raises(wf.ArgumentError, match="has changed since it ran"):
        out.sum().backward()


def test_a_kernel_that_cannot_be_derived_is_refused_before_it_writes():
    @wf.kernel
    def twice(x, out):
        for i in wf.grid(len(x)):
            out[i] = x[i] * 2
            out[i] = wf.exp(out[i])

    with pytest.raises(wf.CompileError, match="keep the value in a variable"):
        twice(*leaves("cpu", 3), out := torch.zeros(3))
    assert not out.any()


# Fused functions


def softmax(x, y):
    weights = wf.exp(x * y - (x * y).max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x, y):
    centred = x - x.mean(-1, keepdims=True)
    return (
        centred * wf.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * y + y,
        centred.min(0),
        x > 0,
    )


def sliced(x, y):
    z = x * y
    z[1:, ::2] += z[:-1, ::-2] ** 2
    return z.T[None, 1] * x[2, 1:4], x[:, 3:3], z[-1, -1]


def looked_up(x, y):
    last = y.shape[0] - 1
    return wf.compute(x.shape, lambda i, j: x[i, wf.minimum(j + 1, last)] * y[(i * j) % 3] + x[i, i])


def chosen(x, y):
    return wf.where(x > 0, wf.sqrt(x) * wf.log(x), wf.maximum(x, y) + wf.relu(y) ** 3) + 2**y + wf.floor(x)


def shifted(x, y):
    first, second, third = (x - (x + k).max(-1, keepdims=True) for k in range(3))
    tempered = wf.exp(first / y[0])
    cancelled = (
        tempered / tempered.sum(-1, keepdims=True),
        second - wf.log(wf.exp(second).sum(-1, keepdims=True)),
    )
    return *cancelled, wf.exp(third) / wf.exp(third).sum(0, keepdims=True)


FUSED = [shifted, softmax, layer_norm, sliced, looked_up, chosen]


@pytest.mark.parametrize("function", FUSED)
def test_a_fused_function_and_its_second_derivative(device, function):
    assert_twice_differentiable(wf.fuse(function), leaves(device, (3, 5), 5))


def floats(results):
    return [x for x in (results if isinstance(results, tuple) else [results]) if x.is_floating_point()]


def assert_twice_differentiable(function, arrays):
    assert gradcheck(lambda *x: floats(function(*x)), arrays, nondet_tol=1e-12)
    assert gradgradcheck(lambda *x: floats(function(*x)), arrays, nondet_tol=1e-12, fast_mode=True)


def total(results):
    return sum(
        (x * torch.arange(1, x.numel() + 1, device=x.device).view(x.shape)).sum() for x in floats(results)
    )


def assert_same_when_compiled(call, arrays, **tolerances):
    torch.compiler.reset()
    found = torch.compile(call, fullgraph=True, backend="aot_eager")(*arrays)
    assert_close(*(torch.autograd.grad(total(x), arrays) for x in (found, call(*arrays))), **tolerances)


@pytest.mark.parametrize("function", FUSED)
def test_a_fused_function_when_compiled(device, function):
    fused = wf.fuse(function)
    assert_same_when_compiled(lambda x, y: fused(x + 1, y), leaves(device, (3, 5), 5))


def test_one_tensor_as_two_arguments_or_captured(device):
    (x,), product = leaves(device, 4), wf.fuse(lambda a, b: a * b * b)
    assert_same_when_compiled(lambda x: product(x, x), [x])
    for call in (lambda: product(x, x), partial(wf.fuse(lambda a: a * x * x), x)):
        assert_close(torch.autograd.grad(call().sum(), x)[0], 3 * x * x)
    assert_close(torch.func.grad(lambda x: product(x, x).sum())(x), 3 * x * x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_softmax_in_one_launch_each_way(device, dtype):
    x, gradient = leaves(device, (70, 4096), (70, 4096), dtype=dtype)
    found = wf.fuse(softmax)(x, 1.0)
    expected = torch.autograd.grad(x.double().softmax(-1), x, gradient.double())
    assert_close(torch.autograd.grad(found, x, gradient), expected)
    assert (
        len(wf.fuse(softmax).backward.compile(((x, 1.0), {}), [gradient], [0], False, target="sm_90").kernels)
        == 1
    )


# Operators

CALLS = {
    "sum": lambda x: (wf.sum(x), wf.sum(x, 1), wf.sum(x, (0, -1), keepdims=True)),
    "mean": lambda x: (wf.mean(x), wf.mean(x, -2, keepdims=True)),
    "extremes": lambda x: (wf.max(x), wf.min(x, 0), wf.max(x, (1, 2), keepdims=True)),
    "cumsum": lambda x: (wf.cumsum(x), wf.cumsum(x, -1), *wf.cumsum(x, 1, True, True)),
    "sort": lambda x: (wf.sort(x), wf.sort(x, 0, True), wf.sort(x, None), *wf.sort_pairs(x, x * x, 1)),
    "topk": lambda x: (wf.topk(x, 2).values, *wf.topk(x, 1, 1, False), wf.topk(x, 4, None).values),
    "compress": lambda x: (
        wf.compress(x > 0, x),
        wf.compress(x[0, 0] > 0, x, 2),
        *wf.compress_padded(x[0, 0] > 0, x, -1),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_array_operator(device, name):
    arrays = leaves(device, (2, 3, 5))
    assert_twice_differentiable(CALLS[name], arrays)
    assert_same_when_compiled(CALLS[name], arrays)
    assert_close(
        torch.func.grad(lambda x: total(CALLS[name](x)))(*arrays),
        *torch.autograd.grad(total(CALLS[name](*arrays)), arrays),
    )


def test_ties_share_an_extremes_gradient():
    x = torch.tensor([[1.0, 3, 3], [2, 2, 2]], requires_grad=True)
    assert_close(*(torch.autograd.grad(f(x, 1).sum(), x) for f in (wf.max, torch.amax)))


def test_only_what_a_rule_takes_is_saved():
    y = leaves("cpu", 3)[0] * 2
    found = wf.sum(y) + wf.cumsum(y).relu_().sum()
    y += 1
    found.backward()
    with pytest.raises(wf.ArgumentError, match="takes no out="):
        wf.cumsum(y, out=torch.empty_like(y))


def squares(x: wf.Array):
    return wf.Result(x.dtype, x.shape), partial(square, x)


def test_your_own_operator_with_and_without_a_rule(device):
    plain, with_rule, arrays = wf.operator(squares), wf.operator(squares), leaves(device, 4)
    with_rule.backward("x")(lambda gradient, x: 2 * x * gradient)
    assert gradcheck(plain, arrays) and gradcheck(with_rule, arrays) and gradgradcheck(with_rule, arrays)
    assert_same_when_compiled(lambda x: with_rule(x), arrays)
    with pytest.raises(wf.CompileError, match="it can take x, x_shape, result"):
        plain.backward("x")(lambda gradient, y: y)


def test_the_same_bits_on_every_run(device, deterministic):
    (x,), index = leaves(device, 9, dtype=torch.float32), torch.randint(9, (200_000,), device=device)
    weights, look_up = (
        torch.randn(200_000, device=device),
        wf.fuse(lambda x, k: wf.compute(k.shape, lambda i: x[k[i]])),
    )

    def gradients(order):
        scatter(
            x, index[order][:199_998].view(-1, 9).contiguous().view(-1), out := torch.zeros(4, device=device)
        )
        return torch.autograd.grad(look_up(x, index[order]), x, weights[order]), torch.autograd.grad(
            out.sum(), x
        )

    first, again, shuffled = (gradients(x) for x in (slice(None), slice(None), torch.randperm(200_000)))
    assert_close(first, again, rtol=0, atol=0)
    assert_close(first[0], shuffled[0], rtol=0, atol=0)
    assert_close(
        first[0][0], torch.zeros(9, device=device).double().index_add(0, index, weights.double()).float()
    )
