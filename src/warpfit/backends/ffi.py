"""The Python side of native/entry.c."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from warpfit import errors
from warpfit.backends import cc
from warpfit.backends.interface import LoadedKernel
from warpfit.ir import types as t, view

MAX_ARGUMENTS = 64
NARROW, WIDE = view.NARROW, 1 << 56  # the greatest extent, in each kind of variant
CPU, CUDA, OPENCL = 1, 2, 4  # DLPack's device types

Reply = bytes | int | None  # anything but bytes is the result itself

_STORAGE_OFFSET = "storage_offset"  # native code borrows it
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}  # DLPack's
_DTYPES = {(_CODES[dtype.kind], dtype.bits): dtype for dtype in t.BY_NAME.values()}
_ERRORS = (
    errors.failed_check,
    errors.ArgumentError,
    errors.FitError,
    errors.TargetError,
    errors.OutOfMemoryError,
    KeyboardInterrupt,
)


class Device(NamedTuple):
    type: int
    ordinal: int


@dataclass(frozen=True)
class ArrayKey:
    dtype: t.DType | None  # None if the language lacks it
    ndim: int
    unit_axis: int
    aligned: bool
    overlaps: bool


@dataclass(frozen=True)
class Key:
    """All that one variant may assume of its arguments."""

    packed: bytes
    device: Device | None
    wide: bool
    arguments: tuple[ArrayKey | t.DType | None, ...]

    @property
    def apart_from_device(self) -> tuple[bytes | t.DType, ...]:
        return self.packed[8:], *(x for x in self.arguments if isinstance(x, t.DType))

    def with_scalars(self, dtypes: Mapping[int, t.DType]) -> Key:
        """Native code tells only integers from floats. Python knows their sizes, by position."""
        return replace(self, arguments=tuple(dtypes.get(k, x) for k, x in enumerate(self.arguments)))

    @staticmethod
    def unpack(packed: bytes) -> Key:
        device_type, ordinal, wide = struct.unpack_from("3i", packed)
        scalars = {b"n": None, b"b": t.bool_, b"i": t.weak_int, b"f": t.weak_float}
        arguments = (
            ArrayKey(_DTYPES.get((code, bits)), *layout) if kind == b"a" else scalars[kind]
            for kind, code, bits, *layout in struct.iter_unpack("c3Bb2?x", packed[12:])
        )
        return Key(
            packed, Device(device_type, ordinal) if device_type else None, bool(wide), tuple(arguments)
        )


def array_describer(dtype: t.DType, ndim: int) -> Callable[..., bytes]:
    """Packs an argument that stands for an array which DLPack cannot carry, or not cheaply.

    It takes the address, the device's type and ordinal, whether the array is read-only, and then
    each extent and each stride in bytes.
    """
    return partial(struct.Struct(f"3qQ{3 + 2 * ndim}q").pack, _CODES[dtype.kind], dtype.bits, ndim)


class Mode(IntEnum):
    IN_PLACE = 0
    COPIED = 1  # host arrays, to the device and back
    DRY_RUN = 2  # on a device that touches no memory


class _Variant(ctypes.Structure):
    _fields_ = (
        ("next", ctypes.c_void_p),
        ("key", ctypes.c_char_p),
        ("measure", ctypes.c_void_p),
        ("run", ctypes.c_void_p),
        ("device", ctypes.c_void_p),
        ("kernels", ctypes.POINTER(LoadedKernel)),
        ("written", ctypes.c_uint64),
        ("layout", ctypes.c_char_p),
        ("result_count", ctypes.c_int),
        ("mode", ctypes.c_int),
    )


class _VariantList(ctypes.Structure):
    _fields_ = (("first", ctypes.c_void_p), ("names", ctypes.POINTER(ctypes.c_char_p)))


@dataclass(frozen=True)
class HostFunction:
    image: bytes
    written: frozenset[int]  # the positions of the arguments that it may change
    results: tuple[t.DType, ...]
    returns_tuple: bool
    used: frozenset[int] = frozenset()  # those that it may read or change


def variant(
    key: Key, host: HostFunction, device: int, kernels: Sequence[LoadedKernel], mode: Mode
) -> _Variant:
    library = cc.load_library(host.image)
    formats = (
        "d" if x.is_float else "?7x" if x is t.bool_ else "Q" if x is t.uint64 else "q" for x in host.results
    )
    return _Variant(
        key=key.packed,
        measure=cc.address_of(library, "wf_measure"),
        run=cc.address_of(library, "wf_run"),
        device=device,
        kernels=(LoadedKernel * len(kernels))(*kernels),
        written=sum(1 << position for position in host.written),
        layout=(" " * host.returns_tuple + "".join(formats)).encode(),
        result_count=len(host.results),
        mode=mode,
    )


class Variants:
    """The compiled forms of one function. Native code picks among them, so a call costs little Python."""

    def __init__(self, names: Sequence[str]) -> None:
        self._list = _VariantList(None, (ctypes.c_char_p * len(names))(*(name.encode() for name in names)))
        self._variants: list[_Variant] = []
        self.written: frozenset[int] = frozenset()  # the arguments that any of them may change
        self.used: frozenset[int] = frozenset()  # or read
        self.returns_floats = self.writes_floats = False
        self.call: Callable[..., Reply] = _entry().wf_function(ctypes.addressof(self._list))
        """Takes a stream, or None for PyTorch's, and the arguments. `outcome` reads the bytes it gives.
        Whoever keeps it must keep this object too."""

    @property
    def gives_floats(self) -> bool:
        return self.returns_floats or self.writes_floats

    def add(
        self, key: Key, host: HostFunction, device: int, kernels: Sequence[LoadedKernel], mode: Mode
    ) -> None:
        self._variants.append(added := variant(key, host, device, kernels, mode))
        self.written |= host.written
        self.used |= host.used
        self.returns_floats |= any(x.is_float for x in host.results)
        written = (key.arguments[k] for k in host.written)
        self.writes_floats |= any(isinstance(x, ArrayKey) and x.dtype and x.dtype.is_float for x in written)
        _entry().wf_publish(ctypes.byref(self._list), ctypes.byref(added))


def outcome(reply: bytes) -> Any:
    """The call's results, or the `Key` of a variant that has yet to be compiled. Raises its error."""
    if reply[0] == ord("R"):
        layout, _, values = reply[1:].partition(b"\0")
        results = struct.unpack(layout, values)
        return results if layout.startswith(b" ") else results[0]
    if reply[0] == ord("K"):
        return Key.unpack(reply[1:])
    raise _ERRORS[reply[1] - 1](reply[2:].decode(errors="replace"))


class Lent:
    """An unknown library's array on a GPU."""

    def __init__(self, owner: Any) -> None:
        self.capsule, self.ordinal = owner.__dlpack__(), int(owner.__dlpack_device__()[1])


def reads_tensors(kind: type) -> bool:
    """Whether native code can read PyTorch's tensors itself, and so learn their stream and borrow memory."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return False
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")
    ctypes.c_void_p.in_dll(_entry(), "wf_pytorch").value = table
    return ctypes.c_uint32.from_address(table).value == 1  # its major version


@cache
def _entry() -> ctypes.PyDLL:
    flags = ["-O1", f"-DOBJECT_BYTES={object.__basicsize__}"]  # every first call waits for this to compile
    loaded = cc.runtime_library("python.c", "arguments.c", "entry.c", flags=flags)
    library = ctypes.PyDLL(loaded._name, handle=loaded._handle)  # whose functions keep the GIL
    library.wf_function.argtypes, library.wf_function.restype = [ctypes.py_object], ctypes.py_object
    ctypes.c_void_p.in_dll(library, "wf_ndarray").value = id(np.ndarray)
    ctypes.c_void_p.in_dll(library, "wf_storage_offset").value = id(_STORAGE_OFFSET)
    return library
