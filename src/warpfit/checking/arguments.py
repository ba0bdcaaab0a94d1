"""What a warpfit kernel is compiled for: the --arg option, then defaults, then guesses from annotations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from inspect import BoundArguments
from typing import Any

from warpfit.checking.modules import Function, definition_of
from warpfit.derived.examples import FORMS, ArraySpec, Template, parse_spec
from warpfit.derived.operators import Operator
from warpfit.errors import ArgumentError, CompileError, did_you_mean
from warpfit.export.interface import Shapes
from warpfit.fusion.functions import Fused
from warpfit.ir.types import DType
from warpfit.jit.compiled import Compiled
from warpfit.jit.functions import Kernel
from warpfit.plan import Chip, Dim3

_OPTION = re.compile(r"\s*(?:(\w+)\.)?(\w+)\s*=(.+)", re.DOTALL)


@dataclass(frozen=True)
class _Rule:
    function: str | None
    parameter: str
    value: Any


@dataclass(frozen=True)
class Call:
    """Arguments for one function."""

    name: str
    specs: dict[str, Any]
    guessed: list[str]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={spec!r}' for name, spec in self.specs.items())})"

    def values(self) -> dict[str, Any]:
        return {name: x.allocate({}) if isinstance(x, ArraySpec) else x for name, x in self.specs.items()}

    def shapes(self) -> Shapes:
        return {name: x.shape for name, x in self.specs.items() if isinstance(x, ArraySpec)}

    def compile(self, function: Function, target: str | Chip, block: Dim3 | None = None) -> Compiled:
        # By position where possible, for a parameter may be called `target` or `block`.
        bound = BoundArguments(definition_of(function).signature, self.values())
        keywords = bound.kwargs
        for name in ("target", "block", "grid") if isinstance(function, Kernel) else ("target",):
            if name in keywords and keywords.pop(name) is not bound.signature.parameters[name].default:
                raise ArgumentError(
                    f"{self.name} cannot be compiled with a value for its keyword-only parameter {name}, "
                    f"for compile() has its own {name}=: rename it, or move it before the *"
                )
        compile = partial(function.compile, *bound.args, target=target, **keywords)
        try:
            if not isinstance(function, Kernel):
                return compile()
            try:
                return compile(block=block)
            except ArgumentError:
                # With no wf.grid loop, the caller chooses a grid. Three axes keep the code for each of them.
                return compile(block=block, grid=(1, 1, 1))
        except (CompileError, ValueError, TypeError) as error:  # an operator may raise its own
            raise ArgumentError(f"{self} does not compile for {target}: {error}\n{self.advice()}") from error

    def advice(self) -> str:
        """For when it does not compile."""
        if not self.guessed:
            return "Mend it, or give other arguments with --arg."
        options = " ".join(f"--arg '{self.name}.{name}={self.specs[name]!r}'" for name in self.guessed)
        return f"These were guessed; correct those that are wrong: {options}\nEach takes {FORMS}."


class Arguments:
    def __init__(self, options: Sequence[str]) -> None:
        self._rules = [_parse(text) for text in options]

    def names(self, function_name: str) -> bool:
        return any(rule.function == function_name for rule in self._rules)

    def reach(self, name: str, function: Function) -> bool:
        """Whether any is for this function, by its name or by a parameter's alone."""
        own = definition_of(function).expected
        return self.names(name) or any(x.function is None and x.parameter in own for x in self._rules)

    def shapes(self, names: Sequence[str]) -> Shapes:
        """Of results, which are no parameters in Python."""
        return {
            x.parameter: x.value.shape
            for x in self._rules
            if x.parameter in names and isinstance(x.value, ArraySpec)
        }

    def call(self, name: str, function: Function, known: Mapping[str, Any] | None = None) -> Call:
        """`known` are an operator's, which its template gives unless they are passed."""
        own = definition_of(function)
        given = dict(known or (Template.of(function).arguments if isinstance(function, Operator) else {}))
        given |= {rule.parameter: rule.value for rule in self._rules if rule.function is None}
        given |= {rule.parameter: rule.value for rule in self._rules if rule.function == name}
        specs, guessed = {}, []
        for parameter, expected in own.expected.items():
            declared = own.signature.parameters[parameter]
            if parameter in given:
                specs[parameter] = given[parameter]
            elif declared.default is not declared.empty:
                specs[parameter] = declared.default
            elif expected == "const":
                raise ArgumentError(
                    f"{name} needs a value for {parameter}, a compile-time parameter with no default: "
                    f"give one, as in --arg {name}.{parameter}=64"
                )
            elif isinstance(function, Operator) and function.parameters[parameter].choices:
                specs[parameter] = function.parameters[parameter].choices[0]
            else:
                specs[parameter] = (
                    _one(expected) if isinstance(expected, DType) else ArraySpec("float32", (None,))
                )
                guessed.append(parameter)
        return Call(name, specs, guessed)

    def require_matches(self, files: Sequence[Mapping[str, Function]]) -> None:
        """A misspelt name must not leave a guess in its place."""
        known = [
            (name, x)
            for file in files
            for name, function in file.items()
            for x in (
                *definition_of(function).signature.parameters,
                *getattr(function, "results", ["out"] * isinstance(function, Fused)),
            )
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
        raise ArgumentError(f"--arg {text!r}: write NAME=SPEC or KERNEL.NAME=SPEC, where SPEC is {FORMS}")
    try:
        return _Rule(option[1], option[2], parse_spec(option[3].strip()))
    except ArgumentError as error:
        raise ArgumentError(f"--arg {text!r}: {error}") from None
