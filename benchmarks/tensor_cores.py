"""examples/matmul.py, relu(a @ b + bias), beside cuBLAS's bare product and the same function in Triton."""

import sys
from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl
from harness import argument_parser, median_device_us, print_header, print_row

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from matmul import matmul

CASES = [  # M, K, N, the dtype, and whether b lies transposed, as the weights of a linear layer do
    (4096, 4096, 4096, torch.float16, False),
    (4096, 4096, 4096, torch.float16, True),
    (4096, 4096, 4096, torch.bfloat16, False),
    (2048, 2048, 2048, torch.float16, False),
    (4000, 4040, 4088, torch.float16, False),
    (4095, 4095, 4095, torch.float16, False),
]
TILES = [(128, 256, 8, 3), (128, 128, 4, 4), (128, 128, 8, 4)]


@triton.autotune(
    [triton.Config({"H": h, "W": w}, num_warps=warps, num_stages=stages) for h, w, warps, stages in TILES],
    ["m", "k", "n", "b_row"],
)
@triton.jit
def in_triton(a, b, bias, out, m, k, n, b_row, b_column, H: tl.constexpr, W: tl.constexpr):
    i, j = tl.program_id(0) * H + tl.arange(0, H)[:, None], tl.program_id(1) * W + tl.arange(0, W)[None, :]
    total = tl.zeros((H, W), tl.float32)
    for start in range(0, k, 64):
        along = start + tl.arange(0, 64)
        left = tl.load(a + i * k + along[None, :], (i < m) & (along[None, :] < k), 0)
        right = tl.load(b + along[:, None] * b_row + j * b_column, (along[:, None] < k) & (j < n), 0)
        total = tl.dot(left, right, total)
    tl.store(out + i * n + j, tl.maximum(total + tl.load(bias + j, j < n), 0), (i < m) & (j < n))


def main() -> None:
    argument_parser(__doc__, ["cuda"]).parse_args()
    columns = ["M x K x N", "dtype", "warpfit", "cuBLAS", "Triton", "Over cuBLAS"]
    print_header("Matrix products, in TFLOP/s.", "cuda", [f"Triton {triton.__version__}"], columns)
    for m, k, n, dtype, transposed in CASES:
        shapes = [(m, k), (n, k) if transposed else (k, n), (n,), (m, n)]
        a, b, bias, out = (torch.randn(shape, device="cuda", dtype=dtype) for shape in shapes)
        b = b.T if transposed else b
        expected = torch.relu(a.double() @ b.double() + bias)
        launch = in_triton[lambda tile, m=m, n=n: (triton.cdiv(m, tile["H"]), triton.cdiv(n, tile["W"]))]
        ours, theirs = (
            partial(matmul, a, b, bias, out),
            partial(launch, a, b, bias, out, m, k, n, *b.stride()),
        )
        for call in (ours, theirs):
            out.fill_(torch.nan)
            call()
            torch.testing.assert_close(out.double(), expected, rtol=torch.finfo(dtype).eps, atol=0.01)
        rates = [
            2e-6 * m * k * n / us for us in median_device_us(ours, partial(torch.mm, a, b, out=out), theirs)
        ]
        name = f"{m:,} x {k:,} x {n:,}" + ", b transposed" * transposed
        print_row(
            name,
            str(dtype).removeprefix("torch."),
            *(f"{x:.0f}" for x in rates),
            f"{rates[0] / rates[1]:.2f}",
        )


if __name__ == "__main__":
    main()
