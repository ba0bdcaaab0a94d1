"""What a warpfit kernel is compiled for: the --arg option, then defaults, then guesses from annotations."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import BoundArguments
from typing import Any

import numpy as np

from warpfit.cli.modules import Function
from warpfit.errors import ArgumentError, ArgumentTypeError, CompileError, did_you_mean
from warpfit.export.interface import Shapes
from warpfit.ir.types import BY_NAME, DType
from warpfit.jit.compiled import Compiled
from warpfit.jit.functions import Program
from warpfit.plan import Chip, Dim3

_OPTION = re.compile(r"\s*(?:(\w+)\.)?(\w+)\s*=(.+)", re.DOTALL)
_ARRAY = re.compile(r"(\w+)\[((?::|\w+)(?:,(?::|\w+))*)?\]")
_ANY_LENGTH = 16  # rows of any dtype stay aligned, as those of most real arrays are
_FORMS = (
    "an array such as float16[:,:] or int32[100,4], a dtype, or a Python literal such as 64, None or 'max'"
)


@dataclass(frozen=True)
class _Array:
    dtype: str
    extents: tuple[str, ...]

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(self.extents)}]"

    @property
    def shape(self) -> tuple[int | str | None, ...]:
        return tuple(None if x == ":" else int(x) if x.isdecimal() else x for x in self.extents)

    def allocate(self) -> Any:
        """Nothing reads it, so even a large one costs only address space."""
        if self.dtype == "bfloat16":
            try:
                import ml_dtypes  # noqa: F401  (it teaches NumPy the name)
            except ImportError:
                raise ArgumentError("NumPy has no bfloat16 by itself: pip install ml_dtypes") from None
        try:
            return np.empty([x if isinstance(x, int) else _ANY_LENGTH for x in self.shape], self.dtype)
        except (MemoryError, ValueError):
            raise ArgumentError(f"{self} is too large to make here: give smaller extents") from None


@dataclass(frozen=True)
class _Rule:
    function: str | None
    parameter: str
    value: Any


@dataclass(frozen=True)
class Call:
    """Arguments for one kernel or program."""

    name: str
    specs: dict[str, Any]
    guessed: list[str]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={spec!r}' for name, spec in self.specs.items())})"

    def values(self) -> dict[str, Any]:
        return {name: x.allocate() if isinstance(x, _Array) else x for name, x in self.specs.items()}

    def shapes(self) -> Shapes:
        return {name: x.shape for name, x in self.specs.items() if isinstance(x, _Array)}

    def compile(self, function: Function, target: str | Chip, block: Dim3 | None = None) -> Compiled:
        # By position where possible, for a parameter may be called `target` or `block`.
        bound = BoundArguments(function.signature, self.values())
        compile = partial(function.compile, *bound.args, target=target, **bound.kwargs)
        try:
            if isinstance(function, Program):
                return compile()
            try:
                return compile(block=block)
            except ArgumentError:
                # With no wf.grid loop, the caller chooses a grid. Three axes keep the code for each of them.
                return compile(block=block, grid=(1, 1, 1))
        except (CompileError, ArgumentError, ArgumentTypeError) as error:
            raise ArgumentError(f"{self} does not compile for {target}: {error}\n{self.advice()}") from error

    def advice(self) -> str:
        """For when it does not compile."""
        if not self.guessed:
            return "Mend it, or give other arguments with --arg."
        options = " ".join(f"--arg '{self.name}.{name}={self.specs[name]!r}'" for name in self.guessed)
        return f"These were guessed; correct those that are wrong: {options}\nEach takes {_FORMS}."


class Arguments:
    def __init__(self, options: Sequence[str]) -> None:
        self._rules = [_parse(text) for text in options]

    def names(self, function_name: str) -> bool:
        return any(rule.function == function_name for rule in self._rules)

    def call(self, name: str, function: Function) -> Call:
        given = {rule.parameter: rule.value for rule in self._rules if rule.function is None}
        given |= {rule.parameter: rule.value for rule in self._rules if rule.function == name}
        specs, guessed = {}, []
        for parameter, expected in function.expected.items():
            declared = function.signature.parameters[parameter]
            if parameter in given:
                specs[parameter] = given[parameter]
            elif declared.default is not declared.empty:
                specs[parameter] = declared.default
            elif expected == "const":
                raise ArgumentError(
                    f"{name} needs a value for {parameter}, a compile-time parameter with no default: "
                    f"give one, as in --arg {name}.{parameter}=64"
                )
            else:
                specs[parameter] = (
                    _one(expected) if isinstance(expected, DType) else _Array("float32", (":",))
                )
                guessed.append(parameter)
        return Call(name, specs, guessed)

    def require_matches(self, files: Sequence[Mapping[str, Function]]) -> None:
        """A misspelt name must not leave a guess in its place."""
        known = [
            (name, x)
            for file in files
            for name, function in file.items()
            for x in function.signature.parameters
        ]
        for rule in self._rules:
            spellings = {f"{name}.{x}" if rule.function else x for name, x in known}
            spelled = f"{rule.function}.{rule.parameter}" if rule.function else rule.parameter
            if spelled not in spellings:
                hint = did_you_mean(spelled, spellings) or f"There are {', '.join(sorted(spellings))}."
                hint = hint if spellings else "--arg is for the kernels and programs of .py files."
                raise ArgumentError(f"--arg: no parameter is named {spelled!r}. {hint}")


def _one(dtype: DType) -> bool | int | float:
    return True if dtype.kind == "bool" else 1.0 if dtype.is_float else 1


def _parse(text: str) -> _Rule:
    if not (option := _OPTION.fullmatch(text)):
        raise ArgumentError(f"--arg {text!r}: write NAME=SPEC or KERNEL.NAME=SPEC, where SPEC is {_FORMS}")
    function, parameter, spec = option[1], option[2], option[3].strip()
    if array := _ARRAY.fullmatch(spec.replace(" ", "")):
        if array[1] not in BY_NAME:
            raise ArgumentError(f"--arg {text!r}: {array[1]} is not a dtype; use one of {', '.join(BY_NAME)}")
        return _Rule(function, parameter, _Array(array[1], tuple(array[2].split(",")) if array[2] else ()))
    try:
        number = float(spec) if spec.lstrip("+-") in ("inf", "nan") else None
        return _Rule(function, parameter, BY_NAME.get(spec) or number or ast.literal_eval(spec))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ArgumentError(f"--arg {text!r}: give {_FORMS}") from None
