"""Verdicts on one warpfit kernel or program. Compiling it fits it, so these only report what happened."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from warpfit.checking.verdicts import Verdict, judge_launch
from warpfit.errors import FitError, FitParts, FitWarning
from warpfit.jit.compiled import Compiled, CompiledKernel
from warpfit.plan import Chip, KernelReport


def judge_build(
    file: str, call: str, build: Callable[[], Compiled], chip: Chip, strict: bool
) -> list[Verdict]:
    """A verdict for each kernel that `build` compiles, or one for the kernel that stopped it."""
    spills: list[FitParts] = []
    show = warnings.showwarning

    def keep_or_show(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if isinstance(message, FitWarning) and message.parts:
            spills.append(message.parts)
        else:
            show(message, *args, **kwargs)

    with warnings.catch_warnings():
        warnings.simplefilter("always", FitWarning)
        warnings.showwarning = keep_or_show
        try:
            built = build()
        except FitError as error:
            return [unbuilt(file, call, chip, *(error.parts or _from_host_function(str(error))))]
    verdicts = [replace(verdict, call=call) for verdict in _fitted(file, built, chip)]
    for name, problem, fix in spills:
        k = [verdict.symbol for verdict in verdicts].index(name)
        verdicts[k] = replace(verdicts[k], status="fail" if strict else "warning", problem=problem, fix=fix)
    return verdicts


def _from_host_function(message: str) -> FitParts:
    """Compiled code, which checks what the arguments size, can return only text."""
    name, _, rest = message.partition(" ")
    problem, _, remedy = rest.partition(": ")
    return FitParts(name, problem, remedy)


def _fitted(file: str, built: Compiled, chip: Chip) -> Iterator[Verdict]:
    if isinstance(built, CompiledKernel):
        caveat = "its shared memory depends on its arguments: give the largest with --arg"
    else:
        caveat = "shared memory that the program sizes at run time is not counted; each call checks it"
    for kernel in built.kernels:
        report = KernelReport(kernel.name, chip.name, kernel.resources)
        verdict = judge_launch(file, report, chip, None, 0, strict=False)
        yield replace(verdict, kernel=kernel.name, notes=[caveat] * kernel.shared_bytes_vary)


def unbuilt(file: str, call: str | None, chip: Chip | None, name: str, problem: str, fix: str) -> Verdict:
    return Verdict(
        file=file,
        chip=chip.name if chip else "any chip",
        product=chip.product if chip else None,
        kernel=name,
        symbol=name,
        call=call,
        status="fail",
        compiled_for=chip.name if chip else "any chip",
        estimate=False,
        registers=None,
        spill_bytes=None,
        stack_bytes=None,
        shared_bytes=None,
        launch_bounds=None,
        knows_launch_bounds=True,
        block=None,
        largest_block=None,
        blocks_per_sm=0,
        occupancy=0.0,
        limiter=None,
        problem=problem,
        fix=fix,
        notes=[],
    )
