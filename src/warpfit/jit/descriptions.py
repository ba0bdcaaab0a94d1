"""Describing each library's arrays and streams to native code, where it cannot read them itself."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from warpfit.backends import ffi
from warpfit.errors import ArgumentError
from warpfit.ir import types as t
from warpfit.jit import jax_arrays
from warpfit.jit.arrays import MASKABLE, Library, known_dtype, require_unmasked, unsupported_dtype

if TYPE_CHECKING:
    from warpfit.backends.opencl import Buffers

Copies = dict[int, Any]  # by the id of the original, so that one passed twice has one copy

# NumPy's flags as bits: asking for them by name warns of what np.broadcast_arrays gives.
_ALIGNED, _WRITEABLE = 0x100, 0x400
_NUMPYS_OWN = {np.dtype(name) for name in t.BY_NAME if name != "bfloat16"}


def from_numpy(name: str, array: Any, copies: Copies) -> Any:
    """An array that the processor cannot read as it lies is replaced by one of `copies`."""
    if type(array) in MASKABLE:
        require_unmasked(name, array)
    flags = array.flags.num
    if type(array) is np.ndarray and flags & _ALIGNED and array.dtype in _NUMPYS_OWN:
        return array
    describe, read_only = _describer(name, array.dtype, array.ndim), not flags & _WRITEABLE
    if not (flags & _ALIGNED and array.dtype.isnative):
        array = copies.setdefault(id(array), np.array(array, array.dtype.newbyteorder("=")))
    return describe(array.ctypes.data, ffi.CPU, 0, read_only, *array.shape, *array.strides)


def check_copies(names: Sequence[str], args: Sequence[Any], copies: Copies, written: Collection[int]) -> None:
    """A copy no longer overlaps what its original did, which matters once either is written."""
    arrays = [(name, x) for name, x in zip(names, args, strict=True) if isinstance(x, np.ndarray)]
    for target in (args[k] for k in written if isinstance(args[k], np.ndarray)):
        for name, other in arrays:
            if (
                other is not target
                and {id(target), id(other)} & copies.keys()
                and np.shares_memory(target, other)
            ):
                raise ArgumentError(
                    f"{name} overlaps an argument that is written, and one of the two is unaligned or "
                    "byte-swapped, so they cannot be used in place; pass a copy of one"
                )


def copy_back(args: Sequence[Any], copies: Copies, written: Collection[int]) -> None:
    for target in (args[k] for k in written):
        if id(target) in copies and target.flags.writeable:
            np.asarray(target)[...] = copies[id(target)]


def from_cupy(name: str, array: Any, copies: Copies, read_only: bool = False) -> bytes:
    # CuPy's own DLPack export would tie its stream to the default one, which a graph capture forbids.
    memory, shape = array.data, array.shape
    describe = _describer(name, array.dtype, len(shape))
    return describe(memory.ptr, ffi.CUDA, memory.device_id, read_only, *shape, *array.strides)


def from_torch(name: str, tensor: Any, copies: Copies) -> bytes:
    """For a PyTorch that lacks DLPack's exchange API."""
    kind = ffi.CPU if tensor.is_cpu else ffi.CUDA if tensor.is_cuda and not _is_for_rocm() else -1
    describe, size = _describer(name, tensor.dtype, tensor.ndim), tensor.element_size()
    strides = (x * size for x in tensor.stride())
    is_freed = tensor.storage_offset() and not tensor.untyped_storage().nbytes()  # else its address is null
    address = 0 if is_freed else tensor.data_ptr()
    return describe(address, kind, tensor.device.index or 0, False, *tensor.shape, *strides)


def _is_for_rocm() -> bool:
    return sys.modules["torch"].version.hip is not None


def from_jax(name: str, array: Any, copies: Copies) -> Any:
    borrowed = jax_arrays.borrow(name, array)
    if isinstance(borrowed, np.ndarray):
        return from_numpy(name, borrowed, copies)
    return from_cupy(name, borrowed, copies, read_only=True)


def from_pyopencl(name: str, array: Any, buffers: Buffers) -> bytes:
    describe, address = _describer(name, array.dtype, array.ndim), buffers.address_of(array)
    return describe(address, ffi.OPENCL, buffers.ordinal, False, *array.shape, *array.strides)


@cache
def _describer(name: str, dtype: Any, ndim: int) -> Callable[..., bytes]:
    if (ours := known_dtype(dtype)) is None:
        raise unsupported_dtype(name, dtype)
    return ffi.array_describer(ours, ndim)


def torch_stream(tensor: Any) -> int | None:
    return sys.modules["torch"]._C._cuda_getCurrentRawStream(tensor.device.index) if tensor.is_cuda else None


def cupy_stream(array: Any) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(array.data.device_id).ptr)


CONVERTERS: dict[Library, Callable[[str, Any, Copies], Any]] = {
    "numpy": from_numpy,
    "torch": from_torch,
    "cupy": from_cupy,
    "jax": from_jax,
}
# A call runs on the stream of the first of these that it has an array of.
STREAMS: dict[Library, Callable[[Any], int | None]] = {"torch": torch_stream, "cupy": cupy_stream}
