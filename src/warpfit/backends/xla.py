"""The Python side of native/xla.c."""

from __future__ import annotations

import ctypes
from typing import Any

from warpfit.backends import cc


class _Entry(ctypes.Structure):
    _fields_ = (
        ("next", ctypes.c_void_p),
        ("id", ctypes.c_int64),
        ("ordinal", ctypes.c_int64),
        ("variant", ctypes.c_void_p),
    )


def library(include_folder: str, version: str) -> ctypes.CDLL:
    return cc.runtime_library("xla.c", flags=[f"-I{include_folder}"], depends_on=[version])


def publish(handlers: ctypes.CDLL, identity: int, ordinal: int, variant: Any) -> object:
    """Gives what must be kept for as long as XLA may make the call."""
    entry = _Entry(None, identity, ordinal, ctypes.addressof(variant))
    handlers.wf_xla_publish(ctypes.byref(entry))
    return entry, variant
