"""Everyday kernels, checked as by default, beside the same kernels in CUDA C++; and copies by `wf.grid`."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import torch
from harness import CASES, argument_parser, median_device_us, print_header, print_row

import warpfit as wf

SIDE = 8192
APPROXIMATE = {"n-body"}  # where the C++ calls rsqrtf
COPIED = [(64, 256, 64, 64), (32, 3, 831, 833), (1021, 509, 11, 11)]


def in_cuda(module: Any, name: str, args: list[Any]) -> Callable[[], None]:
    """With a thread for each element, in blocks of 256."""
    work = (
        args[0].shape if name == "histogram" else args[-1].shape[:1] if name == "n_body" else args[-1].shape
    )
    sizes = (work[0], len(args[1]), work[1]) if name == "tiled_product" else work
    block = (256,) if len(work) == 1 else (16, 16) if name == "tiled_product" else (32, 8)
    grid = tuple(-(-extent // threads) for extent, threads in zip(work[::-1], block, strict=True))
    scalars = {int: np.int32, float: np.float32}
    passed = [scalars[type(x)](x) if type(x) in scalars else np.uint64(x.data_ptr()) for x in (*args, *sizes)]
    return partial(module.get_function(name), grid, block, tuple(passed))


def everyday_kernels() -> None:
    print_header("Everyday kernels, in µs.", "cuda", [], ["Kernel", "warpfit", "CUDA C++", "Ratio"])
    module, ratios = cupy.RawModule(code=Path(__file__).with_name("everyday.cu").read_text("utf-8")), []
    for name, make in CASES.items():
        case = make(SIDE)
        args = [torch.tensor(x, device="cuda") if isinstance(x, np.ndarray) else x for x in case.arguments]
        ours = partial(case.bound(fma=True, fast_math=name in APPROXIMATE), *args)
        calls = ours, in_cuda(module, case.function.__name__, args)
        for call in calls:
            args[-1].copy_(torch.from_numpy(case.arguments[-1]))
            call()
            wrong = ~np.isclose(args[-1].cpu().numpy(), case.expected, rtol=1e-4, atol=1e-4)
            assert wrong.mean() <= 1e-3 * (name == "Mandelbrot"), name  # fusing moves points of its edge
        ours_us, theirs_us = median_device_us(*calls)
        ratios.append(ours_us / theirs_us)
        print_row(name, f"{ours_us:,.0f}", f"{theirs_us:,.0f}", f"{ratios[-1]:.2f}")
    print_row("Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}")


@wf.kernel
def copy(x: wf.Array, out: wf.Array) -> None:
    for point in wf.grid(*x.shape):
        out[point] = x[point]


@wf.kernel
def copy_flat(x: wf.Array, out: wf.Array) -> None:
    for i in wf.grid(x.size):
        out.flat[i] = x.flat[i]


def copies() -> None:
    columns = ["Shape", "4-D grid", "x.flat", "1-D grid", "Tensor.copy_", "Speed of 4-D over 1-D"]
    print_header("Copies of float32, in µs.", "cuda", [], columns)
    for shape in COPIED:
        x, out = torch.randn(shape, device="cuda"), torch.empty(shape, device="cuda")
        calls = [partial(copy, x, out), partial(copy_flat, x, out), partial(copy, x.ravel(), out.view(-1))]
        for call in calls:
            out.fill_(torch.nan)
            call()
            assert torch.equal(out, x)
        times = median_device_us(*calls, partial(out.copy_, x))
        print_row(" x ".join(map(str, shape)), *(f"{us:,.0f}" for us in times), f"{times[2] / times[0]:.2f}")


if __name__ == "__main__":
    argument_parser(__doc__, ["cuda"]).parse_args()
    everyday_kernels()
    copies()
