"""A dataclass, as compiled code has it: a named tuple with the same fields and methods."""

from __future__ import annotations

import dataclasses
from collections import namedtuple
from functools import cache
from types import FunctionType
from typing import Any

from warpfit.errors import CompileError


@cache
def as_named_tuple(kind: Any) -> Any:
    fields = dataclasses.fields(kind)
    if hasattr(kind, "__post_init__"):
        raise CompileError(
            f"{kind.__name__} has a __post_init__, which compiled code cannot run; use a helper"
        )
    defaults = [x.default for x in fields if x.default is not dataclasses.MISSING]
    names = [x.name for x in fields]
    own = {
        name: member
        for base in kind.__mro__[-2::-1]
        for name, member in vars(base).items()
        if name not in names and (not name.startswith("__") or _is_written_by_hand(member))
    }
    return type(kind.__name__, (namedtuple(kind.__name__, names, defaults=defaults),), own)


def field_count(kind: Any) -> int | None:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return len(dataclasses.fields(kind))
    return len(kind._fields) if isinstance(kind, type) and hasattr(kind, "_fields") else None


def _is_written_by_hand(member: Any) -> bool:
    is_function = isinstance(member, FunctionType) and member.__name__ not in ("__init__", "__repr__")
    return is_function and not member.__code__.co_filename.endswith(("<string>", "dataclasses.py"))
