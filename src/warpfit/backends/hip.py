"""AMD GPUs: compiled and fitted, by hipRTC or else by the Clang in the ziglang package, but not launched."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from warpfit.backends.cache import cached
from warpfit.backends.interface import Binary, Entry, LoadedKernel, compiler_failure, reported_resources
from warpfit.emit.hip import HipPrinter
from warpfit.errors import TargetError
from warpfit.files import temporary_folder
from warpfit.plan import Chip
from warpfit.plan.remarks import read_amd_remarks

_OPTIONS = ("-O3", "-std=c++17", "-Rpass-analysis=kernel-resource-usage")
_NAMES = Path(__file__).with_name("native") / "hip_names.h"


class HipBackend:
    checked = False
    uses_host_memory = False

    def __init__(self, hardware: Chip) -> None:
        self.hardware: Chip = hardware

    @property
    def fitted_by(self) -> str:
        return compiler()

    def printer(self, chip: Chip) -> HipPrinter:
        return HipPrinter(chip)

    def compile(self, source: str, kernels: Sequence[Entry]) -> Binary:
        """The image is the source, since nothing loads it."""
        reports = read_amd_remarks(remarks(source, self.hardware), self.hardware.name)
        return Binary(source.encode(), reported_resources(kernels, reports))

    def load(self, binary: Binary, kernels: Sequence[Entry]) -> list[LoadedKernel]:
        raise cannot_launch(self.hardware)

    def device(self) -> int:
        raise cannot_launch(self.hardware)


def cannot_launch(chip: Chip) -> TargetError:
    return TargetError(
        f"warpfit compiles HIP for {chip}, but does not launch it. Run on an AMD GPU with "
        f"wf.target('opencl'), see the source with .compile(..., target={chip.name!r}), "
        f"or simulate with wf.target('sim', chip={chip.name!r})"
    )


def remarks(source: str, chip: Chip) -> str:
    """What the compiler says of each kernel's resources."""
    names, run = _NAMES.read_text(encoding="utf-8"), _with_hiprtc if _hiprtc() else _with_clang
    return cached(("hip", compiler(), chip.name, *_OPTIONS, names, source), lambda: run(source, chip)).decode(
        errors="replace"
    )


@cache
def compiler() -> str:
    if library := _hiprtc():
        return f"hipRTC ({Path(library._name).resolve().name})"  # its version call ignores ROCm's releases
    try:
        return f"the Clang of ziglang {metadata.version('ziglang')}"
    except metadata.PackageNotFoundError:
        raise TargetError(
            "compiling for AMD needs hipRTC or Clang: pip install 'warpfit[hip]', "
            "or set ROCM_PATH to ROCm's folder"
        ) from None


@cache
def _hiprtc() -> ctypes.CDLL | None:
    for name in (f"{os.environ.get('ROCM_PATH', '/opt/rocm')}/lib/libhiprtc.so", "libhiprtc.so"):
        with suppress(OSError):
            return ctypes.CDLL(name)
    return None


def _with_hiprtc(source: str, chip: Chip) -> bytes:
    library, program, size = _hiprtc(), ctypes.c_void_p(), ctypes.c_size_t()
    assert library
    options = [x.encode() for x in (f"--offload-arch={chip.name}", *_OPTIONS)]
    library.hiprtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.hip", 0, None, None)
    failed = library.hiprtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    library.hiprtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    library.hiprtcGetProgramLog(program, log)
    library.hiprtcDestroyProgram(ctypes.byref(program))
    return _unless(failed, log.value, chip)


def _with_clang(source: str, chip: Chip) -> bytes:
    with temporary_folder() as folder:
        Path(folder, "kernel.hip").write_text(source, encoding="utf-8")
        command = [sys.executable, "-m", "ziglang", "clang", "-x", "hip", f"--offload-arch={chip.name}"]
        command += [*_OPTIONS, "--cuda-device-only", "-nogpuinc", "-nogpulib", "-fdeclspec", "-w"]
        command += [f"-DWF_WAVE={chip.warp_size}", "-include", str(_NAMES), "-S", "kernel.hip"]
        done = subprocess.run(command, cwd=folder, capture_output=True)
    return _unless(done.returncode, done.stderr, chip)


def _unless(failed: int, log: bytes, chip: Chip) -> bytes:
    if failed:
        raise compiler_failure(f"{compiler()} could not compile for {chip}", log.decode(errors="replace"))
    return log
