"""A device that launches nothing and takes notes, so that a plan can be shown without a GPU."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int, c_longlong, c_void_p
from typing import Any

from warpfit.backends.interface import LoadedKernel
from warpfit.plan import Dim3


class _Dim3(ctypes.Structure):
    _fields_ = tuple((axis, c_int) for axis in "xyz")


# Ample for a wf_checker, which starts with a wf_device. The checker's host code calls both.
_SLOTS, _LAUNCH_SLOT, _RESIDENT_SLOT = 64, 2, 3
_Launch = CFUNCTYPE(c_int, c_void_p, c_void_p, _Dim3, _Dim3, c_longlong, c_void_p)
_Resident = CFUNCTYPE(c_int, c_void_p, c_void_p, c_longlong)


class DryRun:
    """For the host function of one kernel, which launches at most once and reads nothing."""

    def __init__(self, resident: Callable[[int], int]) -> None:
        """`resident` takes the dynamic shared memory."""
        self.launch: tuple[Dim3, Dim3, int] | None = None  # grid, block, dynamic shared memory

        def launch(call: int, kernel: int, grid: _Dim3, block: _Dim3, shared: int, args: int) -> int:
            self.launch = (grid.x, grid.y, grid.z), (block.x, block.y, block.z), shared
            return 0

        succeed = CFUNCTYPE(c_longlong)(lambda: 0)  # as a status, or as a null pointer
        self._functions: list[Any] = [succeed] * _SLOTS
        self._functions[_LAUNCH_SLOT] = _Launch(launch)
        self._functions[_RESIDENT_SLOT] = _Resident(lambda call, kernel, shared: resident(shared))
        self._table = (c_void_p * _SLOTS)(*(ctypes.cast(function, c_void_p) for function in self._functions))
        self.device = ctypes.addressof(self._table)


def resident_on_host(device: int, kernel: LoadedKernel) -> int:
    """The blocks that the CPU or the checker would run at once, in its own words."""
    answer = _Resident(ctypes.cast(device, ctypes.POINTER(c_void_p))[_RESIDENT_SLOT])
    return int(answer(None, ctypes.addressof(kernel), 0))
