"""Importing a Python file for the kernels and programs in it."""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from warpfit.derived.operators import Operator
from warpfit.errors import ArgumentError, did_you_mean
from warpfit.fusion.functions import Fused
from warpfit.jit.functions import Kernel, Program
from warpfit.language.captures import is_ours
from warpfit.language.definitions import Definition

Function = Kernel[...] | Program[..., Any] | Operator[...] | Fused[...]

FILE_AND_NAME = re.compile(r"(.+\.py)(?::(\w+))?", re.DOTALL | re.IGNORECASE)
_MODULE_NAME = "__warpfit_check__"  # not the file's own, which may be that of a module in use


def definition_of(function: Function) -> Definition:
    return function.definition if isinstance(function, Fused) else function


def read_functions(file: Path, only: str | None) -> dict[str, Function]:
    """The module-level kernels, programs and operators by name, or `only` that one, which may be fused."""
    found: dict[str, Function] = {
        name: x
        for name, x in vars(import_file(file)).items()
        if isinstance(x, (Kernel, Program))
        or (isinstance(x, Operator) and not is_ours(x.__module__))
        or (isinstance(x, Fused) and name == only)
    }
    if not found:
        raise ArgumentError(
            f"{file}: found no kernels: give each @wf.kernel or @wf.program a name at module level"
        )
    if only is None:
        first_names = {function: name for name, function in reversed(found.items())}
        return {name: function for name, function in found.items() if first_names[function] == name}
    if only not in found:
        hint = did_you_mean(only, found) or f"It has {', '.join(found)}."
        raise ArgumentError(f"{file} has no kernel or program named {only!r}. {hint}")
    return {only: found[only]}


def import_file(file: Path) -> ModuleType:
    path, source = file.resolve(), file.read_bytes()
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    module = ModuleType(_MODULE_NAME)
    module.__file__, module.__package__ = str(path), ".".join(folder.name for folder in packages[::-1])
    folders = [*(outermost.parent for outermost in packages[-1:]), path.parent]
    try:
        # What the file prints must not end up in the JSON.
        with _importing(module, folders), redirect_stdout(sys.stderr):
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        raise ArgumentError(
            f"{file}{f':{lines[-1]}' if lines else ''}: importing it raised {type(error).__name__}: {error}\n"
            'Mend that, or move code that should not run on import under `if __name__ == "__main__":`'
        ) from error
    return module


@contextmanager
def _importing(module: ModuleType, folders: list[Path]) -> Iterator[None]:
    """Leaves no trace, so that the next file gets its own neighbours even if they have the same names."""
    search_path, loaded = sys.path[:], set(sys.modules)
    sys.path[:0] = map(str, folders)
    sys.modules[_MODULE_NAME] = module  # dataclasses look for it
    try:
        yield
    finally:
        sys.path[:] = search_path
        for name in set(sys.modules) - loaded:
            top = name.partition(".")[0]
            is_neighbour = any((x / top).is_dir() or (x / f"{top}.py").is_file() for x in folders)
            if name == _MODULE_NAME or (is_neighbour and top not in loaded):
                del sys.modules[name]
