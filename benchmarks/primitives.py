"""Sum, scan, select, sort and top-k: beside CUB and PyTorch on a GPU, and beside NumPy on a CPU."""

import ctypes
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import torch
from harness import (
    argument_parser,
    median_device_us,
    median_wall_us,
    median_walls_us,
    print_header,
    print_row,
)

import warpfit as wf

POWERS = (16, 20, 24, 28)
ROWS = ((32, 8400, 1000), (32, 25_200, 1000), (8, 122_880, 1000), (4096, 1024, 256), (65_536, 64, 16))
METHOD = "Median device µs on uniform random float32, from a flushed L2."


def load_cub() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        flags, library = ["-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC"], f"{folder}/cub.so"
        flags.append(f"-I{distribution('cuda-cccl').locate_file('cuda/cccl/headers/include')}")  # the newest
        subprocess.run(["nvcc", *flags, Path(__file__).with_name("cub.cu"), "-o", library], check=True)
        return ctypes.CDLL(library)


def bound(function: Callable[..., int], *arrays: torch.Tensor) -> Callable[[], int]:
    """A call of CUB, with its temporary storage allocated beforehand."""
    size = ctypes.c_size_t()
    arguments = ctypes.byref(size), len(arrays[0]), *(ctypes.c_void_p(x.data_ptr()) for x in arrays)
    function(None, *arguments)
    temp = torch.empty(size.value, dtype=torch.uint8, device="cuda")
    return lambda: function(ctypes.c_void_p(temp.data_ptr()), *arguments)


def beside_cub(cub: ctypes.CDLL, power: int) -> dict[str, float]:
    x = torch.rand(1 << power, device="cuda")
    mask, values = x < 0.5, torch.arange(len(x), dtype=torch.int32, device="cuda")
    total, count = x.new_empty(()), x.new_empty((), dtype=torch.int64)
    out, out_values = torch.empty_like(x), torch.empty_like(values)
    sums, chosen, (keys, order) = x.double().cumsum(0), x[mask], torch.sort(x, stable=True)
    select = partial(wf.compress_padded, mask, x, out=(out, count))
    top = x.new_empty(1000), x.new_empty(1000, dtype=torch.int64)
    work = {
        "sum": (
            bound(cub.sum, x, total),
            partial(wf.sum, x, out=total),
            lambda: torch.allclose(total.double(), sums[-1], rtol=1e-4),
        ),
        "scan": (
            bound(cub.scan, x, out),
            partial(wf.cumsum, x, out=out),
            lambda: torch.allclose(out.double(), sums, rtol=1e-4),
        ),
        "select": (
            bound(cub.select_flagged, mask, x, out, count),
            partial(select, fill=None),  # CUB does not pad either
            lambda: torch.equal(out[:count], chosen),
        ),
        "sort pairs": (
            bound(cub.sort_pairs, x, values, out, out_values),
            partial(wf.sort_pairs, x, values, out=(out, out_values)),
            lambda: torch.equal(out, keys) and torch.equal(out_values.long(), order),
        ),
        "top 1,000": (
            bound(cub.top_1000, x, *top),
            partial(wf.topk, x, 1000, out=top),
            lambda: torch.equal(top[0].sort().values, keys[-1000:]) and torch.equal(x[top[1]], top[0]),
        ),
    }
    speeds = {}
    for name, (theirs, ours, is_right) in work.items():
        for call in (theirs, ours):
            for result in (total, count, out, out_values, *top):
                result.fill_(-1)
            call()
            assert is_right(), f"{name} of 2^{power} is wrong"
        copy_us, their_us, our_us = median_device_us(partial(out.copy_, x), theirs, ours)
        speeds[name] = their_us / our_us
        print_row(
            name, f"2^{power}", *(f"{us:,.1f}" for us in (copy_us, their_us, our_us)), f"{speeds[name]:.2f}"
        )
    return speeds


