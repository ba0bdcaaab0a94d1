"""What each FILE on the command line stands for: CUDA code, a Python file, or warpfit's own operators."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import click

from warpfit.cli.arguments import Arguments
from warpfit.cli.checking import readers, verdicts
from warpfit.cli.checking.builds import judge_build, unbuilt
from warpfit.cli.checking.launches import Launches
from warpfit.cli.checking.request import Request, default_target, targets_compiled_for
from warpfit.cli.checking.verdicts import Verdict
from warpfit.cli.modules import FILE_AND_NAME, Function, read_functions
from warpfit.cli.operators import OPERATORS
from warpfit.cli.progress import compiling
from warpfit.errors import ArgumentError
from warpfit.jit.functions import Kernel, Program
from warpfit.plan import Chip

ALL_OPERATORS = "operators"


@dataclass(frozen=True)
class Options:
    request: Request
    launches: Launches
    arguments: Arguments
    strict: bool


def judge_all(files: Sequence[Path], options: Options) -> list[Verdict]:
    subjects = [_subject(file, options) for file in dict.fromkeys(files)]
    python = [subject.functions for subject in subjects if isinstance(subject, _PythonFile)]
    options.arguments.require_matches(python)
    options.launches.require_matches([name for subject in subjects for name in subject.names])
    has_foreign = any(isinstance(subject, _CudaFile) for subject in subjects)
    options.launches.require_takers(of_blocks=has_foreign or bool(python), of_shared=has_foreign)
    return [verdict for subject in subjects for verdict in subject.judge()]


def _subject(file: Path, options: Options) -> "_CudaFile | _PythonFile | _Operators":
    is_file = file.exists() and not file.is_dir()
    if not is_file and str(file) in (ALL_OPERATORS, *OPERATORS):
        return _Operators(str(file), options)
    if python := FILE_AND_NAME.fullmatch(str(file)):
        return _PythonFile(Path(python[1]), python[2], options)
    if not file.exists() and str(file).isidentifier():
        raise ArgumentError(
            f"{file}: no such file or operator: name a file, {', '.join(OPERATORS)} or {ALL_OPERATORS}"
        )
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
        targets = self._request.targets or targets_compiled_for(self._file, self._kernels)
        for target in targets:
            yield from verdicts.judge(
                self._file, self._kernels, target, self._options.launches, self._options.strict
            )
        for line in self._errors:
            problem, chip = f"has an error: {line}", targets[-1].chip if targets else None
            yield unbuilt(str(self._file), None, chip, "the build", problem, "mend that, and build again")


class _Operators:
    def __init__(self, name: str, options: Options) -> None:
        self._name, self._strict, self._chips = name, options.strict, _chips(name, options.request)
        self.names: list[str] = []  # an operator chooses its own launches

    def judge(self) -> Iterator[Verdict]:
        names = OPERATORS if self._name == ALL_OPERATORS else [self._name]
        work = [(chip, name, x) for chip in self._chips for name in names for x in OPERATORS[name]()]
        for chip, name, example in compiling(work, len(work)):
            call, build = f"{name}({example.description})", partial(example.compile, chip)
            yield from judge_build(self._name, call, build, chip, self._strict)


class _PythonFile:
    def __init__(self, file: Path, only: str | None, options: Options) -> None:
        readers.require_file(file)
        self._file, self._options, self._chips = file, options, _chips(file, options.request)
        self.functions = read_functions(file, only)
        self.names = list(self.functions)
        for name, function in self.functions.items():
            if options.launches.names_shared(name):
                raise ArgumentError(f"--shared does not apply to {name}: its arguments size it, so use --arg")
            if isinstance(function, Program) and options.launches.names_block(name):
                raise ArgumentError(
                    f"--block does not apply to the program {name}: name a kernel that it launches"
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
        programs = {k: x for k, x in self.functions.items() if isinstance(x, Program) and x is not function}
        launched = any(x.symbol == function.name and str(x.call).partition("(")[0] in programs for x in found)
        mentioned = any(name in x.function.__code__.co_names for x in programs.values())
        if options.arguments.names(name) or options.launches.names_block(name) or not (launched or mentioned):
            raise ArgumentError(f"{self._file}: {failure}") from failure
        if launched or isinstance(function, Program):
            click.echo(f"{self._file}: on {chip}, {name} is checked only as its programs use it", err=True)
            return
        problem = f"was not checked: no program launches it with these arguments, and {failure}"
        verdict = unbuilt(str(self._file), f"{name}(...)", chip, name, problem, "use --arg to reach it")
        yield replace(verdict, status="fail" if options.strict else "warning")

    def _judge_one(self, name: str, function: Function, chip: Chip) -> list[Verdict]:
        block = self._options.launches.block(name)
        if isinstance(function, Kernel) and (self._options.launches.names_block(name) or not function.block):
            block = function.chosen_block(block)
        else:
            block = None  # a --block for every kernel is for those that leave it open
        call = self._options.arguments.call(name, function)
        build = partial(call.compile, function, chip, block)
        return judge_build(str(self._file), str(call), build, chip, self._options.strict)
