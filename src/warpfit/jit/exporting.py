"""What `.export` does: compiles once more, for dense arrays of any shape, and writes the two files."""

from __future__ import annotations

import inspect
from contextlib import ExitStack
from pathlib import Path

from warpfit import files
from warpfit.emit.names import comment, identifier
from warpfit.errors import ArgumentError
from warpfit.export.entries import header
from warpfit.export.interface import Interface, Shapes
from warpfit.export.sources import is_taken, source
from warpfit.ir.types import DType
from warpfit.jit.build import Build
from warpfit.language.definitions import Definition

_SUFFIXES = {"nvidia": ".cu", "amd": ".hip"}


def export(
    function: Definition, example: Build, folder: Path, name: str | None, shapes: Shapes
) -> list[Path]:
    hardware = example.backend.hardware
    if example.backend.checked or (hardware and hardware.vendor not in _SUFFIXES):
        raise ArgumentError("export writes CUDA, HIP or C; compile for a chip such as 'sm_53', or for 'cpu'")
    name = identifier(f"warpfit_{function.name}") if name is None else name
    if name != identifier(name) or is_taken(name):
        raise ArgumentError(
            f"{name!r} cannot name a function there; use one such as {identifier(f'my_{name}')!r}"
        )
    types = {parameter: x for parameter, x in function.expected.items() if isinstance(x, DType)}
    interface = Interface(example.key, example.names, types, shapes, aligns=hardware is not None)
    built = example.for_key(interface.key)
    interface.learn(built.host.written, built.host.results)

    banner = comment(
        f"{function.name}, for {hardware or 'a CPU'}. Exported by warpfit; to change it, export it again."
    )
    texts = {
        f"{name}.h": header(name, interface, banner, inspect.getdoc(function.function) or "", bool(hardware)),
        name + (_SUFFIXES[hardware.vendor] if hardware else ".c"): banner
        + "\n"
        + source(name, built.module, built.chip, interface, as_c=not hardware),
    }
    files.make_folder(folder)
    with ExitStack() as drafts:  # neither is replaced until both are written
        for file, text in texts.items():
            drafts.enter_context(files.replacing(folder / file)).write(text.encode())
    return [folder / file for file in texts]
