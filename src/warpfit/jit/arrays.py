"""The callers' array libraries. Only NumPy is imported: an argument's own library is loaded already."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from itertools import accumulate, pairwise
from operator import methodcaller
from typing import Any, Literal, NamedTuple

import numpy as np

from warpfit.errors import ArgumentTypeError
from warpfit.ir import types as t
from warpfit.jit import jax_arrays, opencl_arrays
from warpfit.language.captures import is_ours

Library = Literal["numpy", "torch", "cupy", "jax", "pyopencl.array"]
LIBRARIES = "NumPy, PyTorch, CuPy, JAX or pyopencl"
_CLASSES: list[tuple[Library, str, str]] = [
    ("jax", "jax", "Array"),
    ("jax", "jax.core", "Tracer"),
    ("numpy", "numpy", "ndarray"),
    ("torch", "torch", "Tensor"),
    ("cupy", "cupy", "ndarray"),
    ("pyopencl.array", "pyopencl.array", "Array"),
]
_HARMLESS = {
    "__module__", "__doc__", "__dict__", "__new__", "__init__", "__repr__", "__str__", "__hash__",
    "__array_finalize__", "__array_wrap__", "__array_priority__",
    "__reduce__", "__reduce_ex__", "__setstate__", "__class_getitem__",
}  # fmt: skip
LARGE_BYTES = 1 << 22
DTYPES: dict[Any, t.DType] = {x: x for x in t.BY_NAME.values()}  # and each library's, once they are met
PLAIN: set[type] = set()  # the classes of array that an operator has taken with no conversion
MASKABLE: set[type] = set()
_libraries: dict[type, Library | None] = {}


class Derivation(NamedTuple):
    """`make(source)` gives an array like this one."""

    array: Any
    make: Callable[[Any], Any]
    source: Any
    is_view: bool


derivations: ContextVar[list[Any] | None] = ContextVar(
    "derivations", default=None
)  # while a call is recorded


def library_of(kind: type) -> Library | None:
    if kind not in _libraries:
        found = (x for x, module, name in _CLASSES if issubclass(kind, jax_arrays.loaded_class(module, name)))
        library = next(found, None)
        if library in ("numpy", "cupy") and kind is not sys.modules[library].ndarray:
            _require_plain_meaning(kind, sys.modules[library].ndarray)
        _libraries[kind] = library
    return _libraries[kind]


def _require_plain_meaning(kind: type, plain: type) -> None:
    """A subclass that redefines what an array does may mean more than its elements: a mask, or a unit."""
    known = (*plain.__mro__, np.memmap, np.matrix, np.recarray, np.ma.MaskedArray)
    own = (base for base in kind.__mro__ if base not in known)
    redefined = {name for base in own for name in vars(base) if hasattr(plain, name)} - _HARMLESS
    if redefined and not is_ours(kind.__module__):
        raise ArgumentTypeError(
            f"a {kind.__name__} may mean more than the values in its memory; "
            "pass its plain values, as numpy.asarray gives them"
        )
    if issubclass(kind, np.ma.MaskedArray):
        MASKABLE.add(kind)


def require_unmasked(name: str, array: Any) -> None:
    if np.ma.is_masked(array):
        raise ArgumentTypeError(
            f"{name} is a MaskedArray that hides some of its values; pass .filled(value) or .compressed()"
        )


def is_opencl(array: Any) -> bool:
    return library_of(type(array)) == "pyopencl.array"


def unsupported_dtype(name: str, dtype: object = "a dtype that kernels lack") -> ArgumentTypeError:
    return ArgumentTypeError(f"{name} holds {dtype}; convert it to one of {', '.join(t.BY_NAME)}")


def remedy_for(kind: type) -> str:
    return getattr(kind, "remedy_as_argument", "convert it with numpy.asarray")


def dtype_of(name: str, array: Any) -> t.DType:
    if _libraries.get(kind := type(array)) and kind not in MASKABLE and (dtype := known_dtype(array.dtype)):
        return dtype
    if library_of(type(array)) is None:
        raise ArgumentTypeError(
            f"{name} is a {type(array).__name__}, not a {LIBRARIES} array; {remedy_for(type(array))}"
        )
    if kind in MASKABLE:
        require_unmasked(name, array)
    dtype = known_dtype(array.dtype)
    if dtype is None:
        raise unsupported_dtype(name, array.dtype)
    return dtype


def translate_dtype(dtype: Any) -> t.DType:
    """From wf's, any library's or Python's, or from a name."""
    if isinstance(dtype, t.DType):
        return dtype
    try:
        ours = known_dtype(np.dtype(dtype) if isinstance(dtype, type) else dtype)
    except TypeError:
        ours = None
    if ours is None:
        raise ArgumentTypeError(
            f"{dtype!r} is not a dtype that kernels have; use one of {', '.join(t.BY_NAME)}"
        )
    return ours


