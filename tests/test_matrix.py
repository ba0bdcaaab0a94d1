"""`wf.matrix`, against NumPy's product in float64."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import warpfit as wf

EXAMPLE = Path(__file__).parents[1] / "examples" / "matmul.py"
KINDS = {
    "float16": np.float16,
    "bfloat16": bfloat16,
    "float32": np.float32,
    "tf32": np.float32,
    "int8": np.int8,
}
M, K, N = 32, 64, 48


def staged(x, shape):
    tile = wf.shared(x.dtype, shape[::-1]).T if x.unit_axis == 0 else wf.shared(x.dtype, shape)
    wf.block_copy_async(tile, x, (0, 0))
    wf.wait_for_copies()
    wf.barrier()
    return tile


def swizzled(x, shape):
    tile = wf.shared_tiles(x, 2, shape)[1]
    wf.block_copy_async(tile, x, (0, 0))
    wf.wait_for_copies()
    wf.barrier()
    return tile


def in_place(x, shape):
    return x


def product_kernel(prepare=staged, tf32=False, skip=0):
    @wf.kernel
    def product(a, b, out):
        left, right, total = prepare(a, (M, K)), prepare(b, (K, N)), wf.matrix.zeros(out.dtype, (M, N))
        for k in range(skip, K, 32):
            mine = wf.matrix.load_left(left, (0, k), (M, 32), tf32=tf32)
            wf.matrix.multiply_add(mine, wf.matrix.load_right(right, (k, 0), (32, N), tf32=tf32), total)
        wf.matrix.apply(total, lambda value, i, j: value + (100 * i - j))
        wf.matrix.store(out, (0, 0), total)

    return product


def operands(kind, orders="CC", m=M, k=K, n=N):
    rng, scale = np.random.default_rng(0), 128 if kind == "int8" else 1
    shapes = zip([(m, k), (k, n)], orders, strict=True)
    a, b = (rng.uniform(-scale, scale, x).astype(KINDS[kind], order) for x, order in shapes)
    return a, b, np.full((m, n), -1, np.int32 if kind == "int8" else np.float32)


def as_tf32(x):
    fraction, exponent = np.frexp(x.astype(float))
    return np.ldexp(np.trunc(fraction * 2048 + np.copysign(0.5, fraction)), exponent - 11)


def check(warp_size, kind, orders="CC", prepare=staged, skip=0, **sizes):
    a, b, out = operands(kind, orders, **sizes)
    product_kernel(prepare, kind == "tf32", skip)[1, warp_size](a, b, out)
    a, b = (as_tf32(x) if kind == "tf32" else x.astype(float) for x in (a, b))
    i, j = np.indices(out.shape)
    assert_allclose(out, a[:, skip:] @ b[skip:] + (100 * i - j), rtol=2e-7 * (kind != "int8"), atol=1e-5)


@pytest.mark.parametrize("orders", ["CC", "FF"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_dtype_and_layout(target, kind, orders):
    check(target.warp_size, kind, orders)


@pytest.mark.parametrize(("kind", "orders"), [("float16", "CF"), ("tf32", "FC"), ("int8", "CF")])
def test_from_swizzled_tiles(target, kind, orders):
    check(target.warp_size, kind, orders, swizzled, m=29, k=61)


@pytest.mark.parametrize("shape", [(16, 64), (9, 24), (5, 7)])
def test_a_swizzled_tile_holds_what_a_source_of_another_layout_gave(target, shape):
    @wf.kernel
    def through(like, x, out):
        tile = wf.shared_tiles(like, 1, shape)[0]
        wf.block_copy_async(tile, x, (0, 0))
        wf.wait_for_copies()
        wf.barrier()
        for i, j in wf.grid(*shape):
            out[i, j] = tile[i, j]

    x = np.arange(shape[0] * shape[1], dtype=np.float16).reshape(shape)
    for like, source in [(x, x.copy("F")), (x.copy("F"), x)]:
        through[1, target.warp_size](like, source, out := np.zeros_like(x))
        assert_array_equal(out, x)


def test_registers_are_not_spared_where_shared_memory_limits_the_blocks():
    a = np.zeros((256, 256), np.float16)
    built = runpy.run_path(str(EXAMPLE))["matmul"].compile(a, a, a[0], a.copy(), target="sm_90")
    assert "__launch_bounds__(128, 1)" in built.source


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_straight_from_a_ragged_array(target, kind):
    check(target.warp_size, kind, "CF", in_place, m=19, k=41, n=33)


@pytest.mark.parametrize("skip", [3, 16])
def test_a_shared_part_that_is_unaligned_or_runs_past_the_end(target, skip):
    check(target.warp_size, "float16", skip=skip)


@pytest.mark.gpu
@pytest.mark.parametrize("orders", ["CC", "FF"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_first_tensor_cores(kind, orders):
    if not wf.chip("cuda").has_mma:
        pytest.skip("needs tensor cores")
    with wf.target("cuda", chip="sm_75"):
        check(32, kind, orders)


@pytest.mark.parametrize("warp_size", [1, 2, 4, 8, 16, 64])
def test_every_width_of_warp(warp_size):
    with wf.target("sim", chip=replace(wf.chip("sm_53"), warp_size=warp_size)):
        check(warp_size, "float16")


@pytest.mark.parametrize(
    ("chip", "kind", "instruction"),
    [
        ("sm_80", "float16", "m16n8k16.row.col.f32.f16"),
        ("sm_80", "bfloat16", "m16n8k16.row.col.f32.bf16"),
        ("sm_80", "tf32", "m16n8k8.row.col.f32.tf32"),
        ("sm_80", "int8", "m16n8k32.row.col.s32.s8"),
        ("sm_80", "float32", None),
        ("sm_75", "float16", "m16n8k8.row.col.f32.f16"),
        ("sm_75", "int8", "m8n8k16.row.col.s32.s8"),
        ("sm_75", "tf32", None),
    ],
)
def test_the_chip_table_chooses_the_instruction(chip, kind, instruction):
    built = product_kernel(tf32=kind == "tf32").compile(*operands(kind), grid=1, block=32, target=chip)
    assert instruction in built.source if instruction else "mma" not in built.source
    assert "ldmatrix" in built.source and not built.resources.spill_bytes


def test_tf32_keeps_what_is_not_finite(target):
    a, b, out = operands("tf32")
    a[:], b[:] = 0, 1
    a.view(np.uint32)[:4, 0] = [0x7FFFFFFF, 0x7F800001, 0xFF800000, 0x3F801000]
    product_kernel(tf32=True)[1, target.warp_size](a, b, out)
    assert_array_equal(out[:4, 0], [np.nan, np.nan, -np.inf, 301 + 2.0**-10])


def test_a_negative_origin_is_out_of_bounds():
    with wf.target("cpu"), pytest.raises(IndexError, match="gets index -8"):
        product_kernel(skip=-8)[1, 32](*operands("float16"))


def left(x, shape=(16, 16), **options):
    return wf.matrix.load_left(x, (0, 0), shape, **options)


def right(x, shape=(16, 16)):
    return wf.matrix.load_right(x, (0, 0), shape)


def zeros(dtype=wf.float32):
    return wf.matrix.zeros(dtype, (16, 16))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: left(x, (8, 16)), "multiple of 16 across the sum, not 8"),
        (lambda x: left(x, (16, 8)), "float16 is summed over a multiple of 16, not 8"),
        (lambda x: left(x, x.shape), "known at compile time"),
        (lambda x: left(x[0]), "loaded from a matrix"),
        (lambda x: left(x, tf32=True), "leave it out for float16"),
        (lambda x: left(wf.shared(wf.float64, (16, 16))), "convert this float64 one"),
        (lambda x: zeros(wf.float16), "wf.float32 or wf.int32"),
        (lambda x: wf.matrix.multiply_add(left(x), left(x), zeros()), "and then load_right"),
        (lambda x: wf.matrix.multiply_add(left(x), right(x, (16, 32)), zeros()), "shapes do not match"),
        (lambda x: wf.matrix.multiply_add(left(x), right(x), zeros(wf.int32)), "accumulator of float32"),
    ],
)
def test_mistakes(body, message):
    @wf.kernel
    def mistaken(x):
        body(x)

    with pytest.raises(wf.CompileError, match=message):
        mistaken.compile(np.ones((16, 16), np.float16), grid=1, block=32, target="cpu")


@pytest.mark.parametrize(
    ("orders", "dtype"), [("CC", "float16"), pytest.param("FF", "bfloat16", marks=pytest.mark.slow)]
)
def test_the_example(target, orders, dtype):
    matmul = runpy.run_path(str(EXAMPLE))["matmul"]
    for m, k, n in [(136, 200, 136), (1, 0, 8), (13, 77, 131)]:
        (a, b, _), bias = operands(dtype, orders, m, k, n), np.linspace(-3, 3, n).astype(KINDS[dtype])
        matmul(a, b, bias, out := np.full((m, n), np.nan, a.dtype))
        expected = np.maximum(a.astype(float) @ b.astype(float) + bias.astype(float), 0)
        assert_allclose(
            out.astype(float), expected, rtol=2.0 ** -(10 if dtype == "float16" else 7), atol=1e-4
        )
    with pytest.raises(ValueError, match="M x K"):
        matmul(a, b[1:], bias, out)


def test_the_example_is_short():
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 80
