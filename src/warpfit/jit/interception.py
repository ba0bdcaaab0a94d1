"""Finding out which program an operator would call, so that it can be compiled and not run."""

from collections.abc import Callable
from typing import Any

from warpfit.errors import ArgumentError
from warpfit.jit import targets

INTERCEPTING = targets.Target("none")  # no shortcut was made for it, so every call takes the long way


class Intercepted(Exception):
    """Carries the kernel or program, and its arguments."""


def first_call(function: Callable[[], object]) -> tuple[Any, tuple[Any, ...]]:
    """The first kernel or program that the function calls, and the arguments. The call is not made."""
    token = targets.chosen.set(INTERCEPTING)
    try:
        function()
    except Intercepted as call:
        return call.args[0], call.args[1]
    finally:
        targets.chosen.reset(token)
    raise ArgumentError("the function calls no kernel or program; give it arguments that are not empty")
