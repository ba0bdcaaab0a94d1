"""Whether each kernel launches on a chip."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from warpfit import plan
from warpfit.checking.launches import Launches
from warpfit.checking.request import Target
from warpfit.checking.symbols import demangle
from warpfit.plan import Chip, Dim3, KernelReport, Resources
from warpfit.plan.chips import is_spelling_of, loads_on, nearest_architecture
from warpfit.plan.fit import Misfit, find_misfit, registers_for_threads


@dataclass(frozen=True)
class Verdict:
    """One kernel on one chip. These fields are the JSON output; None is what is not known."""

    file: str
    chip: str
    product: str | None
    kernel: str
    symbol: str
    call: str | None
    """For a warpfit kernel: the kernel, program or operator that was compiled, with its arguments."""
    status: Literal["ok", "warning", "fail"]
    compiled_for: str
    estimate: bool
    registers: int | None
    spill_bytes: int | None
    stack_bytes: int | None
    shared_bytes: int | None
    """Static and dynamic together."""
    launch_bounds: int | None
    knows_launch_bounds: bool
    block: int | None
    """The threads that were checked."""
    largest_block: int | None
    blocks_per_sm: int
    occupancy: float
    limiter: str | None
    problem: str | None
    fix: str | None
    notes: list[str]


def judge(
    file: Path, kernels: Sequence[KernelReport], target: Target, launches: Launches, strict: bool
) -> Iterator[Verdict]:
    for kernel in _closest_builds(kernels, target.architecture):
        block, dynamic = launches.block(kernel.name), launches.shared_bytes(kernel.name)
        verdict = judge_launch(str(file), kernel, target.chip, block, dynamic, strict)
        misfit = _unloadable(kernel, target.chip) or _too_much_static(kernel, target.chip)
        yield (
            replace(verdict, status="fail", problem=misfit.problem, fix=misfit.remedy) if misfit else verdict
        )


def _unloadable(kernel: KernelReport, chip: Chip) -> Misfit | None:
    if kernel.shipped_as is None or loads_on(kernel.shipped_as, chip.name):
        return None
    flag = f"-gencode arch={chip.name.replace('sm', 'compute')},code={chip.name}"
    return Misfit(
        f"has no code that {chip} can load: the nearest is {kernel.shipped_as}", f"build it with {flag}"
    )


def _too_much_static(kernel: KernelReport, chip: Chip) -> Misfit | None:
    """From sm_90a on, some versions of ptxas allow more. Where one has, for this very chip, that stands."""
    is_binary = kernel.knows_bounds and not kernel.doubt
    accepted = is_spelling_of(kernel.architecture, chip.name) and (
        is_binary or kernel.architecture[-1] in "af"
    )
    static = kernel.resources.shared_bytes
    if not chip.shared_per_block < static <= chip.shared_per_block_optin or accepted:
        return None
    return Misfit(
        f"has {static} bytes of static shared memory, but {chip} allows {chip.shared_per_block}",
        "declare it extern __shared__, and opt in with cudaFuncAttributeMaxDynamicSharedMemorySize",
    )


def _closest_builds(kernels: Sequence[KernelReport], architecture: str) -> Iterator[KernelReport]:
    """Each kernel as built nearest to `architecture`: once, unless two source files built it differently."""
    builds: dict[str, list[KernelReport]] = defaultdict(list)
    for kernel in kernels:
        builds[demangle(kernel.name)].append(kernel)
    for name in sorted(builds):
        usable = [x for x in builds[name] if x.shipped_as and loads_on(x.shipped_as, architecture)]
        options = [x for x in usable if str(x.shipped_as).startswith("sm")] or usable or builds[name]
        nearest = nearest_architecture(architecture, {build.architecture for build in options})
        yield from {build.resources: build for build in options if build.architecture == nearest}.values()


def judge_launch(
    file: str, kernel: KernelReport, chip: Chip, given: Dim3 | None, dynamic: int, strict: bool
) -> Verdict:
    """`given` is the block, if the user named one, and `dynamic` the bytes of dynamic shared memory."""
    resources = kernel.resources
    shared, bounds = resources.shared_bytes + dynamic, resources.max_threads
    notes = [kernel.doubt] if kernel.doubt else []

    is_foreign = not is_spelling_of(kernel.architecture, chip.name)
    if is_foreign and (held := _held_to_bounds(chip, resources)) != resources:
        notes.append(
            f"it has {resources.registers} registers on {kernel.architecture}; compiled for {chip.name}, "
            f"its launch bounds will hold it to {held.registers}, and it may spill"
        )
        resources = held
    if dynamic and chip.shared_per_block < shared <= chip.shared_per_block_optin:
        notes.append(
            f"over {chip.shared_per_block} bytes of shared memory need the opt-in: "
            f"set cudaFuncAttributeMaxDynamicSharedMemorySize to {dynamic}"
        )

    block = given or (min(bounds or chip.max_threads_per_block, chip.max_threads_per_block), 1, 1)
    threads, largest = math.prod(block), plan.largest_block(chip, resources, dynamic)
    misfit = find_misfit(chip, resources, block, dynamic)
    # With no block and no bounds to go by, nobody said that the kernel is launched this large.
    is_guess = misfit is not None and not given and not bounds and largest > 0
    problem = misfit.problem if misfit else None
    if is_guess:
        lack = "has no launch bounds" if kernel.knows_bounds else "has no launch bounds that a log shows"
        problem = f"{lack}, and at {threads} threads {problem}"
    occupancy = plan.kernel_occupancy(chip, resources, largest if is_guess else threads, dynamic)

    return Verdict(
        file=file,
        chip=chip.name,
        product=chip.product,
        kernel=demangle(kernel.name),
        symbol=kernel.name,
        call=None,
        status="ok" if not misfit else "warning" if is_guess and not strict else "fail",
        compiled_for=kernel.architecture,
        estimate=is_foreign or kernel.doubt is not None,
        registers=resources.registers,
        spill_bytes=resources.spill_bytes if kernel.knows_spills else None,
        stack_bytes=resources.stack_bytes if kernel.knows_stack else None,
        shared_bytes=shared,
        launch_bounds=bounds,
        knows_launch_bounds=kernel.knows_bounds,
        block=threads,
        largest_block=largest,
        blocks_per_sm=occupancy.blocks_per_sm,
        occupancy=occupancy.fraction,
        limiter=occupancy.limiter,
        problem=problem,
        fix=misfit.remedy if misfit else None,
        notes=notes,
    )


def _held_to_bounds(chip: Chip, resources: Resources) -> Resources:
    """What the compiler would leave the kernel, were it compiling for `chip`."""
    if resources.max_threads is None:
        return resources
    limit = registers_for_threads(chip, min(resources.max_threads, chip.max_threads_per_block))
    return replace(resources, registers=min(resources.registers, limit))
