"""A progress bar for the commands that compile many variants."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def compiling(steps: Iterable[T], count: int) -> Iterable[T]:
    console = Console(stderr=True)
    return track(steps, "Compiling", count, console=console, transient=True, disable=not console.is_terminal)
