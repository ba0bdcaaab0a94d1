"""A forked child has only the thread that forked, so a fork waits for any other that compiles or imports."""

import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

compiling = threading.RLock()
_change = threading.Condition()
_importers: list[int] = []  # they never wait for each other, which could deadlock with Python's import locks


@contextmanager
def importing() -> Iterator[None]:
    with _change:
        _importers.append(threading.get_ident())
    try:
        yield
    finally:
        with _change:
            _importers.remove(threading.get_ident())
            _change.notify_all()


def _before() -> None:
    compiling.acquire()
    _change.acquire()
    _change.wait_for(lambda: set(_importers) <= {threading.get_ident()})


def _after() -> None:
    _change.release()
    compiling.release()


# The last to register goes first. So this waits before the two modules above take locks that the others need.
os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