def beside_pytorch(name: str, x: torch.Tensor, k: int) -> float:
    if name == "cumsum":
        theirs, ours = partial(torch.cumsum, x, -1), partial(wf.cumsum, x, -1)
        assert torch.allclose(ours().double(), x.double().cumsum(-1), rtol=1e-5)
    else:
        keys, order = torch.sort(x, stable=True, descending=name == "topk")
        if name == "sort":  # PyTorch always gives the indices too
            indices = torch.arange(x.shape[-1], device="cuda").expand(x.shape)
            theirs, ours, k = partial(torch.sort, x), partial(wf.sort_pairs, x, indices), x.shape[-1]
        else:
            theirs, ours = partial(torch.topk, x, k), partial(wf.topk, x, k)
        assert all(map(torch.equal, ours(), (keys[..., :k], order[..., :k]))), f"{name} is wrong"
    their_us, our_us = median_device_us(theirs, ours)
    shape = " x ".join(f"{extent:,}" for extent in x.shape)
    print_row(
        f"top {k:,}" if name == "topk" else name,
        shape,
        f"{their_us:,.1f}",
        f"{our_us:,.1f}",
        f"{their_us / our_us:.1f}",
    )
    return their_us / our_us


def down_axis_0(name: str, *shape: int) -> None:
    x = torch.rand(shape, device="cuda")
    calls = [partial(getattr(library, name), x, 0) for library in (torch, wf)]
    torch.testing.assert_close(
        calls[1]().double(), getattr(torch, name)(x.double(), 0).double(), rtol=1e-5, atol=0
    )
    theirs, ours = median_walls_us(calls, "cuda")
    print_row(
        name, " x ".join(f"{n:,}" for n in shape), f"{theirs:.0f}", f"{ours:.0f}", f"{theirs / ours:.2f}"
    )


def on_a_gpu() -> None:
    cub = load_cub()
    libraries = [f"CUB {cub.version() // 100_000}.{cub.version() // 100 % 1000}.{cub.version() % 100}"]
    print_header(METHOD, "cuda", libraries, ["Work", "Elements", "Copy", "CUB", "warpfit", "Speed-up"])
    speeds = [beside_cub(cub, power) for power in POWERS]
    ratios = [x for row in speeds for name, x in row.items() if not name.startswith("top")]
    print(f"\nWithout top-k, the geometric mean is {statistics.geometric_mean(ratios):.2f}.")

    print_header(METHOD, "cuda", [], ["Work", "Shape", "PyTorch", "warpfit", "Speed-up"])
    on_rows = [
        beside_pytorch(name, torch.rand(rows, length, device="cuda"), k)
        for name in ("cumsum", "sort", "topk")
        for rows, length, k in ROWS
    ]
    mean = statistics.geometric_mean(on_rows)
    print(f"\nOn rows, the geometric mean is {mean:.1f}, and the least {min(on_rows):.1f}.")

    print_header(
        "Median wall µs along axis 0.", "cuda", [], ["Work", "Shape", "PyTorch", "warpfit", "Speed-up"]
    )
    for case in (("sum", 4096), ("sum", 16_384, 4096), ("argmax", 16_384, 4096), ("sum", 1 << 24, 3)):
        down_axis_0(*case)


def on_a_cpu() -> None:
    x = np.random.default_rng(0).random(1 << 24, np.float32)
    mask = x < 0.5

    def top_in_numpy() -> np.ndarray:
        best = np.argpartition(x, -1000)[-1000:]
        return x[best[np.argsort(-x[best], kind="stable")]]

    work = {
        "cumsum": (x.cumsum, partial(wf.cumsum, x)),
        "sum": (x.sum, partial(wf.sum, x)),
        "compress": (partial(np.compress, mask, x), partial(wf.compress, mask, x)),
        "stable argsort": (partial(x.argsort, kind="stable"), partial(wf.argsort, x)),
        "top 1,000": (top_in_numpy, lambda: wf.topk(x, 1000).values),
    }
    title = "Median wall ms on 2^24 uniform random float32."
    print_header(title, "cpu", [f"NumPy {np.__version__}"], ["Work", "NumPy", "warpfit", "Speed-up"])
    for name, (theirs, ours) in work.items():
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-5 if name == "sum" else 0)
        their_ms, our_ms = (median_wall_us(call, "cpu") / 1e3 for call in (theirs, ours))
        print_row(name, f"{their_ms:,.1f}", f"{our_ms:,.1f}", f"{their_ms / our_ms:.1f}")


if __name__ == "__main__":
    on_a_gpu() if argument_parser(__doc__).parse_args().device == "cuda" else on_a_cpu()
