"""Everything warpfit raises. Each message names the cause and the remedy."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import NamedTuple


class Error(Exception):
    """The base of every warpfit error."""


class ArgumentError(Error, ValueError):
    """An argument has the right type and a wrong value."""


class ArgumentTypeError(Error, TypeError):
    """An argument has the wrong type or dtype."""


class CompileError(Error):
    """A kernel or program is outside the language."""


class FitParts(NamedTuple):
    kernel: str
    problem: str
    """Worded to follow the kernel's name."""
    remedy: str


class _AboutFit(Exception):
    def __init__(self, *args: object, parts: FitParts | None = None) -> None:
        super().__init__(*args)
        self.parts = parts


class FitError(_AboutFit, Error):
    """A launch needs more than the chip has. Raised before anything reaches the driver."""


class CheckError(Error, AssertionError):
    """A running kernel or program failed an `assert` or broke a rule of the language."""


class BoundsError(CheckError, IndexError):
    """A subscript is out of bounds."""


class DivisionError(CheckError, ZeroDivisionError):
    """A Python number is divided by zero."""


class RangeError(CheckError, OverflowError, ValueError):
    """A number does not fit where it is going."""


CHECKS: dict[str, type[CheckError]] = {
    "out of bounds": BoundsError,
    "out of range": RangeError,
    "division by zero": DivisionError,
}


def failed_check(message: str) -> CheckError:
    """Compiled code has one status for every check, and begins the message with what went wrong."""
    return CHECKS.get(message.partition(":")[0], CheckError)(message)


class TargetError(Error):
    """A target, or a tool that it needs, is missing or has failed."""


class OutOfMemoryError(Error, MemoryError):
    """The device could not supply a call's memory."""


class FitWarning(_AboutFit, UserWarning):
    """A kernel fits the block its author chose only by spilling registers."""


def did_you_mean(word: str, known: Iterable[str], shown: Callable[[str], str] = str) -> str:
    """A sentence, or nothing if no known word is close."""
    close = dict.fromkeys(repr(shown(x)) for x in get_close_matches(word, known))
    return f"Did you mean {' or '.join(close)}?" if close else ""
