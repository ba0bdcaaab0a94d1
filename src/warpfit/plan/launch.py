"""Grids and blocks for anyone's grid-stride kernels, by the rules of TensorFlow's launch helpers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import SupportsIndex

from warpfit.errors import ArgumentError
from warpfit.plan import names
from warpfit.plan.chips import Chip, Dim3
from warpfit.plan.fit import require_fit
from warpfit.plan.integers import ceil_div, whole
from warpfit.plan.residency import fullest_block, resident_blocks
from warpfit.plan.resources import Resources, resources_of

Extents = SupportsIndex | Sequence[SupportsIndex]

# With no kernel to ask, TensorFlow's block sizes.
_BLIND_BLOCK = 1024
_BLIND_BLOCK_2D = 256


@dataclass(frozen=True)
class LaunchConfig:
    """Each field is (x, y, z). With no work the grid is (0, 0, 0): skip the launch."""

    virtual_threads: Dim3
    """The work, which a grid-stride loop covers. For a compiled kernel, the threads that are launched."""
    block: Dim3
    grid: Dim3


def launch_config(
    extents: Extents,
    chip: Chip | str,
    kernel: object = None,
    block: Extents | None = None,
    block_size_limit: int | None = None,
    shared_bytes: int = 0,
) -> LaunchConfig:
    """A launch that fills `chip` for `extents`, a count or (x, y[, z]).

    The grid may be smaller than the work, so the kernel must loop with a grid stride. `kernel` is a
    compiled warpfit kernel, a Resources or a CuPy RawKernel; `shared_bytes` adds to its static shared
    memory. `block` fixes the block, and is refused with a FitError if it cannot launch.

    The result has `block`, `grid` and `virtual_threads`, which are the extents.
    """
    chip = names.chip(chip)
    work, rank = _as_dim3("extents", extents, minimum=0)
    resources = Resources(registers=0) if kernel is None else resources_of(kernel)
    shared_bytes = whole("shared_bytes", shared_bytes)
    limit = whole("block_size_limit", 0 if block_size_limit is None else block_size_limit)
    blind_block = min(_BLIND_BLOCK, chip.max_threads_per_block, limit or _BLIND_BLOCK)
    x, y, z = work
    shaped_work = (max(x, 1), max(y, 1), max(z, 1))

    if block is not None:
        shape, _ = _as_dim3("block", block, minimum=1)
        threads = math.prod(shape)
        if 0 < limit < threads:
            raise ArgumentError(f"a block of {threads} threads is over block_size_limit={limit}: drop one")
    elif kernel is not None:
        threads = fullest_block(chip, resources, shared_bytes, limit)
        shape = (threads, 1, 1) if rank == 1 else _shape_block(shaped_work, threads, chip)
    else:
        threads = min(_BLIND_BLOCK_2D, blind_block) if rank == 2 else blind_block
        # In two dimensions the rows fill the block even where there are fewer in the work.
        outline = {1: (threads, 1, 1), 2: (shaped_work[0], threads, 1), 3: shaped_work}[rank]
        shape = _shape_block(outline, threads, chip)
    require_fit(chip, resources, shape, shared_bytes)

    if 0 in work:
        return LaunchConfig(work, shape, (0, 0, 0))
    if kernel is not None or block is not None:
        blocks = resident_blocks(chip, resources, threads, shared_bytes)
        return LaunchConfig(work, shape, _shape_grid(work, shape, blocks, chip))
    return LaunchConfig(work, shape, _blind_grid(work, rank, shape, threads, chip))


def _shape_block(work: Dim3, threads: int, chip: Chip) -> Dim3:
    """Spend `threads` on x first, then y, then z."""
    x = min(work[0], threads, chip.max_block[0])
    y = min(work[1], threads // x, chip.max_block[1])
    z = min(work[2], threads // (x * y), chip.max_block[2])
    return x, y, z


def _shape_grid(work: Dim3, block: Dim3, blocks: int, chip: Chip) -> Dim3:
    """Spend about `blocks` on x first, then y, then z."""
    x = min(blocks, ceil_div(work[0], block[0]), chip.max_grid[0])
    y = min(ceil_div(blocks, x), ceil_div(work[1], block[1]), chip.max_grid[1])
    z = min(ceil_div(blocks, x * y), ceil_div(work[2], block[2]), chip.max_grid[2])
    return x, y, z


def _blind_grid(work: Dim3, rank: int, block: Dim3, threads: int, chip: Chip) -> Dim3:
    """The grid for a kernel whose resources are unknown."""
    sm_count = names.known_sm_count(chip)
    physical_threads = sm_count * chip.max_threads_per_sm
    if rank != 2:  # a block for each SM, or fewer if the chip's SMs hold less than a block
        return _shape_grid(work, block, min(ceil_div(physical_threads, threads), sm_count), chip)
    budget = max(physical_threads // threads, 1)
    x = min(ceil_div(work[0], block[0]), budget, chip.max_grid[0])
    y = min(budget // x, max(work[1] // block[1], 1), chip.max_grid[1])
    return x, y, 1


def _as_dim3(name: str, value: Extents, minimum: int) -> tuple[Dim3, int]:
    """`value` padded with ones to (x, y, z), and how many axes it gave."""
    axes = value if isinstance(value, tuple | list) else [value]
    if not 1 <= len(axes) <= 3:
        raise ArgumentError(f"{name} must be a count, (x, y) or (x, y, z), not {len(axes)} numbers")
    x, y, z, *_ = *(whole(name, axis, minimum) for axis in axes), 1, 1
    return (x, y, z), len(axes)
