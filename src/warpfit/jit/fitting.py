"""Holds each compiled kernel against the chip, and decides whether to try another block."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

from warpfit.errors import FitParts, FitWarning
from warpfit.ir import nodes as n
from warpfit.ir.visit import map_kernels
from warpfit.passes.shared_memory import dynamic_shared_bytes
from warpfit.plan import Chip, Resources, kernel_occupancy, largest_block, require_fit

SMALLEST_FOR_OCCUPANCY = 128  # below this, starting blocks costs more than the extra warps bring


class Fitter:
    def __init__(self, emulated: Chip, hardware: Chip | None) -> None:
        self.emulated = emulated
        self.hardware = hardware  # None where registers never run out
        self.threads: dict[str, int] = {}  # by kernel, where the first choice was too many
        self.shrunk: dict[str, Resources] = {}  # what each of those used at first
        self._greedy: set[tuple[str, int]] = set()

    def prepare(self, module: n.Module) -> n.Module:
        """Refuses what no compiler could make fit, before one is asked."""
        for kernel in module.kernels:
            _require_fit(module, kernel, Resources(0, kernel.static_shared_bytes), self.emulated)
        return map_kernels(module, lambda k: replace(k, all_registers=self._takes_all_registers(module, k)))

    def _takes_all_registers(self, module: n.Module, kernel: n.Kernel) -> bool:
        """A compiler spares them to keep more blocks resident, not knowing of dynamic shared memory."""
        chip, (dynamic, _) = self.hardware, dynamic_shared_bytes(module, kernel)
        if chip and dynamic:
            few, most = (
                kernel_occupancy(chip, Resources(x, kernel.static_shared_bytes), kernel.threads, dynamic)
                for x in (1, chip.max_registers_per_thread)
            )
            if few.fraction == most.fraction:
                return True
        return (kernel.name, kernel.threads) in self._greedy

    def accepts(self, module: n.Module, used: Sequence[Resources]) -> bool:
        """If not, the next module will differ."""
        if self.hardware is None:
            return True
        compiled = list(zip(module.kernels, used, strict=True))
        retries = [self._retry(kernel, resources, self.hardware) for kernel, resources in compiled]
        if any(retries):
            return False
        for kernel, resources in compiled:
            _require_fit(module, kernel, resources, self.hardware)
            if resources.spill_bytes and resources.registers < self.hardware.max_registers_per_thread:
                _warn_of_spills(kernel, resources, self.hardware)
        return True

    def _retry(self, kernel: n.Kernel, resources: Resources, chip: Chip) -> bool:
        if resources.max_threads and resources.max_threads < kernel.threads:  # as an OpenCL compiler says it
            return self._shrink(kernel, resources)
        if not resources.spill_bytes or resources.registers >= chip.max_registers_per_thread:
            return _half_packs_better(kernel, resources, chip) and self._shrink(kernel, resources)
        if largest_block(chip, Resources(resources.registers + 1)) >= kernel.threads:
            # The compiler spilled by choice, to keep more blocks resident.
            self._greedy.add((kernel.name, kernel.threads))
            if not kernel.all_registers:
                return True
        return kernel.threads > chip.warp_size and self._shrink(kernel, resources)

    def _shrink(self, kernel: n.Kernel, resources: Resources) -> bool:
        if not kernel.planned:
            return False
        self.threads[kernel.name] = kernel.threads // 2
        self.shrunk.setdefault(kernel.name, resources)
        return True


def _warn_of_spills(kernel: n.Kernel, resources: Resources, chip: Chip) -> None:
    problem = (
        f"spills {resources.spill_bytes} bytes a thread to fit {kernel.threads} threads a block "
        f"in {resources.registers} registers on {chip}"
    )
    remedy = "use a smaller block, or let the planner choose"
    warning = FitWarning(f"{kernel.name} {problem}; {remedy}", parts=FitParts(kernel.name, problem, remedy))
    warnings.warn_explicit(warning, FitWarning, kernel.at.file, kernel.at.line)


def _half_packs_better(kernel: n.Kernel, resources: Resources, chip: Chip) -> bool:
    """Registers that are too few for one more block may be enough for one of half the size."""
    whole, half = (kernel_occupancy(chip, resources, kernel.threads // parts or 1) for parts in (1, 2))
    return kernel.threads > SMALLEST_FOR_OCCUPANCY and half.fraction > whole.fraction


def _require_fit(module: n.Module, kernel: n.Kernel, resources: Resources, chip: Chip) -> None:
    """Shared memory that is sized at run time is checked then, by the host function."""
    dynamic, _ = dynamic_shared_bytes(module, kernel)
    require_fit(chip, resources, kernel.block or (kernel.threads, 1, 1), dynamic, kernel.name)
