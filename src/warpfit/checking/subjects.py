"""What can be checked: CUDA code, a Python file or function, or warpfit's own operators."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from warpfit.checking import readers, verdicts
from warpfit.checking.arguments import Arguments
from warpfit.checking.builds import judge_build, unbuilt
from warpfit.checking.catalogue import own_examples
from warpfit.checking.launches import Launches
from warpfit.checking.modules import FILE_AND_NAME, Function, read_functions
from warpfit.checking.request import Request, default_target, targets, targets_compiled_for
from warpfit.checking.verdicts import Verdict
from warpfit.derived.examples import Example, examples_of
from warpfit.derived.operators import Operator
from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.fusion.functions import Fused
from warpfit.jit.functions import Kernel, Program
from warpfit.plan import Chip

ALL_OPERATORS = "operators"


@dataclass(frozen=True)
class Options:
    request: Request
    launches: Launches
    arguments: Arguments
    strict: bool
    note: Callable[[str], object] = logging.getLogger("warpfit").warning
    progress: Callable[[Sequence[Any], int], Iterable[Any]] = lambda work, _: work


def check(
    *subjects: str | os.PathLike[str] | Function,
    chips: str | Chip | Sequence[str | Chip] = (),
    blocks: str | int | Sequence[str | int] = (),
    shared: str | int | Sequence[str | int] = (),
    args: Sequence[str] = (),
    options: Sequence[str] = (),
    strict: bool = False,
) -> list[Verdict]:
    """What `warpfit check` finds, for a test suite. A subject may also be a kernel, program or operator.

    The other parameters are the command's options of those names, and `options` go to the CUDA compiler.
    """
    if not subjects:
        raise ArgumentError("there is nothing to check; pass a file, a kernel or an operator")
    request = Request(targets(_listed(chips)), options=_texts(options))
    rules = Options(request, Launches(_texts(blocks), _texts(shared)), Arguments(_texts(args)), strict)
    return judge_all([Path(x) if isinstance(x, (str, os.PathLike)) else x for x in subjects], rules)


def _listed(given: object) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _texts(given: object) -> list[str]:
    return [str(x) for x in _listed(given)]


def judge_all(files: Sequence[Path | Function], options: Options) -> list[Verdict]:
    subjects = [_subject(file, options) for file in dict.fromkeys(files)]
    python = [subject for subject in subjects if isinstance(subject, _PythonFile)]
    options.arguments.require_matches([subject.functions for subject in python])
    options.launches.require_matches([name for subject in subjects for name in subject.names])
    has_foreign = any(isinstance(subject, _CudaFile) for subject in subjects)
    has_open = any(subject.takes_block(name) for subject in python for name in subject.names)
    options.launches.require_takers(of_blocks=has_foreign or has_open, of_shared=has_foreign)
    return [verdict for subject in subjects for verdict in subject.judge()]


def _subject(file: Path | Function, options: Options) -> "_CudaFile | _PythonFile | _Operators":
    if not isinstance(file, Path):
        if not isinstance(file, (Kernel, Program, Operator, Fused)):
            raise ArgumentTypeError(f"a {type(file).__name__} cannot be checked; pass a path or a kernel")
        return _PythonFile(file.name, {file.name: file}, options)
    if python := FILE_AND_NAME.fullmatch(str(file)):
        readers.require_file(path := Path(python[1]))
        _chips(path, options.request)
        return _PythonFile(path, read_functions(path, python[2]), options)
    if not file.is_file() and str(file).isidentifier():
        examples = own_examples()
        if str(file) in (ALL_OPERATORS, *examples):
            return _Operators(str(file), examples, options)
        if not file.exists():
            listed = ", ".join(examples)
            raise ArgumentError(f"{file}: no such file or operator: name a file, {listed} or {ALL_OPERATORS}")
    return _CudaFile(file, options)


def _chips(file: str | Path, request: Request) -> list[Chip]:
    return [target.chip for target in request.targets or [default_target(file)]]


class _CudaFile:
    def __init__(self, file: Path, options: Options) -> None:
        self._file, self._options, self._request = file, options, options.request
        if not self._request.targets and readers.needs_a_chip(file):
            self._request = replace(self._request, targets=[default_target(file)])
        try:
            self._errors, self._kernels = [], readers.read(file, self._request)
        except readers.FailedBuild as failed:
            self._errors, self._kernels = failed.args
        self.names = [kernel.name for kernel in self._kernels]
        self.names += [name for line in self._errors for name in re.findall(r"function '([^']+)'", line)]

    def judge(self) -> Iterator[Verdict]:
        wanted = self._request.targets or targets_compiled_for(self._file, self._kernels, self._options.note)
        for target in wanted:
            yield from verdicts.judge(
                self._file, self._kernels, target, self._options.launches, self._options.strict
            )
            yield from self._failures(target.chip)
        if not wanted:
            yield from self._failures(None)

    def _failures(self, chip: Chip | None) -> Iterator[Verdict]:
        for line in self._errors:
            problem = f"has an error: {line}"
            yield unbuilt(str(self._file), None, chip, "the build", problem, "mend that, and build again")


class _Operators:
    def __init__(self, name: str, examples: dict[str, list[Example]], options: Options) -> None:
        self._name, self._options, self._chips = name, options, _chips(name, options.request)
        self._examples = [(k, x) for k in examples if name in (k, ALL_OPERATORS) for x in examples[k]]
        self.names: list[str] = []  # an operator chooses its own launches

    def judge(self) -> Iterator[Verdict]:
        work = [(*example, chip) for chip in self._chips for example in self._examples]
        for name, example, chip in self._options.progress(work, len(work)):
            yield from _judge_example(self._name, name, example, chip, self._options)


def _judge_example(file: str, name: str, example: Example, chip: Chip, options: Options) -> list[Verdict]:
    return judge_build(file, f"{name}({example})", partial(example.compile, chip), chip, options.strict)


class _PythonFile:
    def __init__(self, file: str | Path, functions: dict[str, Function], options: Options) -> None:
        self._file, self._options, self._chips = file, options, _chips(file, options.request)
        self.functions = functions
        self.names = list(self.functions)
        for name, function in self.functions.items():
            if options.launches.names_shared(name):
                raise ArgumentError(f"--shared does not apply to {name}: its arguments size it, so use --arg")
            if not isinstance(function, Kernel) and options.launches.names_block(name):
                raise ArgumentError(
                    f"--block does not apply to the program {name}: name a kernel that it launches"
                )

    def takes_block(self, name: str) -> bool:
        """A --block for every kernel is for those that leave it open."""
        function = self.functions[name]
        return isinstance(function, Kernel) and (
            self._options.launches.names_block(name) or not function.block
        )

    def judge(self) -> Iterator[Verdict]:
        for chip in self._chips:
            found: list[Verdict] = []
            failures: dict[str, ArgumentError] = {}
            for name, function in self.functions.items():
                try:
                    found += self._judge_one(name, function, chip)
                except ArgumentError as error:
                    failures[name] = error
            unchecked = [x for item in failures.items() for x in self._excuse(*item, chip, found)]
            if not found:
                raise ArgumentError(
                    f"{self._file}: nothing is launched on {chip}: check a kernel, or use --arg"
                )
            yield from found + unchecked

    def _excuse(self, name: str, failure: Exception, chip: Chip, found: list[Verdict]) -> Iterator[Verdict]:
        """It does not compile alone. But a program can pass what no --arg can spell, such as a tuple."""
        function, options = self.functions[name], self._options
        programs = {
            k: x for k, x in self.functions.items() if not isinstance(x, Kernel) and x is not function
        }
        launched = any(x.symbol == function.name and str(x.call).partition("(")[0] in programs for x in found)
        mentioned = any(name in x.function.__code__.co_names for x in programs.values())
        if options.arguments.names(name) or options.launches.names_block(name) or not (launched or mentioned):
            raise ArgumentError(f"{self._file}: {failure}") from failure
        if launched or isinstance(function, Program):
            options.note(f"{self._file}: on {chip}, {name} is checked only as its programs use it")
            return
        problem = f"was not checked: no program launches it with these arguments, and {failure}"
        verdict = unbuilt(str(self._file), f"{name}(...)", chip, name, problem, "use --arg to reach it")
        yield replace(verdict, status="fail" if options.strict else "warning")

    def _judge_one(self, name: str, function: Function, chip: Chip) -> list[Verdict]:
        arguments = self._options.arguments
        if isinstance(function, Operator) and function.examples and not arguments.reach(name, function):
            return [
                x
                for example in examples_of(function)
                for x in _judge_example(str(self._file), name, example, chip, self._options)
            ]
        block = None
        if isinstance(function, Kernel) and self.takes_block(name):
            block = function.chosen_block(self._options.launches.block(name))
        call = arguments.call(name, function)
        build = partial(call.compile, function, chip, block)
        return judge_build(str(self._file), str(call), build, chip, self._options.strict)
