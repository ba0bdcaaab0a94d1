"""What `.compile` gives: the emitted source, what each kernel uses, and the launch that was planned."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from warpfit.backends.cuda import CudaBackend
from warpfit.backends.dry_run import DryRun, resident_on_host
from warpfit.backends.interface import LoadedKernel
from warpfit.errors import ArgumentError
from warpfit.export.interface import Layouts, Order, Shapes
from warpfit.ir import nodes as n
from warpfit.ir.nodes import Kernel
from warpfit.ir.printer import show
from warpfit.ir.visit import find, is_resumable, operands, walk
from warpfit.jit.build import Build
from warpfit.jit.exporting import export_function
from warpfit.language.definitions import Definition
from warpfit.passes.shared_memory import dynamic_shared_bytes
from warpfit.plan import Chip, LaunchConfig, Resources, kernel_occupancy


@dataclass(frozen=True)
class FittedKernel:
    name: str
    threads: int
    """In a block. It is also the kernel's launch bounds."""
    resources: Resources
    """Its shared memory is static and dynamic together, as far as that is known."""
    shared_bytes_vary: bool
    """Whether the arguments of a call size some of its shared memory."""


def _fitted(build: Build, kernel: Kernel, resources: Resources, dynamic_bytes: int = 0) -> FittedKernel:
    known, varies = dynamic_shared_bytes(build.module, kernel)
    shared_bytes = resources.shared_bytes + max(known, dynamic_bytes)
    return FittedKernel(kernel.name, kernel.threads, replace(resources, shared_bytes=shared_bytes), varies)


def _for_cuda(build: Build) -> CudaBackend:
    if not isinstance(build.backend, CudaBackend):
        raise ArgumentError("only NVIDIA's chips have PTX and SASS; compile with target='sm_90', say")
    return build.backend


def _slow_arithmetic(kernel: Kernel) -> dict[str, dict[str, None]]:
    """What most GPUs do many times slower than its 32-bit form, and on which lines."""
    found: dict[str, dict[str, None]] = {}
    for stmt in find(kernel, n.Stmt):
        for x in (x for x in walk(operands(stmt)) if isinstance(x, (n.Apply, n.Math))):
            type = x.args[-1].type
            divides = (
                isinstance(x, n.Apply)
                and x.op in (n.Op.FLOOR_DIV, n.Op.MOD)
                and not isinstance(x.args[1], n.Const)
            )
            if type.bits == 64 and (type.is_float or divides):
                what = "computes in float64" if type.is_float else "divides 64-bit integers"
                found.setdefault(what, {})[str(stmt.at)] = None
    return found


