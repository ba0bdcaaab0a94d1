"""Typical calls, spelled as text: an operator's template, and the --arg option of the commands."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from warpfit.derived.door import Adapter
from warpfit.errors import ArgumentError
from warpfit.ir.types import BY_NAME
from warpfit.jit.compiled import Compiled
from warpfit.jit.dry_runs import builds_of
from warpfit.plan import Chip

FORMS = (
    "an array such as float16[:,:] or int32[100,4], a dtype, or a Python literal such as 64, None or 'max'"
)
_ARRAY = re.compile(r"(\w+)\[((?::|\w+)(?:,(?::|\w+))*)?\]")
_ANY_LENGTH = 16  # rows of any dtype stay aligned, as those of most real arrays are
# To reach every class of size, with rows that are aligned and rows that are not.
LENGTHS = (0, 1, 2, 3, 4, 8, *(2**power + odd for power in range(4, 25) for odd in (0, 1)))


@dataclass(frozen=True)
class ArraySpec:
    dtype: str
    shape: tuple[int | str | None, ...]

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(':' if x is None else str(x) for x in self.shape)}]"

    def allocate(self, lengths: Mapping[Any, int]) -> Any:
        """Zeros, since an operator may check its thresholds. A large one costs only address space."""
        if self.dtype == "bfloat16":
            try:
                import ml_dtypes  # noqa: F401  (it teaches NumPy the name)
            except ImportError:
                raise ArgumentError("NumPy has no bfloat16 by itself: pip install ml_dtypes") from None
        try:
            shape = [x if isinstance(x, int) else lengths.get(x, _ANY_LENGTH) for x in self.shape]
            return np.zeros(shape, self.dtype)
        except (MemoryError, ValueError):
            raise ArgumentError(f"{self} is too large to make here: give smaller extents") from None


def parse_spec(spec: str) -> Any:
    if array := _ARRAY.fullmatch(spec.replace(" ", "")):
        if array[1] not in BY_NAME:
            raise ArgumentError(f"{array[1]} is not a dtype; use one of {', '.join(BY_NAME)}")
        return ArraySpec(array[1], _shape(array[2] or ""))
    try:
        number = float(spec) if spec.lstrip("+-") in ("inf", "nan") else None
        return BY_NAME.get(spec) or number or ast.literal_eval(spec)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ArgumentError(f"give {FORMS}") from None


def _shape(text: str) -> tuple[int | str | None, ...]:
    return tuple(None if x == ":" else int(x) if x.isdecimal() else x for x in text.split(",") if x)


class Template(NamedTuple):
    """As in "x=T[...n] largest -> [...k] [...k]". T is the chosen dtype, and `...` may be an axis of rows."""

    arguments: dict[str, Any]  # a bare name has its default
    results: list[tuple[int | str | None, ...]]

    @staticmethod
    def of(function: Adapter, dtype: str = "float32", rows: bool = False) -> Template:
        text = function.template.replace("=T[", f"={dtype}[").replace("...", "rows," * rows)
        arguments, _, results = text.replace(",]", "]").partition("->")
        pairs = [item.partition("=")[::2] for item in arguments.split()]
        try:
            defaults = {name: function.signature.parameters[name].default for name, _ in pairs}
            specs = {name: parse_spec(spec) if spec else defaults[name] for name, spec in pairs}
        except (KeyError, ArgumentError) as error:
            problem = f"it has no parameter {error}" if isinstance(error, KeyError) else error
            raise ArgumentError(f"mend the template of {function.name}: {problem}") from None
        return Template(specs, [_shape(x.strip("[]")) for x in results.split()])


@dataclass(frozen=True)
class Example:
    """One of a function's `examples`: a dtype, the lengths that its template names, and other arguments."""

    function: Adapter
    choices: Mapping[str, Any] = field(default_factory=dict)

    @property
    def dtype(self) -> str:
        return str(self.choices.get("dtype", "float32"))

    def __str__(self) -> str:
        shown = [f"{k}={getattr(x, '__name__', x)}" for k, x in self.choices.items() if k != "dtype"]
        module = self.function.__module__.partition("warpfit.compat.")[2]
        return ", ".join([f"{module}.{self.function.name}"] * bool(module) + [self.dtype, *shown])

    def call(self) -> object:
        specs = Template.of(self.function, self.dtype).arguments
        for name, x in self.choices.items():
            if parameter := self.function.parameters.get(name):
                specs[name] = parse_spec(x) if parameter.kind == "array" and isinstance(x, str) else x
        given = {k: x.allocate(self.choices) if isinstance(x, ArraySpec) else x for k, x in specs.items()}
        try:
            return self.function(**given)
        except (ValueError, TypeError) as error:
            raise ArgumentError(f"{self.function.name} refuses its own example ({self}): {error}") from error

    def at_every_length(self) -> list[Example]:
        """Of the axis that the template names `n`, if it has one."""
        specs = Template.of(self.function).arguments.values()
        has_length = any(isinstance(x, ArraySpec) and "n" in x.shape for x in specs)
        return [Example(self.function, {**self.choices, "n": n}) for n in LENGTHS if has_length]

    def compile(self, chip: Chip | str | None) -> Compiled:
        return Compiled(builds_of(self.call, chip))


def examples_of(function: Adapter) -> list[Example]:
    return [Example(function, choices) for choices in function.examples or [{}]]
