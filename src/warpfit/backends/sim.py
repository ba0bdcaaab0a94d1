"""The checker: a GPU's threads on one CPU thread, in a shuffled order, with every access watched."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache

from warpfit.backends import cc
from warpfit.backends.cpu import CpuBackend
from warpfit.backends.interface import Binary, Entry, LoadedKernel
from warpfit.emit.sim import SimPrinter
from warpfit.plan import Chip, kernel_occupancy

RESIDENT_BLOCKS = 4  # few, so that grid loops stride and late blocks start after early ones have ended
UNKNOWN_SM_COUNT = 16


class SimBackend(CpuBackend):
    checked = True
    optimisation = "-O1"

    def __init__(self, chip: Chip, seed: int) -> None:
        self.chip = chip
        self.seed = seed

    def printer(self, chip: Chip) -> SimPrinter:
        return SimPrinter(chip)

    def load(self, binary: Binary, kernels: Sequence[Entry]) -> list[LoadedKernel]:
        loaded = super().load(binary, kernels)
        for kernel, resources in zip(loaded, binary.resources, strict=True):
            per_sm = kernel_occupancy(self.chip, resources, kernel.threads).blocks_per_sm
            whole_chip = per_sm * (self.chip.sm_count or UNKNOWN_SM_COUNT)
            kernel.resident = whole_chip if kernel.cooperative else RESIDENT_BLOCKS
        return loaded

    def device(self) -> int:
        return _device(self.chip, self.seed)


@cache
def _device(chip: Chip, seed: int) -> int:
    open_device = cc.runtime_library("ordering.c", "shadow.c", "accesses.c", "sim.c").wf_open_sim
    open_device.restype = ctypes.c_void_p
    guarantees = chip.blocks_keep_running, chip.has_independent_lanes
    address: int = open_device(ctypes.c_uint64(seed), chip.name.encode(), *guarantees)
    return address
