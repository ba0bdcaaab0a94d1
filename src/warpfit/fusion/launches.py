"""Running a plan: each stage is a compiled program of one launch, called on views of the arrays."""

from __future__ import annotations

import warnings
from collections import Counter, namedtuple
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from warpfit.emit.names import Namespace
from warpfit.fusion.formula import Formula
from warpfit.fusion.halves import widen_halves
from warpfit.fusion.plans import plan
from warpfit.fusion.schedules import Schedule, launch
from warpfit.fusion.stages import Stage
from warpfit.fusion.tape import Node, Tape
from warpfit.fusion.varying import plain
from warpfit.jit.arrays import empty_like, merged, permuted
from warpfit.jit.build import Build
from warpfit.jit.dispatch import MAX_ROUTES, Dispatcher
from warpfit.language.calls import call
from warpfit.language.context import Context
from warpfit.language.statements import inline
from warpfit.language.values import Value
from warpfit.plan import Chip

programs_made: Counter[str] = Counter()


class StageProgram(Dispatcher):
    """It takes arrays, then the formula's scalars, and then the extent of each loop."""

    def __init__(
        self, name: str, formula: Formula, schedule: Schedule, arrays: Sequence[str], scalars: int
    ) -> None:
        super().__init__(launch)
        self.name, self.formula, self.schedule = name, formula, schedule
        self.arrays: Any = namedtuple("arrays", arrays, rename=True)  # type: ignore[misc]
        self.scalars = [f"scalar {k}" for k in range(scalars)]
        self.extents = [f"extent {k}" for k in range(len(formula.outer) + len(formula.inner))]
        self.expected = dict.fromkeys([*arrays, *self.scalars, *self.extents], "anything")

    def run(self, args: tuple[Any, ...]) -> None:
        self._call((), None, args)

    def build(self, args: tuple[Any, ...], target: str | Chip | None) -> Build:
        return self._compile(target, (), None, args)[0]

    def _subject(self) -> tuple[Any, ...]:
        return self.name, self.formula, self.schedule

    def _host_body(self, cx: Context, arguments: dict[str, Value], block: object) -> None:
        cx.unit.kernel_prefix = f"{self.name}_"
        arrays = self.arrays(*list(arguments.values())[: len(self.arrays._fields)])
        scalars = tuple(arguments[name] for name in self.scalars)
        extents = tuple(call(cx, max, [arguments[name], 0], {}, inline) for name in self.extents)
        call(cx, launch, [self.formula, self.schedule, arrays, scalars, extents], {}, inline)


@lru_cache(maxsize=1024)
def _program(name: str, *rest: Any) -> StageProgram:
    programs_made[name] += 1
    if programs_made[name] == MAX_ROUTES:
        warnings.warn(
            f"{name} has been compiled {MAX_ROUTES} times, which is slow, and each version stays in memory; "
            "pass a value that keeps changing as an argument",
            RuntimeWarning, stacklevel=1,
        )  # fmt: skip
    return StageProgram(name, *rest)


@lru_cache(maxsize=256)
def _prepare(
    name: str, nodes: tuple[Node, ...], outputs: tuple[int, ...], inputs: tuple[str, ...]
) -> list[tuple[Stage, set[int], StageProgram]]:
    labels = {k: inputs[node.what] for k, node in enumerate(nodes) if node.kind == "input"}
    labels |= dict.fromkeys(outputs, "result")

    def program(stage: Stage) -> StageProgram:
        names = Namespace()
        arrays = tuple(names.add(labels.get(x.array, "stored")) for x in stage.operands)
        return _program(name, stage.formula, stage.schedule, arrays, len(stage.scalars))

    return [(stage, spent, program(stage)) for stage, spent in plan(widen_halves(nodes), outputs)]


def execute(
    name: str, tape: Tape, outputs: Sequence[int], start: Callable[[StageProgram, tuple[Any, ...]], object]
) -> list[Any]:
    """Gives `start` each program and its arguments in turn, and returns an array for each output."""
    prepared = _prepare(name, tuple(tape.nodes), tuple(outputs), tuple(tape.names))
    arrays = {k: tape.arrays[node.what] for k, node in enumerate(tape.nodes) if node.kind == "input"}
    like = tape.arrays[0] if tape.arrays else None
    for stage, spent, program in prepared:
        for number, dtype, shape, order in stage.fresh:
            in_memory = empty_like(like, tuple(shape[k] for k in order), dtype)
            arrays[number] = permuted(in_memory, tuple(map(order.index, range(len(order)))))
        views = [merged(permuted(arrays[x.array], x.order), x.shape) for x in stage.operands]
        start(program, (*views, *[plain(tape.scalars[k]) for k in stage.scalars], *stage.extents))
        for number in spent:
            del arrays[number]
    return [arrays[k] for k in outputs]