class Compiled:
    """What `.compile` gives: code for one `chip` and one kind of arguments.

    `source` is the kernels as emitted, and `host_source` the host function. `kernels` has each kernel's
    `name`, `threads`, `resources` and `shared_bytes_vary`. A compiled kernel also has its own `resources`,
    and the `launch` that these arguments get, for which a chip of unknown size is taken to have one SM.
    """

    def __init__(self, builds: Sequence[Build], export: Callable[[Order], list[Path]] | None = None) -> None:
        if not builds:
            raise ArgumentError("this call would launch nothing; compile for arrays that are not empty")
        self._builds, self._export = builds, export
        self.chip: Chip = builds[0].backend.hardware or builds[0].chip
        self.source: str = "\n".join(build.source for build in builds)
        self.host_source: str = "\n".join(build.host_source for build in builds)
        self.kernels = tuple(
            _fitted(build, kernel, resources)
            for build in builds
            for kernel, resources in zip(build.module.kernels, build.binary.resources, strict=True)
        )

    @property
    def ir(self) -> str:
        """The IR after every pass. It is for reading: its form may change."""
        return "\n".join(show(build.module) for build in self._builds)

    @property
    def ptx(self) -> str:
        """For an NVIDIA chip: what NVRTC makes of the source."""
        return "\n".join(_for_cuda(build).ptx(build.source) for build in self._builds)

    @property
    def sass(self) -> str:
        """For an NVIDIA chip: the machine code that runs. It needs nvdisasm, from the `check` extra."""
        return "\n".join(_for_cuda(build).sass(build.binary) for build in self._builds)

    def export(
        self,
        directory: str | os.PathLike[str],
        *,
        name: str | None = None,
        shapes: Shapes | None = None,
        strides: Layouts | None = None,
        onnxruntime: bool = False,
    ) -> list[Path]:
        """Writes a C header and a .cu, .hip or .c file that build with no warpfit, and gives their paths.

        Each axis of an array gets a parameter, unless `shapes` fixes or shares it: `{"boxes": ("n", 4)}`.
        Arrays are dense, unless `strides` gives a layout, in elements: `{"boxes": (1, "n")}`.
        `onnxruntime` adds the source of a library that makes the function a custom operator.
        """
        assert self._export, "every `compile` method gives one"
        return self._export(Order(Path(directory), name, shapes or {}, strides or {}, onnxruntime))

    def explain(self) -> str:
        """What was chosen for each kernel, what limits it, and which lines use slow 64-bit arithmetic."""
        origins = [(build, kernel) for build in self._builds for kernel in build.module.kernels]
        pairs = zip(origins, self.kernels, strict=True)
        return "\n".join(line for origin, fitted in pairs for line in self._explain(*origin, fitted))

    def _explain(self, build: Build, kernel: Kernel, fitted: FittedKernel) -> Iterator[str]:
        chooser, used = "the planner" if kernel.planned else "its author", fitted.resources
        yield f"{kernel.name} on {self.chip}: {kernel.threads} thread(s) a block, chosen by {chooser}"
        if first := build.shrunk.get(kernel.name):
            cost = (
                f"spilled {first.spill_bytes} bytes a thread" if first.spill_bytes else "left registers idle"
            )
            yield (
                f"  a block of {first.max_threads} would have {cost}"
                if first.registers
                else "  a larger one would not launch"
            )
        if build.backend.hardware is None:
            in_turns = build.backend.checked or is_resumable(kernel)
            yield f"  threads run {'in turns' if in_turns else 'as plain loops'}"
            return
        yield (
            f"  uses {used.registers} registers a thread, spills {used.spill_bytes} bytes, and has "
            f"{used.shared_bytes} bytes of shared memory{' (by its arguments)' * fitted.shared_bytes_vary}"
        )
        yield from (f"  {what} at {', '.join(lines)}" for what, lines in _slow_arithmetic(kernel).items())
        occupancy = kernel_occupancy(self.chip, used, kernel.threads)
        yield (
            f"  an SM holds {occupancy.blocks_per_sm} block(s), {occupancy.fraction:.0%} occupancy, "
            f"limited by {occupancy.limiter}"
        )


class CompiledKernel(Compiled):
    """A kernel, likewise, with the launch that these very arguments would get."""

    def __init__(
        self, function: Definition, build: Build, run_dry: Callable[[int, list[LoadedKernel]], None]
    ) -> None:
        super().__init__([build], partial(export_function, function, build))
        (kernel,), (static,) = build.module.kernels, build.binary.resources

        def resident(shared_bytes: int) -> int:
            if build.backend.hardware is None:
                (loaded,) = build.backend.load(build.binary, build.entries)
                return resident_on_host(build.backend.device(), loaded)
            # A chip whose name does not tell its SMs is taken to have one, which is always safe.
            per_sm = kernel_occupancy(self.chip, static, kernel.threads, shared_bytes).blocks_per_sm
            return per_sm * (self.chip.sm_count or 1)

        notes = DryRun(resident)
        run_dry(notes.device, [LoadedKernel(None, kernel.threads, 0, kernel.cooperative)])
        grid, block, dynamic_bytes = notes.launch or (
            (0, 0, 0),
            kernel.block or (kernel.threads, 1, 1),
            0,
        )
        x, y, z = (blocks * threads for blocks, threads in zip(grid, block, strict=True))
        self.launch = LaunchConfig(virtual_threads=(x, y, z), block=block, grid=grid)
        self.kernels = (_fitted(build, kernel, static, dynamic_bytes),)
        self.resources: Resources = self.kernels[0].resources

    def explain(self) -> str:
        guessed = not (self.chip.sm_count or self.chip.is_cpu)
        note = "; a planned grid assumes one SM, as the chip's name does not tell" * guessed
        launch = f"  these arguments get grid {self.launch.grid}, block {self.launch.block}{note}"
        return f"{super().explain()}\n{launch}"
