"""Remembering the source that warpfit's own programs translate to, which takes longer than loading it.

Other code is translated in every process, since nothing on disk could tell what Python state it captures.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import warpfit
from warpfit.backends import ffi
from warpfit.backends.cache import cached
from warpfit.backends.interface import Backend, Binary, Entry
from warpfit.ir import types as t
from warpfit.jit.build import Build, compile_host
from warpfit.language.captures import Captures, is_ours
from warpfit.language.context import Intrinsic
from warpfit.language.values import fields
from warpfit.plan import Chip


class Runnable(NamedTuple):
    """What loading needs of a build."""

    binary: Binary
    kernels: Sequence[Entry]
    host: ffi.HostFunction
    captures: Captures

    @staticmethod
    def of(built: Build) -> Runnable:
        return Runnable(built.binary, built.entries, built.host, built.captures)


def remembered(
    subject: tuple[Any, ...], backend: Backend, chip: Chip, build: Callable[[], Build]
) -> Runnable:
    """`subject` holds the function, and all else that the build depends on besides the target."""
    words, version = _spelled(subject), _digest_of_warpfit()
    if words is None or version is None or backend.checked or os.environ.get("WARPFIT_DEBUG"):
        return Runnable.of(build())
    fresh: list[Build] = []

    def translate() -> bytes:
        fresh.append(built := build())
        host = sorted(built.host.written), [astuple(x) for x in built.host.results], built.host.returns_tuple
        return json.dumps(
            [built.source, built.host_source, built.entries, *host, sorted(built.host.used)]
        ).encode()

    record = cached(
        ("translation", version, words, backend.fitted_by, repr(backend.hardware), repr(chip)), translate
    )
    if fresh:
        return Runnable.of(fresh[0])
    source, host_source, launches, written, results, returns_tuple, used = json.loads(record)
    kernels = [Entry(*fields) for fields in launches]
    image, dtypes = compile_host(host_source), tuple(t.dtype(*x) for x in results)
    host = ffi.HostFunction(image, frozenset(written), dtypes, returns_tuple, frozenset(used))
    return Runnable(backend.compile(source, kernels), kernels, host, Captures())


def _spelled(value: Any) -> str | None:
    """Words that mean the same in every process of this warpfit. None if some part is not its own."""
    if value is None or type(value) in (bool, int, float, str, bytes, t.DType):
        return f"{type(value).__name__} {value!r}"
    if isinstance(value, Intrinsic):
        return value.name
    if isinstance(value, BuiltinFunctionType) and value.__module__ == "_operator":
        return repr(value)
    if type(value) is tuple or (isinstance(value, tuple) and is_ours(type(value).__module__)):
        head, parts = type(value).__name__, fields(value)
    elif isinstance(value, FunctionType) and is_ours(value.__globals__.get("__name__")):
        head = f"{value.__module__}.{value.__qualname__}:{value.__code__.co_firstlineno}"
        parts = tuple(cell.cell_contents for cell in value.__closure__ or ())
    else:
        return None
    words = [_spelled(part) for part in parts]
    return None if None in words else f"{head}{words}"


@cache
def _digest_of_warpfit() -> str | None:
    """None if it has changed on disk since it was imported, as in an upgrade."""
    package, digest = Path(warpfit.__file__).parent, hashlib.sha256(os.fsencode(warpfit.__file__))
    try:
        for path in sorted(package.rglob("*.py")):
            digest.update(path.read_bytes())
            if path.stat().st_ctime > vars(warpfit)["_IMPORTED_AT"]:
                return None
    except OSError:
        return None
    return digest.hexdigest()
