"""The kinds of file that hold kernels. To read one more, add it to KINDS."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import click

from warpfit.backends import tools
from warpfit.checking.cubin import read_cubin
from warpfit.checking.request import Request, Target
from warpfit.checking.sources import ptx_contents, read_cuda, read_ptx
from warpfit.errors import ArgumentError, TargetError
from warpfit.files import temporary_folder
from warpfit.plan import KernelReport, read_ptxas_log
from warpfit.plan.chips import SM_PATTERN, loads_on
from warpfit.plan.ptxas import read_ptxas_errors
from warpfit.plan.remarks import read_amd_remarks

MAX_LOG_BYTES = 256 * 2**20

# ELF, a static library, a fat binary. Libraries are named "libfoo.so.1" and programs anything at all.
_BINARY_MAGIC = (b"\x7fELF", b"!<arch>\n", b"\x50\xed\x55\xba")
_ARCHITECTURE_IN_NAME = re.compile(rf"{SM_PATTERN}(?=\.)")  # only cuobjdump's file name has the letter
_CLANG_ERROR = re.compile(r"^.*\berror: .*", re.MULTILINE)


class FailedBuild(Exception):
    """A log has errors. Carries those lines, and the kernels that it reports as well."""


@dataclass(frozen=True)
class Kind:
    suffixes: tuple[str, ...]
    read: Callable[[Path, Request], list[KernelReport]]
    """Each kernel for each architecture it is compiled for, be that a requested one or not."""
    if_empty: str
    """What to tell the user when there are no kernels."""


def _read_log(file: Path, request: Request) -> list[KernelReport]:
    with click.open_file(file, "rb") as stream:
        data = stream.read(MAX_LOG_BYTES + 1)
    if len(data) > MAX_LOG_BYTES:
        raise ArgumentError(
            f"a log may have {MAX_LOG_BYTES >> 20} MiB: cut it with grep -E 'ptxas|stack frame'"
        )
    log = data.decode("utf-8", errors="replace")
    amd = [target.architecture for target in request.targets if target.chip.vendor == "amd"]
    if amd and len(request.targets) > 1:
        raise ArgumentError("AMD's logs do not name their chip: check each for its own --chip alone")
    errors = list(dict.fromkeys(_CLANG_ERROR.findall(log))) if amd else read_ptxas_errors(log)
    kernels = []
    with suppress(*[ArgumentError] * bool(errors)):  # an error may well cut a report short
        kernels = read_amd_remarks(log, amd[0]) if amd else read_ptxas_log(log)
    if errors:
        raise FailedBuild(errors, kernels)
    return kernels


def _read_binary(file: Path, request: Request) -> list[KernelReport]:
    """The cubins and the PTX inside a library, an object or a program."""
    if not (cuobjdump := tools.find("cuobjdump")):
        raise TargetError(f"found no cuobjdump: {tools.HOW_TO_INSTALL}")
    with temporary_folder() as name:
        folder = Path(name)

        def extract(option: str, pattern: str) -> list[Path]:
            done = tools.run(cuobjdump[0], option, "all", file.absolute(), cwd=folder)
            if done.returncode:
                raise ArgumentError(
                    f"cuobjdump found no GPU code ({done.stdout.strip()}): {_BINARY.if_empty}"
                )
            return sorted(folder.glob(pattern))

        kernels = [
            replace(
                kernel, shipped_as=_ARCHITECTURE_IN_NAME.findall(f"{kernel.architecture}.{cubin.name}")[-1]
            )
            for cubin in extract("-xelf", "*.cubin")
            for kernel in read_cubin(cubin.read_bytes())
        ]
        return kernels + [x for ptx in extract("-xptx", "*.ptx") for x in _left_to_ptx(ptx, kernels, request)]


def _left_to_ptx(file: Path, cubins: list[KernelReport], request: Request) -> list[KernelReport]:
    """Its kernels, if the driver would compile any of them or they are in no cubin."""
    declared, names = ptx_contents(file)
    code = declared.replace("sm", "compute")

    def is_needed(target: Target) -> bool:
        served = {x.name for x in cubins if loads_on(str(x.shipped_as), target.architecture)}
        return loads_on(code, target.architecture) and not names <= served

    needing = list(filter(is_needed, request.targets))
    if not needing and names <= {kernel.name for kernel in cubins}:
        return []
    return [replace(x, shipped_as=code) for x in read_ptx(file, replace(request, targets=needing))]


_ONLY_DEVICE_FUNCTIONS = "check the file with the __global__ functions, and instantiate any templates"
_LOG = Kind(
    (),
    _read_log,
    "a build log must be UTF-8, from a full rebuild with `-Xptxas -v`, stderr included; "
    "for AMD, build with -Rpass-analysis=kernel-resource-usage and name the --chip",
)
_BINARY = Kind(
    (".so", ".o", ".a", ".fatbin", ".dll", ".pyd", ".obj", ".lib", ".exe"),
    _read_binary,
    "check a file that nvcc built from .cu sources",
)
_CUDA = Kind((".cu", ".cuh"), read_cuda, _ONLY_DEVICE_FUNCTIONS)
KINDS = [
    _CUDA,
    Kind((".ptx",), read_ptx, _ONLY_DEVICE_FUNCTIONS),
    Kind((".cubin",), lambda file, _: read_cubin(file.read_bytes()), _ONLY_DEVICE_FUNCTIONS),
    _BINARY,
]


def read(file: Path, request: Request) -> list[KernelReport]:
    """The kernels in `file`. Having none is an error, or a check could pass by checking nothing."""
    require_file(file)
    kind = _kind_of(file)
    for target in request.targets:
        if target.chip.vendor != "nvidia" and (kind, target.chip.vendor) != (_LOG, "amd"):
            raise ArgumentError(
                f"{file} cannot be checked for {target.chip}: check warpfit's kernels, "
                "or for AMD a log of hipcc -Rpass-analysis=kernel-resource-usage"
            )
    try:
        kernels = kind.read(file, request)
    except (ArgumentError, TargetError) as error:
        raise type(error)(f"{file}: {error}") from error
    if not kernels:
        raise ArgumentError(f"{file}: found no kernels: {kind.if_empty}")
    return kernels


def needs_a_chip(file: Path) -> bool:
    """Every other kind of file says what it was compiled for."""
    require_file(file)
    return _kind_of(file) is _CUDA


def require_file(file: Path) -> None:
    if file.is_dir():
        raise ArgumentError(f"{file} is a directory: name the files in it")
    if str(file) != "-" and not file.exists():
        raise ArgumentError(f"{file}: no such file")


def _kind_of(file: Path) -> Kind:
    for kind in KINDS:
        if file.suffix.lower() in kind.suffixes:
            return kind
    if not file.is_file():  # a pipe can be read only once
        return _LOG
    with file.open("rb") as stream:
        return _BINARY if stream.read(8).startswith(_BINARY_MAGIC) else _LOG
