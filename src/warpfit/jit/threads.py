"""The runtime's dealings with threads: what overlaps, and the limit on CPU workers."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from warpfit.errors import ArgumentError

A = TypeVar("A")
B = TypeVar("B")


def side_by_side(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    with ThreadPoolExecutor(1) as beside:
        try:
            wait = beside.submit(second).result
        except RuntimeError:  # the main thread has ended, or the system has no thread to give
            return first(), second()
        return first(), wait()


def check_thread_limit() -> None:
    """native/pool.c reads the variable, where nothing can be raised."""
    limit = os.environ.get("WARPFIT_NUM_THREADS", "").strip()
    if limit and not re.fullmatch("0*[1-9][0-9]*", limit):
        raise ArgumentError(
            f"WARPFIT_NUM_THREADS is {limit!r}, not a count of threads; "
            "set it to 1 or more, or unset it to use every core"
        )
