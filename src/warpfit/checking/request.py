"""What the user wants kernels checked for, and compiled with."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from warpfit import plan
from warpfit.errors import ArgumentError, TargetError
from warpfit.plan.chips import architectures, compute_capability, without_letter


@dataclass(frozen=True)
class Target:
    chip: plan.Chip
    architecture: str
    """What to compile for: the chip's name, with the letter of "sm_90a" if the user wrote one."""


@dataclass(frozen=True)
class Request:
    targets: Sequence[Target]
    """Empty if the user named no chip."""
    include_dirs: Sequence[str] = ()
    defines: Sequence[str] = ()
    options: Sequence[str] = ()


def targets(names: Sequence[str | plan.Chip]) -> list[Target]:
    found = []
    for name in dict.fromkeys(names):
        chip = plan.chip(name)
        if chip.is_cpu:
            raise ArgumentError("CUDA kernels do not run on 'cpu': name a GPU, as in --chip sm_86")
        letter = ""
        if isinstance(name, str) and not chip.product and chip.vendor == "nvidia":
            letter = "".join(re.findall(r"\d([af])", name.lower()))
        found.append(Target(chip, chip.name + letter))
    return found


def default_target(file: str | Path) -> Target:
    """For source code, when no chip is named."""
    remedy = "name a chip, as in --chip sm_86"
    name = os.environ.get("WARPFIT_TARGET", "").strip()
    if name.lower() in ("cpu", "sim"):
        raise ArgumentError(f"{file}: WARPFIT_TARGET is {name}, which is not a GPU: {remedy}")
    if not name and not plan.gpu_count():
        raise ArgumentError(f"{file}: there is no GPU here to compile for: {remedy}")
    try:
        return targets([name or "cuda"])[0]
    except (ArgumentError, TargetError) as error:
        raise type(error)(f"WARPFIT_TARGET: {error}" if name else str(error)) from error


def targets_compiled_for(
    file: Path, kernels: Sequence[plan.KernelReport], note: Callable[[str], object]
) -> list[Target]:
    names = sorted({without_letter(kernel.architecture) for kernel in kernels}, key=compute_capability)
    known = [name for name in names if name in architectures()]
    if unknown := ", ".join(name for name in names if name not in known):
        if not known:
            raise ArgumentError(f"{file}: {unknown} is not in the chip table: name a --chip to get estimates")
        note(f"{file}: skipping {unknown}, not in the chip table")
    return targets(known)
