"""Writes the host's launch arithmetic: the grids and blocks that the author left open, and their limits."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from itertools import zip_longest

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.builder import Builder, capped_product
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.visit import contains, find, map_kernels, map_launches, rewrite
from warpfit.passes.grid_loops import takes_chunks
from warpfit.passes.hoisting import in_arguments, in_parameters
from warpfit.plan import Chip

# A grid is a whole number of waves, each of all the blocks that are resident at once. More waves even out
# the end of the launch, but a block's start is wasted on too few trips. See benchmarks/launches.py.
GPU_MOST_WAVES = 16
GPU_TRIPS = 8
GPU_UNROLLED = 4  # the trips of a counted loop that NVIDIA's compiler makes at once
MOST_PLANNED_BLOCKS = 1 << 20  # along an axis, so that 32 bits can number its threads
# Chunks for each CPU thread, so that one slow thread does not hold up the rest.
CPU_CHUNKS = 4
# The accesses that pay for waking another CPU thread, and how many a function such as exp is worth.
CPU_GRAIN = 65_536
CPU_FUNCTION = 4


def plan_launches(module: n.Module, chip: Chip) -> n.Module:
    def one_thread_a_block(kernel: n.Kernel) -> n.Kernel:
        return (
            replace(kernel, threads=1, block=(1, 1, 1))
            if kernel.planned and takes_chunks(kernel, chip)
            else kernel
        )

    return map_launches(map_kernels(module, one_thread_a_block), lambda x, kernel: _plan(x, kernel, chip))


def _plan(launch: n.Launch, kernel: n.Kernel, chip: Chip) -> n.Body:
    b = Builder(launch.at)
    resident = resident_blocks(launch)
    block, grid = [a.expr(extent) for extent in kernel.block or ()], list(launch.grid)
    if launch.resident_only:
        grid = [a.least(grid[0], resident)]
    elif not grid:
        extents = [b.hold(f"work_{'xyz'[axis]}", x) for axis, x in enumerate(_work(launch, kernel))]
        block = block or _shape_block(b, extents, kernel.threads, chip)
        spans = [*block[: len(extents) - 1], a.product(block[len(extents) - 1 :])]
        needed = [a.ceil_div(extent, span) for extent, span in zip(extents, spans, strict=True)]
        if takes_chunks(kernel, chip):
            budget = a.least(a.ceil_div(a.product(extents), _grain(kernel)), a.mul(resident, CPU_CHUNKS))
        elif kernel.cooperative or _works_outside_loops(kernel):
            budget = resident
        elif chip.is_cpu:
            budget = a.expr(chip.max_grid[1])  # a trip for each thread, or its strides would thrash the cache
        elif _streams(kernel):
            budget = a.expr(MOST_PLANNED_BLOCKS)
        else:
            resident = b.let("resident", resident)
            waves = a.ceil_div(a.product(needed), a.mul(resident, GPU_TRIPS))
            budget = a.mul(resident, b.let("waves", a.least(waves, GPU_MOST_WAVES)))
            if any(loop.is_flattened for loop in find(kernel, n.GridFor)):
                budget = _for_unrolling(b, b.let("budget", budget), needed[0])
        # A GPU wants neighbours in x side by side; a CPU thread wants whole rows to itself.
        axes = range(len(needed))
        grid = _share_out(b, budget, needed, axes[::-1] if chip.is_cpu else axes, chip)
    b.emit(replace(launch, grid=(*grid, *[a.expr(1)] * (3 - len(grid))), block=tuple(block)))
    return b.body


def _grain(kernel: n.Kernel) -> int:
    """In trips. One with a loop of its own may be any amount of work."""
    if contains(kernel, n.For, n.While):
        return 1
    lanes = sum(x.type.lanes for x in find(kernel, n.Load)) + sum(
        x.value.type.lanes for x in find(kernel, n.Store)
    )
    return CPU_GRAIN // (max(lanes, 2) + CPU_FUNCTION * sum(x.type.lanes for x in find(kernel, n.Math))) + 1


def _for_unrolling(b: Builder, budget: Expr, needed: Expr) -> Expr:
    """Blocks whose threads' trips come in whole groups. Those left over would each wait for memory alone."""
    trips = b.let("trips", a.ceil_div(needed, budget))
    whole = a.mul(a.floor_div(trips, GPU_UNROLLED), GPU_UNROLLED)
    return a.select(a.compare(Op.LT, trips, GPU_UNROLLED), budget, a.ceil_div(needed, a.greatest(whole, 1)))


def _works_outside_loops(kernel: n.Kernel) -> bool:
    """Then each further thread costs something, as in a reduction that ends with an atomic."""
    return contains(rewrite(kernel, lambda _: (), n.GridFor), n.Atomic, n.Barrier, n.WarpOp)


def _streams(kernel: n.Kernel) -> bool:
    """A trip that loads whole vectors pays for its thread, and memory is quickest when read in order."""
    return not contains(kernel, n.For, n.While) and any(x.type.lanes > 1 for x in find(kernel, n.Load))


def resident_blocks(launch: n.Launch) -> Expr:
    return n.Resident(t.weak_int, launch.kernel, launch.shared_bytes or a.expr(0))


def _work(launch: n.Launch, kernel: n.Kernel) -> list[Expr]:
    """The longest that any of the kernel's grid loops is on each axis, x first, and at least 1."""

    def known(extent: Expr, loop: n.GridFor) -> Expr:
        hoisted = in_parameters(extent, loop, kernel)
        return (
            in_arguments(hoisted, kernel, launch)
            if hoisted
            else a.mul(resident_blocks(launch), kernel.threads)
        )

    def axes(loop: n.GridFor) -> list[Expr]:
        extents = [known(x, loop) for x in loop.extents[::-1]]
        return [capped_product(extents)] if loop.is_flattened else extents

    loops = [*map(axes, find(kernel, n.GridFor))]
    return [reduce(a.greatest, extents, a.expr(1)) for extents in zip_longest(*loops, fillvalue=a.expr(1))]


def _shape_block(b: Builder, extents: list[Expr], threads: int, chip: Chip) -> list[Expr]:
    """Exactly `threads`, a power of two: a warp wide in x, with none wasted on an axis that is short."""

    def covering(extent: Expr, limit: a.Operand) -> Expr:
        bits = a.sub(64, a.count_bits(Op.LEADING_ZEROS, a.sub(a.least(extent, threads), 1)))
        return a.least(a.operate(Op.SHL, 1, bits), limit)

    rows = b.let("rows", a.floor_div(threads, covering(extents[0], min(chip.warp_size, threads))))
    y = b.let("block_y", covering(extents[1], rows))
    z = a.expr(1)
    if len(extents) == 3:
        z = b.let("block_z", covering(extents[2], a.least(a.floor_div(rows, y), chip.max_block[2])))
    return [b.let("block_x", a.floor_div(threads, a.mul(y, z))), y, z]


def _share_out(b: Builder, budget: Expr, needed: list[Expr], axes: range, chip: Chip) -> list[Expr]:
    grid = list(needed)
    for axis in axes:
        blocks = a.least(a.least(needed[axis], budget), min(chip.max_grid[axis], MOST_PLANNED_BLOCKS))
        grid[axis] = b.let(f"grid_{'xyz'[axis]}", a.greatest(blocks, 1))
        budget = a.floor_div(budget, grid[axis])
    return grid
