"""Running a plan: each stage is a compiled program of one launch, called on views of the arrays."""

from __future__ import annotations

import warnings
from collections import Counter, namedtuple
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from warpfit.emit.names import Namespace
from warpfit.fusion.formula import Formula
from warpfit.fusion.halves import widen_halves
from warpfit.fusion.plans import plan
from warpfit.fusion.scatters import scatter
from warpfit.fusion.schedules import Schedule, launch
from warpfit.fusion.stages import Stage
from warpfit.fusion.tape import Node, Tape
from warpfit.fusion.varying import plain
from warpfit.jit.arrays import empty_like, merged, permuted
from warpfit.jit.dispatch import MAX_ROUTES, Dispatcher, Generated
from warpfit.language.context import Context
from warpfit.language.values import Value

programs_made: Counter[str] = Counter()


def lower_stage(
    cx: Context,
    name: str,
    formula: Formula,
    schedule: Schedule,
    arrays: Sequence[str],
    values: Sequence[Value],
) -> None:
    """`values` are the arrays, then the formula's scalars, and then the extent of each loop."""
    split = len(values) - len(formula.outer) - len(formula.inner)
    named = namedtuple("arrays", arrays, rename=True)(*values[: len(arrays)])
    extents = tuple(cx.call(max, [x, 0], {}) for x in values[split:])
    outer, cx.unit.kernel_prefix = cx.unit.kernel_prefix, f"{name}_"
    cx.call(launch, [formula, schedule, named, tuple(values[len(arrays) : split]), extents], {})
    cx.unit.kernel_prefix = outer


def array_names(
    stage: Stage, nodes: Sequence[Node], outputs: Sequence[int], inputs: Sequence[str]
) -> tuple[str, ...]:
    labels = {k: inputs[node.what] for k, node in enumerate(nodes) if node.kind == "input"}
    labels, names = labels | dict.fromkeys(outputs, "result"), Namespace()
    return tuple(names.add(labels.get(x.array, "stored")) for x in stage.operands)


@lru_cache(maxsize=1024)
def _program(
    name: str, formula: Formula, schedule: Schedule, arrays: tuple[str, ...], scalars: int
) -> Dispatcher:
    programs_made[name] += 1
    if programs_made[name] == MAX_ROUTES:
        warnings.warn(
            f"{name} has been compiled {MAX_ROUTES} times, which is slow, and each version stays in memory; "
            "pass a value that keeps changing as an argument",
            RuntimeWarning, stacklevel=1,
        )  # fmt: skip
    numbers = [f"scalar {k}" for k in range(scalars)]
    numbers += [f"extent {k}" for k in range(len(formula.outer) + len(formula.inner))]

    def body(cx: Context, arguments: dict[str, Value]) -> None:
        lower_stage(cx, name, formula, schedule, arrays, list(arguments.values()))

    return Generated(
        name, dict.fromkeys([*arrays, *numbers], "anything"), body, (name, formula, schedule)
    ).dispatcher


@lru_cache(maxsize=256)
def _prepare(
    name: str, nodes: tuple[Node, ...], outputs: tuple[int, ...], inputs: tuple[str, ...], dense: bool
) -> list[tuple[Stage | int, set[int], Any]]:
    def program(stage: Stage | int) -> Dispatcher | None:
        if isinstance(stage, int):
            return None
        arrays = array_names(stage, nodes, outputs, inputs)
        return _program(name, stage.formula, stage.schedule, arrays, len(stage.scalars))

    return [(stage, spent, program(stage)) for stage, spent in plan(widen_halves(nodes), outputs, dense)]


def execute(name: str, tape: Tape, outputs: Sequence[int], outs: Sequence[Any] = ()) -> list[Any]:
    """An array for each output. `outs`, if given, are those, and dense."""
    prepared = _prepare(name, tuple(tape.nodes), tuple(outputs), tuple(tape.names), bool(outs))
    arrays = {k: tape.arrays[node.what] for k, node in enumerate(tape.nodes) if node.kind == "input"}
    arrays.update(zip(outputs, outs, strict=False))
    like = tape.arrays[0] if tape.arrays else None
    for stage, spent, program in prepared:
        if isinstance(stage, int):
            node = tape.nodes[stage]
            arrays[stage] = empty_like(like, node.shape, node.dtype)
            scatter(arrays[node.args[0]], [arrays[k] for k in node.args[1:]], arrays[stage], node.what)
        else:
            for number, dtype, shape, order in stage.fresh:
                if number not in arrays:
                    in_memory = empty_like(like, tuple(shape[k] for k in order), dtype)
                    arrays[number] = permuted(in_memory, tuple(map(order.index, range(len(order)))))
            views = [merged(permuted(arrays[x.array], x.order), x.shape) for x in stage.operands]
            program.call((), None, (*views, *[plain(tape.scalars[k]) for k in stage.scalars], *stage.extents))
        for number in spent:
            del arrays[number]
    return [arrays[k] for k in outputs]