def strides_of(array: Any) -> tuple[int, ...]:
    """In elements."""
    if library_of(type(array)) == "torch":
        return tuple(array.stride())
    return tuple(stride // array.dtype.itemsize for stride in array.strides)


def known_dtype(dtype: Any) -> t.DType | None:
    if dtype not in DTYPES:
        name = dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
        return DTYPES.setdefault(dtype, t.BY_NAME[name]) if name in t.BY_NAME else None
    return DTYPES[dtype]


def empty_like(array: Any, shape: int | tuple[int, ...], dtype: t.DType) -> Any:
    """An uninitialised array of the same library, on the same device."""
    fresh = _empty(array, shape, dtype)
    if (noted := derivations.get()) is not None:
        noted.append(Derivation(fresh, _allocator(array, shape, dtype), array, is_view=False))
    return fresh


def _empty(array: Any, shape: int | tuple[int, ...], dtype: t.DType) -> Any:
    library = _libraries.get(type(array)) or library_of(type(array))
    if library == "torch":
        # Given by position, a tuple takes PyTorch a third longer to parse.
        tensor = array.new_empty(
            size=shape if isinstance(shape, (tuple, list)) else (shape,), dtype=_in_torch(dtype)
        )
        if tensor.is_cpu and type(tensor) is sys.modules["torch"].Tensor and tensor.nbytes >= LARGE_BYTES:
            _ask_for_huge_pages(tensor.data_ptr(), tensor.nbytes)
        return tensor
    if library == "cupy":
        with array.device:
            return sys.modules["cupy"].empty(shape, _in_numpy(dtype))
    if library == "pyopencl.array":
        return opencl_arrays.empty(array, shape, _in_numpy(dtype))
    if type(array) is jax_arrays.Borrowed:
        return jax_arrays.empty(shape, _in_numpy(dtype))
    return np.empty(shape, _in_numpy(dtype))


def _ask_for_huge_pages(address: int, size: int) -> None:
    """As NumPy does and PyTorch does not. Faults on small pages take longer than most kernels do."""
    if advice := getattr(mmap, "MADV_HUGEPAGE", None):
        skipped = -address % mmap.PAGESIZE
        ctypes.pythonapi.madvise(ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped), advice)


def _allocator(like: Any, shape: int | tuple[int, ...], dtype: t.DType) -> Callable[[Any], Any]:
    """The quickest `empty_like` for any array of this class."""
    size = shape if isinstance(shape, (tuple, list)) else (shape,)
    if library_of(type(like)) == "torch" and math.prod(size) * dtype.itemsize < LARGE_BYTES:
        return methodcaller("new_empty", size=size, dtype=_in_torch(dtype))
    if type(like) is np.ndarray:
        in_numpy = _in_numpy(dtype)
        return lambda _: np.empty(size, in_numpy)
    return partial(_empty, shape=shape, dtype=dtype)


def from_host(like: Any, values: Any) -> Any:
    """A NumPy array's elements, in the library and on the device of `like`."""
    library = library_of(type(like))
    if library == "torch":
        return sys.modules["torch"].from_numpy(values).to(like.device)
    if library == "numpy":
        return values
    result = _empty(like, values.shape, dtype_of("the array", values))  # a replay would not fill it
    result.set(values)
    return result


def to_list(array: Any) -> Any:
    return (array.get() if is_opencl(array) else array).tolist()


@cache
def _in_torch(dtype: t.DType) -> Any:
    return getattr(sys.modules["torch"], str(translate_dtype(dtype)))


@cache
def _in_numpy(dtype: t.DType) -> Any:
    return np.dtype(str(translate_dtype(dtype)))


def shortened(fresh: Any, count: int) -> Any:
    """The start of what `empty_like` gave. PyTorch resizes a tensor in a third of the time that it slices."""
    return fresh.resize_(count) if _libraries.get(type(fresh)) == "torch" else fresh[:count]


@lru_cache
def carving_tools(kind: type) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`split(fresh, lengths)` and `shaped(part, *shape)`, for a 1-D array that `empty_like` gave.

    PyTorch's are quicker than its views, and safe because nothing else refers to the whole.
    """
    methods: Any = kind
    if library_of(kind) == "torch":
        return methods.unsafe_split_with_sizes, methods.resize_

    def split(fresh: Any, lengths: Sequence[int]) -> list[Any]:
        return [fresh[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]

    return split, methods.reshape


def viewed(array: Any, make: Callable[[Any], Any]) -> Any:
    """`make(array)`, which a replay can repeat."""
    view = make(array)
    if view is not array and (noted := derivations.get()) is not None:
        noted.append(Derivation(view, make, array, is_view=True))
    return view


def permuted(array: Any, order: tuple[int, ...]) -> Any:
    if list(order) == sorted(order):
        return array
    return viewed(
        array, methodcaller("permute" if library_of(type(array)) == "torch" else "transpose", order)
    )


def merged(array: Any, shape: tuple[int, ...]) -> Any:
    """A view in which neighbouring axes have become one. Their strides must allow it."""
    if array.shape == shape:
        return array
    if is_opencl(array):
        return viewed(array, lambda x: opencl_arrays.merged(x, shape))
    return viewed(array, methodcaller("reshape", *shape or [()]))
