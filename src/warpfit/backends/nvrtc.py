"""NVIDIA's run-time compiler, which needs no GPU and no driver."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from warpfit.backends.cache import cached
from warpfit.backends.interface import compiler_failure
from warpfit.errors import TargetError
from warpfit.plan.chips import loads_on, nearest_architecture, without_letter

_EMITTED = "<warpfit>"  # the name of source that is not a user's file
_INSTALL = "pip install 'warpfit[cu12]' (or cu13, to match a CUDA 13 PyTorch)"


@dataclass(frozen=True)
class Cubin:
    image: bytes
    log: str  # with the report of `ptxas -v`
    ptx: str = ""  # only on request, and the cache does not keep it


def compile_cubin(
    source: str, arch: str, options: Sequence[str] = (), name: str = _EMITTED, *, with_ptx: bool = False
) -> Cubin:
    nvrtc = _nvrtc()
    if without_letter(arch) not in supported_architectures():
        major, minor = version()
        raise TargetError(
            f"NVRTC {major}.{minor} cannot compile for {arch}, "
            f"only for {', '.join(supported_architectures())}; "
            "the cu12 extra starts at sm_50, and cu13 has the newest chips"
        )
    flags = [f"--gpu-architecture={arch}", "--ptxas-options=-v", *options]
    if version() >= (12, 9):
        flags.append("--no-cache")  # a hit in NVRTC's own cache would leave the log empty
    if "#include" in source:
        flags += _include_flags()
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status and name == _EMITTED:
            raise compiler_failure(f"NVRTC could not compile for {arch}", log)
        if status:
            raise TargetError(f"NVRTC could not compile {name} for {arch}:\n{log.strip()[:4000]}")
        ptx = _fetch(program, "PTX").rstrip(b"\0").decode() if with_ptx else ""
        return Cubin(_fetch(program, "CUBIN"), log, ptx)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def nearest_compatible(arch: str) -> str:
    """A desktop cubin runs on the later chips of its family, which an older NVRTC may not know."""
    able = [name for name in supported_architectures() if loads_on(name, arch)]
    return nearest_architecture(arch, able) if able else arch


def cached_cubin(source: str, arch: str, options: Sequence[str]) -> Cubin:
    """For source that includes nothing but the toolkit's own headers."""

    def build() -> bytes:
        cubin = compile_cubin(source, arch, options)
        return cubin.log.encode() + b"\0" + cubin.image

    log, _, image = cached(("nvrtc", str(version()), arch, *options, source), build).partition(b"\0")
    return Cubin(image, log.decode())


@cache
def version() -> tuple[int, int]:
    _, major, minor = _nvrtc().nvrtcVersion()
    return major, minor


@cache
def supported_architectures() -> list[str]:
    return [f"sm_{number}" for number in _checked(_nvrtc().nvrtcGetSupportedArchs())]


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the library itself is loaded by the first call
    except (ImportError, RuntimeError, OSError) as error:
        raise TargetError(f"compiling for CUDA needs NVRTC, which is not installed: {_INSTALL}") from error
    return nvrtc


@cache
def _include_flags() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    directory = find_nvidia_header_directory("cudart")
    if directory is None:
        raise TargetError(f"CUDA's headers, such as cuda_fp16.h, were not found: {_INSTALL}")
    return [f"-I{directory}"]


def _fetch(program: Any, what: str) -> bytes:
    buffer = bytearray(_checked(getattr(_nvrtc(), f"nvrtcGet{what}Size")(program)))
    getattr(_nvrtc(), f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)


def _checked(answer: tuple[Any, Any]) -> Any:
    status, value = answer
    if status:
        raise TargetError(f"NVRTC failed with {status.name}; reinstall it: {_INSTALL}")
    return value
