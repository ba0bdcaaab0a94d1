"""A call that is like an earlier one skips the planning, and repeats its allocations, views and launches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from warpfit.backends import ffi
from warpfit.derived.aliases import Alias, without_views
from warpfit.errors import Error
from warpfit.jit import targets
from warpfit.jit.arrays import Derivation, derivations, library_of
from warpfit.jit.dispatch import Dispatcher, NativeCall
from warpfit.jit.shortcuts import Namespace, unchanged
from warpfit.jit.tensors import quick_admission
from warpfit.language.captures import Captures

MOST_REPLAYS = 2048  # of one function

Replay = Callable[..., Any]  # takes the arrays among the arguments. NotImplemented means that it cannot serve
Work = Callable[[], tuple[Sequence[Any], Any]]  # gives the arrays that it filled, and any count
Finish = Callable[[Sequence[Any], Any], Any]  # makes the call's result of those


_TEMPLATE = """
def replay({inputs}):
    try:
        if not ({tests}):
            return NotImplemented
        {lines}
    except Error:
        raise
    except (AttributeError, BufferError, KeyError, RuntimeError, TypeError, ValueError):
        return NotImplemented  # only fresh arrays have been written, and the long way will say what is wrong
    return {result}
"""
_LAUNCH = "if type(count := {}) is bytes and type(count := outcome(count)) is Key: return NotImplemented"


def is_due(replays: dict[Any, Any], key: Any) -> bool:
    """A call is recorded the second time that it comes. Until then, its key holds False."""
    if key not in replays:
        if len(replays) >= MOST_REPLAYS:
            replays.clear()
        replays[key] = False
        return False
    return replays.get(key) is False and not getattr(targets.chosen.get(), "instead", None)


def with_replay(
    inputs: Sequence[Any], work: Work, finish: Finish, captures: Captures | None = None
) -> tuple[Any, Replay | None]:
    """The result, and a replay if the work came by all its arrays in ways that can be repeated.

    An input that is among the work's arrays is the caller's `out`.
    """
    choice, steps, returns = targets.chosen.get(), list[Any](), list[Any]()

    def noted(dispatcher: Dispatcher, *call: Any) -> Any:
        with targets.choosing(choice):
            returns.append(dispatcher.call(*call))
            steps.append(dispatcher.native(*call))
        return returns[-1]

    token = derivations.set(steps)
    try:
        with targets.diverted(noted):
            arrays, count = work()
    finally:
        derivations.reset(token)
    present = [x for x in inputs if x is not None]
    # An earlier call's number may have steered the work, and one array twice would be taken for the other.
    is_fixed = returns == [*[None] * (len(returns) - 1), count] and len({*map(id, present)}) == len(present)
    if not is_fixed:
        return finish(arrays, count), None
    # Most results are just the one array, and then a replay need not finish it.
    is_bare = count is None and len(arrays) == 1 and finish(arrays, None) is arrays[0]
    replay = _written_out(inputs, steps, arrays, None if is_bare else finish, captures or Captures())
    return finish(arrays, count), replay


def _written_out(
    inputs: Sequence[Any],
    steps: list[Derivation | NativeCall],
    results: Sequence[Any],
    finish: Finish | None,
    captures: Captures,
) -> Replay | None:
    """As straight-line code, since a loop would cost as much as a launch. Its text holds only identifiers."""
    namespace = Namespace(finish=finish, outcome=ffi.outcome, Key=ffi.Key, Error=Error)
    bound, calls = namespace.bound, [x for x in steps if isinstance(x, NativeCall)]
    known = {*map(id, inputs), *(id(x.array) for x in steps if isinstance(x, Derivation))}
    used = [*results, *(y for x in steps for y in _read_by(x))]
    if any(id(x) not in known and _holds_an_array(x) for x in used):
        return None
    names = {id(x): f"input{k}" for k, x in enumerate(inputs) if x is not None}
    outs = [x for x in results if id(x) in names]
    if outs and len(calls) > 1:
        return None  # one that gave up halfway might have overwritten an input
    steps = without_views(inputs, steps, [x for x in results if id(x) not in names])
    tests = unchanged(captures, bound)
    if tensors := [names[id(x)] for x in inputs if library_of(type(x)) == "torch"]:
        written = [names[id(x)] for x in outs if names[id(x)] in tensors]
        tests += quick_admission(tensors, written, any(x.variants.gives_floats for x in calls), bound)
    bound([x.variants for x in calls])  # native functions have only their addresses

    def name_of(value: Any) -> str:
        if isinstance(value, Alias):
            return f"({names[id(value.base)]}, {bound(value.layout)})"
        return names.get(id(value)) or bound(value)

    reads = map(_read_by, steps)
    last_read = {
        id(x.base if isinstance(x, Alias) else x): k for k, y in enumerate([*reads, results]) for x in y
    }
    lines = []
    for number, step in enumerate(steps):
        if isinstance(step, NativeCall):
            lines.append(_LAUNCH.format(namespace.call(step.function, map(name_of, step.args))))
        else:
            lines.append(f"array{number} = {bound(step.make)}({name_of(step.source)})")
            names[id(step.array)] = f"array{number}"
        if number < len(steps) - 1:
            lines += [f"del {name}" for x, name in names.items() if last_read.get(x) == number]
    given = "".join(f"{name_of(x)}, " for x in results)
    text = _TEMPLATE.format(
        inputs=", ".join(f"input{k}" for k in range(len(inputs))),
        tests=" and ".join(tests),
        lines="\n        ".join(lines),
        result=f"finish(({given}), count)" if finish else name_of(results[0]),
    )
    return namespace.function("replay", text)


def _read_by(step: Derivation | NativeCall) -> list[Any]:
    return step.args if isinstance(step, NativeCall) else [step.source]


def _holds_an_array(value: Any) -> bool:
    return (
        any(map(_holds_an_array, value))
        if isinstance(value, (tuple, list))
        else bool(library_of(type(value)))
    )
