"""The host's own processor, through its C compiler."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from ctypes import CDLL, CFUNCTYPE, c_bool, c_int
from functools import cache

from warpfit.backends import cc
from warpfit.backends.interface import Binary, Entry, LoadedKernel, symbols_of
from warpfit.backends.quota import cores_allowed
from warpfit.emit.cpu import CpuPrinter
from warpfit.plan import Chip, Resources


class CpuBackend:
    hardware: Chip | None = None
    checked = False
    uses_host_memory = True
    fitted_by = ""
    optimisation = "-O3"

    def printer(self, chip: Chip) -> CpuPrinter:
        return CpuPrinter(chip)

    def compile(self, source: str, kernels: Sequence[Entry]) -> Binary:
        resources = (
            Resources(0, kernel.static_shared_bytes, max_threads=kernel.threads) for kernel in kernels
        )
        return Binary(cc.compile_for_this_processor(source, self.optimisation), tuple(resources))

    def load(self, binary: Binary, kernels: Sequence[Entry]) -> list[LoadedKernel]:
        library = cc.load_library(binary.image)
        return [
            LoadedKernel(cc.address_of(library, symbol), kernel.threads, 0, kernel.cooperative)
            for kernel, symbol in zip(kernels, symbols_of(kernels), strict=True)
        ]

    def device(self) -> int:
        return cc.address_of(runtime(), "wf_cpu_device")


@cache
def runtime() -> CDLL:
    library = cc.runtime_library("pool.c", "interrupts.c", "cpu.c")
    library.wf_watch_interrupts(_stops_python)
    c_int.in_dll(library, "wf_quota").value = cores_allowed()
    return library


_stops_python = CFUNCTYPE(c_bool)(lambda: signal.getsignal(signal.SIGINT) is signal.default_int_handler)
