"""What a target supplies: a dialect, a compiler, a loader, and the device table of warpfit.h."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from warpfit.emit.kernels import KernelPrinter
from warpfit.emit.names import kernel_symbols
from warpfit.errors import TargetError
from warpfit.ir import nodes as n
from warpfit.ir.visit import contains, has_dynamic_shared
from warpfit.plan import Chip, KernelReport, Resources


@dataclass(frozen=True)
class Binary:
    image: bytes
    resources: tuple[Resources, ...]  # in the order of the kernels


class Entry(NamedTuple):
    """What compiling and loading need to know of a kernel, besides its source."""

    name: str
    threads: int
    cooperative: bool
    static_shared_bytes: int
    parameters: str
    """Each is "p" for a pointer, or a number's bytes. Then "b" if the host shapes the block, "s" for dynamic
    shared memory, and "a" if there is an assertion."""

    @staticmethod
    def of(kernel: n.Kernel) -> Entry:
        parameters = "".join("p" if isinstance(x, n.Buffer) else str(x.type.itemsize) for x in kernel.params)
        dynamic = has_dynamic_shared(kernel)
        parameters += "b" * (kernel.block is None) + "s" * dynamic + "a" * contains(kernel, n.Assert)
        return Entry(kernel.name, kernel.threads, kernel.cooperative, kernel.static_shared_bytes, parameters)


def symbols_of(kernels: Sequence[Entry]) -> list[str]:
    return list(kernel_symbols([kernel.name for kernel in kernels]).values())


def reported_resources(kernels: Sequence[Entry], reports: Iterable[KernelReport]) -> tuple[Resources, ...]:
    """What a compiler's log says of each kernel, with its launch bounds."""
    by_symbol = {report.name: report.resources for report in reports}
    if unreported := set(symbols_of(kernels)) - by_symbol.keys():
        raise TargetError(f"the compiler's log has no resources for {min(unreported)}; use a newer compiler")
    pairs = zip(kernels, symbols_of(kernels), strict=True)
    return tuple(replace(by_symbol[symbol], max_threads=kernel.threads) for kernel, symbol in pairs)


class LoadedKernel(ctypes.Structure):
    """wf_kernel."""

    _fields_ = (
        ("handle", ctypes.c_void_p),
        ("threads", ctypes.c_int),
        ("resident", ctypes.c_int),
        ("cooperative", ctypes.c_bool),
    )


class Backend(Protocol):
    checked: bool
    """Whether the printer needs the bounds of every subscript."""
    uses_host_memory: bool

    @property
    def hardware(self) -> Chip | None:
        """What compiled code must fit, where registers are scarce. Kernels may assume a lesser chip."""

    @property
    def fitted_by(self) -> str:
        """The version of the compiler whose use of registers decides the blocks, if one's does."""

    def printer(self, chip: Chip) -> KernelPrinter: ...

    def compile(self, source: str, kernels: Sequence[Entry]) -> Binary:
        """Only OpenCL needs its device for this."""

    def load(self, binary: Binary, kernels: Sequence[Entry]) -> list[LoadedKernel]: ...

    def device(self) -> int:
        """The address of a wf_device."""


def compiler_failure(what_failed: str, log: str) -> TargetError:
    """For source that warpfit emitted."""
    return TargetError(
        f"{what_failed}. Unless it objects to text that you gave wf.native, this is a bug in warpfit or in "
        f"that compiler: try a newer one, and report the kernel with what it said:\n{log.strip()[:4000]}"
    )
