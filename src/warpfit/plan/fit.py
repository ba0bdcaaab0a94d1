"""Whether one block can launch at all, and if not, why not and what to do."""

import math
from dataclasses import dataclass

from warpfit.errors import ArgumentError, FitError, FitParts
from warpfit.plan.chips import Chip, Dim3
from warpfit.plan.integers import ceil_div, round_down, round_up
from warpfit.plan.resources import Resources


@dataclass(frozen=True)
class Misfit:
    problem: str
    """Need, limit and chip, worded to follow the kernel's name."""
    remedy: str


def require_fit(
    chip: Chip, resources: Resources, block: Dim3, shared_bytes: int = 0, name: str = "the kernel"
) -> None:
    """Raise FitError unless `block` launches with `shared_bytes` of dynamic shared memory."""
    if min(block) < 1:
        raise ArgumentError(f"{name} needs at least one thread on each axis of its block, not {block}")
    if misfit := find_misfit(chip, resources, block, shared_bytes):
        parts = FitParts(name, misfit.problem, misfit.remedy)
        raise FitError(f"{name} {misfit.problem}: {misfit.remedy}", parts=parts)


def largest_block(chip: Chip, resources: Resources, shared_bytes: int = 0) -> int:
    """The most threads a block can launch with; 0 if no block can."""
    if resources.shared_bytes + shared_bytes > chip.shared_per_block_optin:
        return 0
    return min(
        threads_with_registers(chip, resources.registers), resources.max_threads or chip.max_threads_per_block
    )


def registers_per_warp(chip: Chip, registers: int) -> int:
    return round_up(registers * chip.warp_size, chip.register_unit_per_warp)


def registers_for_threads(chip: Chip, threads: int) -> int:
    """The most registers that each thread of such a block can have: what launch bounds hold a kernel to."""
    per_warp = round_down(
        chip.registers_per_block // _vetted_warps(chip, threads), chip.register_unit_per_warp
    )
    return min(per_warp // chip.warp_size, chip.max_registers_per_thread)


def threads_with_registers(chip: Chip, registers: int) -> int:
    """The largest block whose threads can each have `registers`."""
    if registers > chip.max_registers_per_thread:
        return 0
    warps = chip.registers_per_block // max(registers_per_warp(chip, registers), 1)
    return min(round_down(warps, chip.launch_sub_partitions) * chip.warp_size, chip.max_threads_per_block)


def find_misfit(chip: Chip, resources: Resources, block: Dim3, shared_bytes: int = 0) -> Misfit | None:
    """The first limit that the launch breaks, if any."""
    threads, registers = math.prod(block), resources.registers
    largest = largest_block(chip, resources, shared_bytes)
    shrink = f"use a block of at most {largest} threads"

    shared = resources.shared_bytes + shared_bytes
    if shared > chip.shared_per_block_optin:
        mixed = resources.shared_bytes and shared_bytes
        parts = f" ({resources.shared_bytes} static + {shared_bytes} dynamic)" if mixed else ""
        opt_in = " even with the opt-in" if chip.shared_per_block_optin > chip.shared_per_block else ""
        return Misfit(
            f"needs {shared} bytes of shared memory a block{parts}, "
            f"but {chip} allows {chip.shared_per_block_optin}{opt_in}",
            f"use {shared - chip.shared_per_block_optin} bytes less, with a smaller tile or global memory",
        )
    if registers > chip.max_registers_per_thread:
        return Misfit(
            f"needs {registers} registers a thread, but {chip} allows {chip.max_registers_per_thread}",
            "compile it for this chip, so that the rest spill",
        )
    if threads > chip.max_threads_per_block:
        return Misfit(
            f"needs {threads} threads a block, but {chip} allows {chip.max_threads_per_block}", shrink
        )
    for axis, extent, limit in zip("xyz", block, chip.max_block, strict=True):
        if extent > limit:
            return Misfit(
                f"needs {extent} threads along the block's {axis} axis, but {chip} allows {limit}",
                "put the long side of the block on x",
            )
    if threads > threads_with_registers(chip, registers):
        needed = _vetted_warps(chip, threads) * registers_per_warp(chip, registers)
        return Misfit(
            f"needs {needed} registers a block "
            f"({registers} a thread x {threads} threads, in the chip's allocation units), "
            f"but {chip} allows {chip.registers_per_block}",
            f"{shrink}, or compile with __launch_bounds__({threads}) "
            f"to hold it to {registers_for_threads(chip, threads)} registers",
        )
    if threads > largest:
        return Misfit(
            f"needs {threads} threads a block, but its launch bounds on {chip} allow {largest}",
            f"{shrink}, or compile with __launch_bounds__({threads})",
        )
    return None


def _vetted_warps(chip: Chip, threads: int) -> int:
    return round_up(ceil_div(threads, chip.warp_size), chip.launch_sub_partitions)
