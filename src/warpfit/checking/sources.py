"""Kernels that must be compiled first: CUDA C++ and PTX."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from warpfit import plan
from warpfit.backends import nvrtc, tools
from warpfit.checking.cubin import read_cubin
from warpfit.checking.request import Request
from warpfit.errors import ArgumentError, TargetError
from warpfit.files import temporary_folder
from warpfit.plan import KernelReport
from warpfit.plan.chips import SM_PATTERN, loads_on, nearest_architecture, without_letter

_PTX_TARGET = re.compile(rf"^[ \t]*\.target\s+({SM_PATTERN})", re.MULTILINE)
_PTX_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
# nvcc hands its arguments to a shell in double quotes, inside which these still mean something.
_SHELL_SYNTAX = re.compile(r'[$`]|\\([",]|$)')


def read_cuda(file: Path, request: Request) -> list[KernelReport]:
    """Compile for each chip: with nvcc if it can, else with NVRTC, else for the nearest architecture."""
    wanted = [target.architecture for target in request.targets]
    return [kernel for name in dict.fromkeys(wanted) for kernel in _compile_cuda(file, name, request)]


def read_ptx(file: Path, request: Request) -> list[KernelReport]:
    """Assemble for each chip that can run this PTX; the others get the nearest that can."""
    declared, ptxas = ptx_contents(file)[0], tools.by_architecture("ptxas")
    able = [name for name in ptxas if loads_on(declared.replace("sm", "compute"), name)]
    if declared.endswith("a"):  # ptxas wants the letter too
        able = [name for name in able if name == declared]
    if not able:
        raise TargetError(f"found no ptxas for {declared}: {tools.HOW_TO_INSTALL}")
    wanted = [target.architecture for target in request.targets] or [declared]
    chosen = dict.fromkeys(nearest_architecture(name, able) for name in wanted)
    return [kernel for name in chosen for kernel in _build(ptxas[name], name, ["-v", str(file.absolute())])]


def ptx_contents(file: Path) -> tuple[str, set[str]]:
    """The architecture that it declares, and its kernels."""
    text = file.read_text(encoding="utf-8", errors="replace")
    if not (declared := _PTX_TARGET.search(text)):
        raise ArgumentError("not PTX, for it has no .target line: make it with `nvcc -ptx`")
    return declared[1], set(_PTX_ENTRY.findall(text))


def _compile_cuda(file: Path, architecture: str, request: Request) -> list[KernelReport]:
    nvcc = tools.by_architecture("nvcc")
    if not nvcc:
        supported = nvrtc.supported_architectures()
        known = without_letter(architecture) in supported
        return _nvrtc(file, architecture if known else nearest_architecture(architecture, supported), request)
    if architecture not in nvcc:
        # CUDA 13's nvcc has dropped the older Jetsons, which CUDA 12's NVRTC still knows.
        try:
            if kernels := _nvrtc(file, architecture, request):
                return kernels
        except TargetError:
            pass  # no such NVRTC, or host code: the verdict will say that it is an estimate
    nearest = nearest_architecture(architecture, nvcc)
    return _nvcc(nvcc[nearest], file, nearest, request)


def _nvcc(tool: str, file: Path, architecture: str, request: Request) -> list[KernelReport]:
    # nvcc splits an option at each bare comma, and escapes the quotes in a macro but not those in a path.
    defines = ["-D" + define.replace(",", r"\,") for define in request.defines]
    others = [
        *(f"-I{Path(folder)}" for folder in request.include_dirs),
        *request.options,
        str(file.absolute()),
    ]
    for argument in [*others, *request.defines]:
        if _SHELL_SYNTAX.search(argument) or ('"' in argument and argument in others):
            raise ArgumentError(
                f"nvcc would read {argument!r} as shell syntax: leave out $, `, \\ and quotes"
            )
    return _build(tool, architecture, ["-cubin", "-x", "cu", "-Xptxas=-v", *defines, *others])


def _nvrtc(file: Path, architecture: str, request: Request) -> list[KernelReport]:
    options = [
        *(f"-I{folder}" for folder in [file.parent, *request.include_dirs]),
        *(f"-D{define}" for define in request.defines),
        *request.options,
    ]
    source = file.read_text(encoding="utf-8-sig", errors="replace")
    try:
        cubin = nvrtc.compile_cubin(source, architecture, options, name=file.name)
    except TargetError as error:
        raise TargetError(
            f"{error}\nNVRTC compiles device code only. For host code, put nvcc on PATH."
        ) from error
    return _combine(cubin.image, cubin.log, architecture)


def _build(tool: str, architecture: str, arguments: Sequence[str]) -> list[KernelReport]:
    with temporary_folder() as folder:
        output = Path(folder, "kernels.cubin")
        done = tools.run(tool, f"-arch={architecture}", "-o", output, *arguments)
        if done.returncode or not output.exists():
            raise ArgumentError(
                f"{Path(tool).name} cannot compile it for {architecture}:\n{done.stdout.strip()}"
            )
        return _combine(output.read_bytes(), done.stdout, architecture)


def _combine(image: bytes, log: str, architecture: str) -> list[KernelReport]:
    """Only the cubin has the launch bounds, and only the log has the spills."""
    spills = {kernel.name: kernel.resources.spill_bytes for kernel in plan.read_ptxas_log(log)}
    return [
        replace(
            kernel,
            architecture=architecture,
            resources=replace(kernel.resources, spill_bytes=spills.get(kernel.name, 0)),
            knows_spills=kernel.knows_spills or kernel.name in spills,
        )
        for kernel in read_cubin(image)
    ]
