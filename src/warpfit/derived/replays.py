"""A call that is like an earlier one skips the planning, and repeats its allocations, views and launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from warpfit.jit import targets
from warpfit.jit.arrays import Derivation, derivations, library_of
from warpfit.jit.dispatch import Dispatcher, Grid
from warpfit.jit.dry_runs import under
from warpfit.language.launches import Block

MOST_REPLAYS = 2048  # of one function

Replay = Callable[[Any], Any]  # takes the arrays among the arguments
Work = Callable[[], tuple[Sequence[Any], Any]]  # gives the arrays that it filled, and any count
Finish = Callable[[Sequence[Any], Any], Any]  # makes the call's result of those


class _Call(NamedTuple):
    dispatcher: Dispatcher
    grid: Grid
    block: Block
    args: tuple[Any, ...]
    returned: Any


def is_due(replays: dict[Any, Any], key: Any) -> bool:
    """A call is recorded the second time that it comes. Until then, its key holds False."""
    if key not in replays:
        if len(replays) >= MOST_REPLAYS:
            replays.clear()
        replays[key] = False
        return False
    return replays.get(key) is False and not getattr(targets.chosen.get(), "instead", None)


def recorded(inputs: Sequence[Any], work: Work, finish: Finish) -> tuple[Any, Replay | None]:
    """The result, and a replay if the work came by all its arrays in ways that can be repeated."""
    choice, steps = targets.chosen.get(), list[Any]()

    def noted(dispatcher: Dispatcher, grid: Grid, block: Block, args: tuple[Any, ...]) -> Any:
        returned = under(choice, lambda: dispatcher.call(grid, block, args))
        steps.append(_Call(dispatcher, grid, block, args, returned))
        return returned

    token = derivations.set(steps)
    try:
        arrays, count = under(targets.Target("none", instead=noted), work)
    finally:
        derivations.reset(token)
    returns = [x.returned for x in steps if isinstance(x, _Call)]
    present = [x for x in inputs if x is not None]
    # An earlier call's number may have steered the work, and one array twice would be taken for the other.
    is_fixed = returns == [*[None] * (len(returns) - 1), count] and len({*map(id, present)}) == len(present)
    replay = _written_out(inputs, steps, arrays, finish) if is_fixed else None
    return finish(arrays, count), replay


def _written_out(
    inputs: Sequence[Any], steps: list[Derivation | _Call], results: Sequence[Any], finish: Finish
) -> Replay | None:
    """As straight-line code, since a loop would cost as much as a launch. Its text holds only identifiers."""
    namespace: dict[str, Any] = {"finish": finish}
    names = {id(x): f"input{k}" for k, x in enumerate(inputs) if x is not None}
    callers = set(names)  # the arrays whose memory is not fresh
    reads = [x.args if isinstance(x, _Call) else [x.source] for x in steps]
    last_read = {id(x): k for k, read in enumerate([*reads, results]) for x in read}
    lines = [f"[{', '.join(f'input{k}' for k in range(len(inputs)))}] = inputs"]

    def name_of(value: Any) -> str:
        if id(value) in names:
            return names[id(value)]
        namespace[name := f"bound{len(namespace)}"] = value
        return name

    def listed(values: Sequence[Any]) -> str:
        return f"({''.join(f'{name_of(x)}, ' for x in values)})"

    for number, (step, read) in enumerate(zip(steps, reads, strict=True)):
        if any(id(x) not in names and _holds_an_array(x) for x in read):
            return None
        if isinstance(step, _Call):
            tested = frozenset(k for k, x in enumerate(step.args) if id(x) in callers)
            call = step.dispatcher.replayer(step.grid, step.block, step.args, tested)
            lines += [f"count = {name_of(call)}({name_of(step.grid)}, {name_of(step.block)}, {listed(read)})"]
        else:
            lines += [f"array{number} = {name_of(step.make)}({name_of(step.source)})"]
            names[id(step.array)] = f"array{number}"
            if step.is_view and id(step.source) in callers:
                callers.add(id(step.array))
        lines += [f"del {names[x]}" for x in names.keys() - callers if last_read.get(x) == number]
    if any(id(x) not in names for x in results):
        return None
    exec(
        "\n    ".join(["def replay(inputs):", *lines, f"return finish({listed(results)}, count)"]), namespace
    )
    return namespace["replay"]  # type: ignore[no-any-return]


def _holds_an_array(value: Any) -> bool:
    return (
        any(map(_holds_an_array, value))
        if isinstance(value, (tuple, list))
        else bool(library_of(type(value)))
    )
