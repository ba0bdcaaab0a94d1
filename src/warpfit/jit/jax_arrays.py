"""JAX's arrays are immutable, and have no views and no stream to join.

So they are borrowed as NumPy's or CuPy's, once they are ready, and results go back once ours are.
"""

from __future__ import annotations

import importlib
import math
import sys
from typing import Any

import numpy as np

from warpfit.errors import ArgumentError, ArgumentTypeError, TargetError

_ALIGNMENT = 64  # JAX copies host memory that is less aligned


class Borrowed(np.ndarray[Any, Any]):
    """Results that are made like this are aligned for JAX."""


Borrowed.__name__ = "JAX array"  # for messages


def loaded_class(module: str, name: str) -> Any:
    """For `isinstance`. It matches nothing until it is defined: another thread may be importing `module`."""
    return getattr(sys.modules.get(module), name, ())


def is_traced(value: Any) -> bool:
    return isinstance(value, loaded_class("jax.core", "Tracer"))


def borrow(name: str, array: Any) -> Any:
    if is_traced(array):
        raise ArgumentTypeError(
            f"{name} is being traced by JAX, which can call only an operator or a fused function; "
            "declare a @wf.operator, or make this call outside jit, grad and vmap"
        )
    device, *others = array.devices()
    if others or device.platform not in ("cpu", "gpu"):
        place = "spread over several devices" if others else f"on a {device.platform}"
        raise ArgumentError(f"{name} is {place}; move it to one CPU or GPU, with jax.device_put")
    array.block_until_ready()
    if device.platform == "cpu":
        return np.asarray(array).view(Borrowed)
    try:
        return importlib.import_module("cupy").from_dlpack(array)
    except ImportError as error:
        raise TargetError(
            "JAX's arrays on a GPU need CuPy: pip install cupy-cuda12x, or cupy-cuda13x"
        ) from error


def empty(shape: int | tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    room = np.empty(math.prod(np.atleast_1d(shape).tolist()) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return Borrowed(shape, dtype, room, -room.ctypes.data % _ALIGNMENT)


def wait_for(borrowed: Any) -> None:
    """JAX may reuse its memory as soon as the call returns."""
    if not isinstance(borrowed, np.ndarray):
        borrowed.device.synchronize()


def give_back(result: Any, like: Any) -> Any:
    """Arrays in tuples and lists too. `like` is the JAX array that was borrowed."""
    jax = sys.modules["jax"]

    def converted(array: Any) -> Any:
        if isinstance(array, (np.ndarray, np.generic)):
            return jax.device_put(np.asarray(array), *like.devices(), may_alias=True)
        wait_for(array)
        return jax.dlpack.from_dlpack(array)

    return jax.tree.map(converted, result)
