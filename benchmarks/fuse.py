"""Fused functions: beside a copy and torch.compile on a GPU, and beside NumPy and torch.compile on a CPU."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import (
    argument_parser,
    backward_of,
    median_device_us,
    median_wall_us,
    print_header,
    print_row,
    timed_once,
)

import warpfit as wf

ROW = 4096
COLUMNS = {
    "cuda": [
        "Function", "µs", "Speed-up on torch.compile", "On a copy of as many bytes",
        "First call, s", "torch.compile's", "Wall µs of a lone call", "torch.compile's",
    ],
    "cpu": ["Function", "µs on tensors", "Speed-up on torch.compile", "µs on ndarrays", "Speed-up on NumPy"],
}  # fmt: skip


def add(a: Any, b: Any) -> Any:
    return a + b


def score(a: Any, b: Any) -> Any:
    return ((a + b) + a * b).sum()


def softmax(x: Any) -> Any:
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def layer_norm(x: Any, gain: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred * (1 / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)) * gain + bias


def relu(x: Any) -> Any:
    return np.maximum(x, 0)


def relu_of_sum(a: Any, b: Any) -> Any:
    return np.maximum(a + b, 0)


# The same functions serve NumPy and warpfit. PyTorch gets its own operators, where it has them.
IN_PYTORCH: dict[Callable[..., Any], Callable[..., Any]] = {
    add: add,
    score: score,
    softmax: lambda x: torch.softmax(x, -1),
    layer_norm: lambda x, gain, bias: torch.nn.functional.layer_norm(x, gain.shape, gain, bias),
    relu: lambda x: torch.relu(x),
    relu_of_sum: lambda a, b: torch.relu(a + b),
}
CASES: list[tuple[Callable[..., Any], str]] = [
    *((function, dtype) for function in (add, relu) for dtype in ("float32", "float16", "int8")),
    *((function, "float32") for function in (score, softmax, layer_norm)),
]


def arguments(function: Callable[..., Any], dtype: str, size: int, device: str) -> list[torch.Tensor]:
    a, b = torch.rand(2, size // ROW, ROW, device=device)
    if function in (add, relu):
        a, b = ((x * 200 - 100).to(getattr(torch, dtype)) for x in (a, b))
    return [a, b] if function in (add, score) else [a, b[0], b[1]] if function is layer_norm else [a]


def run(function: Callable[..., Any], dtype: str, size: int, device: str) -> None:
    args = arguments(function, dtype, size, device)
    ours = partial(wf.fuse(function), *args)
    theirs = partial(torch.compile(IN_PYTORCH[function], dynamic=False), *args)
    (result, first), (expected, their_first) = timed_once(ours, device), timed_once(theirs, device)
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-5)
    if device == "cuda":
        moved = sum(x.nbytes for x in (*args, result))
        source, copy = torch.empty(2, moved // 2, dtype=torch.uint8, device=device)
        us, their_us, copy_us = median_device_us(
            ours, theirs, partial(copy.copy_, source), flush_bytes=1 << 31
        )
        cells = [f"{copy_us / us:.2f}", f"{first / 1e6:.2f}", f"{their_first / 1e6:.2f}"]
        cells += [f"{median_wall_us(call, device):,.0f}" for call in (ours, theirs)]
    else:
        # Each peer is met on its own arrays, since a fresh result costs far more from PyTorch's allocator.
        arrays = [x.numpy() for x in args]
        on_arrays, numpys = partial(wf.fuse(function), *arrays), partial(function, *arrays)
        np.testing.assert_allclose(on_arrays(), numpys(), rtol=1e-4, atol=1e-5)
        us, their_us, array_us, numpy_us = (
            median_wall_us(x, device) for x in (ours, theirs, on_arrays, numpys)
        )
        cells = [f"{array_us:,.0f}", f"{numpy_us / array_us:.2f}"]
    print_row(f"{function.__name__}, {dtype}", f"{us:,.0f}", f"{their_us / us:.2f}", *cells)


def run_backward(function: Callable[..., Any], size: int) -> None:
    args = arguments(function, "float32", size, "cuda")
    gradient, compiled = torch.randn_like(args[0]), torch.compile(IN_PYTORCH[function], dynamic=False)
    calls = [backward_of(x, args, gradient) for x in (wf.fuse(function), compiled)]
    torch.testing.assert_close(calls[0](), calls[1](), rtol=1e-3, atol=1e-3)
    us, their_us = median_device_us(*calls, flush_bytes=1 << 32)
    print_row(f"{function.__name__}, float32", f"{us:,.0f}", f"{their_us / us:.2f}")


def run_lone(function: Callable[..., Any], *args: torch.Tensor) -> None:
    torch.compiler.reset()
    functions = wf.fuse(function), IN_PYTORCH[function], torch.compile(IN_PYTORCH[function], dynamic=False)
    for peer in functions[1:]:
        torch.testing.assert_close(functions[0](*args), peer(*args))
    times = [f"{median_wall_us(partial(x, *args), args[0].device.type):,.1f}" for x in functions]
    print_row(f"{function.__name__} of {tuple(args[0].shape)}", *times)


def main() -> None:
    device = argument_parser(__doc__).parse_args().device
    exponent, columns = 26 if device == "cuda" else 24, COLUMNS[device]
    print_header(f"Fused functions of 2^{exponent} elements", device, [f"NumPy {np.__version__}"], columns)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for library in ("WARPFIT", "TORCHINDUCTOR", "TRITON"):
            os.environ[f"{library}_CACHE_DIR"] = f"{folder}/{library}"
        for function, dtype in CASES:
            torch.compiler.reset()
            run(function, dtype, 1 << exponent, device)
        print_header("Lone calls, wall µs", device, [], ["Function", "warpfit", "PyTorch", "torch.compile"])
        run_lone(relu_of_sum, *torch.randn(2, ROW, device=device))
        run_lone(softmax, torch.randn(8, 128_256, device=device))
        if device == "cuda":
            print_header("Their backward passes", device, [], columns[:3])
            torch._functorch.config.donated_buffer = False  # which would allow only one pass
            for function in (softmax, layer_norm):
                run_backward(function, 1 << exponent)


if __name__ == "__main__":
    main()
