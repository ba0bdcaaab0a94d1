"""A call with shapes and numbers that were seen before skips the declaration, for the same native call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from warpfit.jit.arrays import allocator, library_of
from warpfit.jit.dry_runs import watched

Replay = Callable[[tuple[Any, ...]], Any]  # takes the arrays among the arguments


class Steps(NamedTuple):
    """A call from Python: allocate, fill, and make the result of the arrays and of what the fill returned."""

    allocations: Sequence[Any]  # each starts with a dtype and a shape
    fill: Callable[..., Any]
    finish: Callable[[Sequence[Any], Any], Any]


def recorded(inputs: tuple[Any, ...], steps: Steps) -> tuple[Any, Replay | None]:
    """The result, and a replay if the fill made one call, on nothing but the inputs and the fresh arrays."""
    makers, finish = [allocator(inputs[0], x[1], x[0]) for x in steps.allocations], steps.finish
    arrays = [make(inputs[0]) for make in makers]
    count, calls = watched(lambda: steps.fill(*arrays))
    known, result = [x for x in (*inputs, *arrays) if x is not None], finish(arrays, count)
    places = {id(x): k for k, x in enumerate((*inputs, *arrays)) if x is not None}
    if len(calls) != 1 or len(places) != len(known):
        return result, None
    (dispatcher, grid, block, args), returned = calls[0]
    constants = tuple(x for x in args if id(x) not in places)
    if returned != count or len(args) < 2 or any(library_of(type(x)) for x in constants):
        return result, None
    others = iter(range(len(inputs) + len(arrays), len(inputs) + len(arrays) + len(constants)))
    sources = [places[id(x)] if id(x) in places else next(others) for x in args]
    call = dispatcher.replayer(
        grid, block, args, frozenset(k for k, x in enumerate(sources) if x < len(inputs))
    )
    return result, _replay(makers, partial(call, grid, block), itemgetter(*sources), constants, finish)


def _replay(makers: list[Any], call: Any, pick: Any, constants: tuple[Any, ...], finish: Any) -> Replay:
    first, *rest = makers

    def replay(inputs: tuple[Any, ...]) -> Any:
        arrays: tuple[Any, ...] = (first(inputs[0]),)
        for make in rest:
            arrays += (make(inputs[0]),)
        return finish(arrays, call(pick(inputs + arrays + constants)))

    return replay
