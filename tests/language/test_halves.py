"""float16, bfloat16 and packed bytes: native where the chip has them, and the same results where not."""

import math
import re

import numpy as np
import pytest
from dtypes import FLOATS, all_pairs, assert_same, awkward

import warpfit as wf
from warpfit.backends import nvrtc

HALVES = FLOATS[:2]
CHIPS = ["sm_50", "sm_53", "sm_61", "sm_75", "sm_90"]


@wf.kernel(block=64)
def tree_sum(x: wf.Array, total: wf.Array) -> None:
    tile, t = wf.shared(x.dtype, 64), wf.thread_idx.x
    tile[t] = x[wf.block_idx.x * 64 + t]
    wf.barrier()
    in_a_warp = wf.warp_size == 32
    if t < 32 or not in_a_warp:
        for distance in (32, 16, 8, 4, 2, 1):
            if t < distance:
                pair = [wf.load(tile, k, order="volatile") for k in (t, t + distance)]
                wf.store(tile, t, pair[0] + pair[1], order="volatile")
            (wf.warp_barrier if in_a_warp else wf.barrier)()
        if t == 0:
            wf.atomic_add(total, 0, tile[0])


@pytest.mark.parametrize("half", [HALVES[0], pytest.param(HALVES[1], marks=pytest.mark.slow)], ids=str)
def test_a_tree_reduction_through_volatile_shared_memory(target, half):
    x, total = np.random.default_rng(0).random(128).astype(half), np.zeros(1, half)
    tree_sum[2](x, total)
    level = x.reshape(2, 64)
    while level.shape[1] > 1:
        level = np.add(*np.split(level, 2, axis=1))
    assert_same(total, level[0] + level[1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, at signalling NaNs
@pytest.mark.parametrize("lanes", [2, 4, 16, pytest.param(8, marks=pytest.mark.slow)])
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_vectors_of_halves_widen_exactly_and_round_to_even(target, half, lanes):
    @wf.kernel
    def convert(x, out):
        for i in wf.grid(len(x) // lanes):
            wf.store(out, i * lanes, wf.load(x, i * lanes, lanes=lanes))

    halves, wide = np.arange(2**16, dtype=np.uint16).view(half), np.zeros(2**16, np.float32)
    convert(halves, wide)
    assert_same(wide, halves.astype(np.float32))
    ties = (wide / 2 + np.roll(wide, -1) / 2)[::7][:8192]
    floats = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), wide[-8192:] * 9])
    convert(floats, narrow := np.zeros(len(floats), half))
    assert_same(narrow, floats.astype(half))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("step", [1, 2], ids=["vectorised", "by the instruction"])
def test_a_cpu_converts_single_halves_exactly(step):
    @wf.kernel
    def convert(x, out):
        for i in wf.grid(len(x)):
            out[i] = x[i]

    halves, wide = np.arange(2**16, dtype=np.uint16).view(np.float16), np.zeros(2**16, np.float32)
    convert(halves.repeat(step)[::step], wide)
    assert_same(wide, halves.astype(np.float32))
    ties = wide / 2 + np.roll(wide, -1) / 2
    floats = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), wide * 9])
    convert(floats, narrow := np.zeros(step * len(floats), np.float16)[::step])
    assert_same(narrow, floats.astype(np.float16))
    assert ("vcvtps2ph" in convert.compile(floats, narrow, target="cpu").source) == (step == 2)


@pytest.mark.parametrize("chip", CHIPS)
def test_it_compiles_for_every_generation(chip):
    if chip not in nvrtc.supported_architectures():
        pytest.skip(f"this NVRTC has no {chip}")
    x = np.zeros(64, np.float16)
    source = tree_sum.compile(x, x[:1].copy(), target=chip, grid=1).source
    assert "volatile" in source
    assert not re.search(r"\([^()]*__shared__[^()]*\)", source)
    assert ("__hadd_rn" in source) == (chip != "sm_50")


def every_operation(xp, a, b):
    floats = [a < math.inf, a != math.nan, b >= 0.1, a * 0.1, a + 65_520.0] if a.dtype.itemsize == 2 else []
    return [a + b, a - b, a * b, -a, abs(a), xp.maximum(a, b), xp.minimum(a, b), a == b, a <= b, *floats]


@pytest.mark.parametrize(
    "dtype",
    [HALVES[0], *(pytest.param(np.dtype(x), marks=pytest.mark.slow) for x in (HALVES[1], "int8", "uint8"))],
    ids=str,
)
def test_packed_arithmetic_is_exact(target, dtype):
    a, b = all_pairs(awkward(dtype), awkward(dtype))
    with np.errstate(all="ignore"):
        expected = every_operation(np, a, b)
        if dtype.itemsize == 2:  # arithmetic is rounded once, where it is stored
            single = a.astype(np.float32)
            expected[-3:] = (
                b >= dtype.type(0.1),
                (single * 0.1).astype(dtype),
                (single + 65_520.0).astype(dtype),
            )
    results = wf.fuse(every_operation)(wf, a, b)
    for k, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
        # NumPy's choice between two zeros depends on the processor.
        assert_same(*(np.where(x == 0, abs(x), x) if k in (5, 6) else x for x in (actual, wanted)))


@pytest.mark.parametrize(
    ("dtype", "function", "with_it", "without"),
    [
        (HALVES[0], "__hadd2_rn", "sm_61", "sm_52"),
        (HALVES[1], "__hadd2_rn", "sm_80", "sm_75"),
        ("int8", "__vadd4", "sm_61", "sm_60"),
    ],
    ids=str,
)
def test_the_chip_table_decides_what_is_packed(dtype, function, with_it, without):
    if without not in nvrtc.supported_architectures():
        pytest.skip(f"this NVRTC has no {without}")
    add, x = wf.fuse(lambda a, b: a + b), np.zeros(64, dtype)
    assert function in add.compile(x, x, target=with_it).source
    assert function not in add.compile(x, x, target=without).source
