"""Running Python code with each call of a kernel or program compiled and not made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from warpfit.jit import targets
from warpfit.jit.build import Build
from warpfit.jit.dispatch import Dispatcher
from warpfit.jit.translations import Runnable
from warpfit.plan import Chip

T = TypeVar("T", Build, Runnable)


def builds_of(function: Callable[[], object], target: str | Chip | None) -> list[Build]:
    return _dry_run(function, target, lambda *call: Dispatcher.compile(*call)[0])


def fill_cache(function: Callable[[], object], target: str | Chip | None) -> None:
    _dry_run(function, target, Dispatcher.cache)


def _dry_run(function: Callable[[], object], target: str | Chip | None, make: Callable[..., T]) -> list[T]:
    """A program that returns numbers gives zeros."""
    choice, made = targets.chosen_or(target), list[T]()

    def instead(dispatcher: Dispatcher, *call: Any) -> Any:
        made.append(make(dispatcher, choice, *call))
        zeros = (0,) * len(made[-1].host.results)
        return zeros if made[-1].host.returns_tuple else next(iter(zeros), None)

    under(targets.Target("none", instead=instead), function)
    return made


def under(choice: targets.Target | None, function: Callable[[], Any]) -> Any:
    token = targets.chosen.set(choice)
    try:
        return function()
    finally:
        targets.chosen.reset(token)
