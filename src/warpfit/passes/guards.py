"""What only the arguments can tell of a launch is checked before the driver sees it."""

from __future__ import annotations

from dataclasses import replace

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.builder import Builder
from warpfit.ir.nodes import Op
from warpfit.ir.visit import map_launches
from warpfit.passes.launches import resident_blocks
from warpfit.plan import Chip


def guard_launches(module: n.Module, chip: Chip) -> n.Module:
    def guard(launch: n.Launch, kernel: n.Kernel) -> n.Body:
        b, name = Builder(launch.at), kernel.name
        shared = b.hold("shared_bytes", launch.shared_bytes or a.expr(0))
        total, limit = a.add(shared, kernel.static_shared_bytes), chip.shared_per_block_optin
        b.require(
            a.compare(Op.LE, total, limit), "fit",
            f"{name} needs ", total, f" bytes of shared memory a block, but {chip} allows {limit}: "
            "use a smaller tile or global memory",
        )  # fmt: skip
        grid = [b.hold(f"grid_{axis}", extent) for axis, extent in zip("xyz", launch.grid, strict=True)]
        limits = (chip.most_blocks(*x) for x in enumerate(kernel.block or (1, 1, 1)))
        for axis, extent, most in zip("xyz", grid, limits, strict=True):
            b.require(
                a.compare(Op.GE, extent, 0), "argument",
                f"{name} got a grid of ", extent, f" blocks along {axis}: a grid cannot be negative",
            )  # fmt: skip
            b.require(
                a.compare(Op.LE, extent, most), "fit",
                f"{name} needs ", extent, f" blocks along the grid's {axis} axis, but {chip} allows {most}: "
                "put the long side on x, or loop with wf.grid and let the planner choose",
            )  # fmt: skip
        if kernel.cooperative and not chip.is_cpu:
            b.require(
                a.compare(Op.LE, a.product(grid), resident_blocks(launch)), "fit",
                f"{name} has a grid barrier, so its ", a.product(grid), " blocks must run at once, ",
                f"but {chip} holds ", resident_blocks(launch), ": launch fewer, or use wf.at_most",
            )  # fmt: skip
        b.emit(replace(launch, grid=tuple(grid), shared_bytes=shared))
        return b.body

    return map_launches(module, guard)
