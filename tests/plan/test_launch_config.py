import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from warpfit import plan
from warpfit.errors import FitError
from warpfit.plan import LaunchConfig, Resources, launch_config

CHIPS = [plan.chip(name) for name in ("Jetson Nano", "T4", "RTX 3060", "H100")]
SIZES = [1, 3, 100, 256, 257, 1025, 70_000, 2**33 + 1]
each_chip = pytest.mark.parametrize("chip", CHIPS, ids=str)


def up(a, b):
    return (a + b - 1) // b


def tensorflow_3d(x, y, z, blocks, threads):
    """GetGpu3DLaunchConfig."""
    tx = min(x, threads, 1024)
    ty = min(y, max(threads // tx, 1), 1024)
    tz = min(z, max(threads // (tx * ty), 1), 64)
    gx = min(blocks, up(x, tx), 2**31 - 1)
    gy = min(up(blocks, gx), up(y, ty), 65535)
    gz = min(up(blocks, gx * gy), up(z, tz), 65535)
    return LaunchConfig((x, y, z), (tx, ty, tz), (gx, gy, gz))


@each_chip
def test_without_a_kernel(chip):
    sms, physical = chip.sm_count, chip.sm_count * chip.max_threads_per_sm
    for n in SIZES:
        grid = min(up(min(physical, n), 1024), sms)
        assert launch_config(n, chip) == LaunchConfig((n, 1, 1), (1024, 1, 1), (grid, 1, 1))
    for x, y in itertools.product(SIZES, repeat=2):
        columns, most = min(x, 256), max(physical // 256, 1)
        rows, gx = max(256 // columns, 1), min(up(x, columns), most)
        gy = min(most // gx, max(y // rows, 1))
        assert launch_config((x, y), chip) == LaunchConfig((x, y, 1), (columns, rows, 1), (gx, gy, 1))
    for extents in itertools.product(SIZES, repeat=3):
        assert launch_config(extents, chip) == tensorflow_3d(*extents, min(up(physical, 1024), sms), 1024)


@each_chip
@pytest.mark.parametrize("registers", [16, 35, 200])
def test_with_a_kernel(chip, registers):
    kernel = Resources(registers, shared_bytes=1000)
    blocks, threads = plan.best_block(chip, registers=registers, shared_bytes=5000)
    resident = plan.occupancy(chip, registers=registers, threads=96, shared_bytes=5000).blocks_per_sm
    for n in SIZES:
        chosen = launch_config(n, chip, kernel, shared_bytes=4000)
        assert (chosen.block, chosen.grid) == ((threads, 1, 1), (min(blocks, up(n, threads)), 1, 1))
        fixed = launch_config(n, chip, kernel, block=96, shared_bytes=4000)
        assert (fixed.block, fixed.grid) == ((96, 1, 1), (min(resident * chip.sm_count, up(n, 96)), 1, 1))
    for extents in [*itertools.product(SIZES, repeat=2), *itertools.product(SIZES[::2], repeat=3)]:
        expected = tensorflow_3d(*(*extents, 1)[:3], blocks, threads)
        assert launch_config(extents, chip, kernel, shared_bytes=4000) == expected


def test_axes_are_cut_to_the_chip():
    huge = plan.chip("sm_90", sm_count=10**6)
    assert launch_config((1, 2**40), huge, Resources(16)).grid == (1, 65535, 1)
    assert launch_config((1, 2**40), huge).grid == (1, 65535, 1)
    assert launch_config((1, 1, 2**40), huge) == LaunchConfig((1, 1, 2**40), (1, 1, 64), (1, 1, 65535))
    assert launch_config(5000, replace(huge, max_threads_per_block=512)).block == (512, 1, 1)


@pytest.mark.parametrize("extents", [0, (0, 5), (5, 0), (4, 4, 0)])
@pytest.mark.parametrize("kernel", [None, Resources(32)])
def test_no_work_is_an_empty_launch(extents, kernel):
    config = launch_config(extents, "T4", kernel)
    assert config.grid == (0, 0, 0) and math.prod(config.virtual_threads) == 0


def test_numpy_counts_do_not_wrap():
    config = launch_config((np.int32(2**31 - 1), np.int32(2**31 - 1)), "H100", Resources(np.int8(127)))
    assert config == launch_config((2**31 - 1, 2**31 - 1), "H100", Resources(127))


def test_limits_on_the_block():
    assert launch_config(10**6, "H100", Resources(16, max_threads=128)).block == (128, 1, 1)
    assert launch_config(10**6, "H100", Resources(16), block_size_limit=700).block == (512, 1, 1)
    assert launch_config((999, 999), "H100", block_size_limit=64).block == (64, 1, 1)
    assert launch_config((64, 40), "H100", block=(16, 16)).grid == (4, 3, 1)


def test_kinds_of_kernel():
    resources = Resources(64, shared_bytes=30_000, max_threads=256)
    attributes = {
        "num_regs": 64,
        "shared_size_bytes": 30_000,
        "local_size_bytes": 0,
        "max_threads_per_block": 256,
    }
    for kernel in (resources, SimpleNamespace(resources=resources), SimpleNamespace(attributes=attributes)):
        assert launch_config(10**9, "T4", kernel) == LaunchConfig((10**9, 1, 1), (256, 1, 1), (80, 1, 1))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"kernel": Resources(35), "block": 1024}, FitError, "40960 registers.*at most 768 threads"),
        ({"block": (1, 1, 128)}, FitError, "z axis"),
        ({"shared_bytes": 50_000}, FitError, "50000 bytes of shared memory"),
        ({"block": 0}, ValueError, "block must be at least 1"),
        ({"block": 256, "block_size_limit": 128}, ValueError, "over block_size_limit=128"),
        ({"extents": -1}, ValueError, "extents must be at least 0, not -1"),
        ({"extents": (1, 2, 3, 4)}, ValueError, "not 4 numbers"),
        ({"extents": 1e6}, TypeError, "extents must be an integer"),
        ({"kernel": print}, TypeError, "wf.Resources or a CuPy RawKernel"),
        ({"chip": "sm_86"}, ValueError, "sm_count="),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        launch_config(**{"extents": 1000, "chip": "Jetson Nano", **arguments})


def test_sms_that_hold_less_than_a_block_get_fewer_blocks():
    small = replace(plan.chip("T4"), max_threads_per_sm=512)
    assert launch_config(10**6, small).grid == (20, 1, 1)
