"""From Python's objects to what the native entry takes. The way is worked out once for each list of types."""

from __future__ import annotations

import numbers
import reprlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from warpfit.backends import cuda, ffi
from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.ir import types as t
from warpfit.jit import arrays, descriptions, jax_arrays, opencl_arrays
from warpfit.language.definitions import Expected

Converter = Callable[[Any, descriptions.Copies], Any]
Bound = Callable[..., ffi.Reply]


def adapt(variants: ffi.Variants, expected: dict[str, Expected], kinds: Sequence[type]) -> Bound:
    """A call of the variants that takes Python arguments of these types."""
    if len(kinds) > ffi.MAX_ARGUMENTS:
        raise ArgumentError(
            f"a call takes at most {ffi.MAX_ARGUMENTS} run-time arguments; gather some in an array"
        )
    converters = [
        _converter(*parameter, kind) for parameter, kind in zip(expected.items(), kinds, strict=True)
    ]
    libraries = [arrays.library_of(kind) for kind in kinds]
    in_buffers = {k: name for k, name in enumerate(expected) if libraries[k] == "pyopencl.array"}
    needed = [(position, convert) for position, convert in enumerate(converters) if convert]
    call = _on_their_queue(variants.call, in_buffers) if in_buffers else variants.call
    if ffi.Lent in kinds:
        call = _between_waits(call)
    converting = _converting(variants, call, list(expected), needed, libraries)
    if "jax" in libraries:
        return _then_waiting(converting, libraries.index("jax"))
    if all(kinds[k] is np.ndarray for k, _ in needed):
        return _unless_odd(call, converting) if needed else partial(call, None)
    return converting


def flag(name: str, value: Any) -> bool:
    """Anything else is most likely another parameter's value, in the wrong place."""
    if not isinstance(value, (bool, np.bool_)):
        raise ArgumentTypeError(f"{name} is {reprlib.repr(value)}; pass True or False")
    return bool(value)


def kept_dtypes(expected: dict[str, Expected], kinds: Sequence[type]) -> dict[int, t.DType]:
    """By position, those of the NumPy scalars that no annotation converts. They travel as plain numbers."""
    kept = {}
    for position, (wanted, kind) in enumerate(zip(expected.values(), kinds, strict=True)):
        if issubclass(kind, np.number):
            dtype = t.float64 if kind is np.longdouble else t.BY_NAME.get(np.dtype(kind).name)
            if dtype and (wanted == "anything" or (wanted is t.weak_float and dtype is t.float64)):
                kept[position] = dtype
    return kept


def _converting(
    variants: ffi.Variants,
    call: Bound,
    names: list[str],
    needed: list[tuple[int, Converter]],
    libraries: list[arrays.Library | None],
) -> Bound:
    owner = next((x for x in descriptions.STREAMS if x in libraries), None)
    first, stream_of = (libraries.index(owner), descriptions.STREAMS[owner]) if owner else (0, None)

    def converted(*args: Any) -> ffi.Reply:
        native = list(args)
        copies: descriptions.Copies = {}
        for position, convert in needed:
            native[position] = convert(args[position], copies)
        stream = stream_of(args[first]) if stream_of else None
        if not copies:
            return call(stream, *native)
        descriptions.check_copies(names, args, copies, variants.written)
        reply = call(stream, *native)
        descriptions.copy_back(args, copies, variants.written)
        return reply

    return converted


def _unless_odd(call: Bound, converting: Bound) -> Bound:
    """Native code reads most of NumPy's arrays as they are."""

    def tried(*args: Any) -> ffi.Reply:
        reply = call(None, *args)
        return converting(*args) if reply is NotImplemented else reply

    return tried


def _then_waiting(call: Bound, position: int) -> Bound:
    def waited(*args: Any) -> ffi.Reply:
        reply = call(*args)
        jax_arrays.wait_for(jax_arrays.borrow("the array", args[position]))
        return reply

    return waited


def _between_waits(call: Bound) -> Bound:
    """Nobody knows on which stream a lent array is being written, or will be read."""

    def waited(stream: int | None, *args: Any) -> ffi.Reply:
        ordinal = next(x.ordinal for x in args if isinstance(x, ffi.Lent))
        cuda.synchronize(ordinal)
        reply = call(stream, *(x.capsule if isinstance(x, ffi.Lent) else x for x in args))
        cuda.synchronize(ordinal)
        return reply

    return waited


def _on_their_queue(call: Bound, names: dict[int, str]) -> Bound:
    """`names` are those of pyopencl's arrays, by position."""
    from warpfit.backends.opencl import Buffers

    def queued(_: None, *args: Any) -> ffi.Reply:
        buffers = Buffers(opencl_arrays.queue_of(list(names.values()), [args[k] for k in names]))
        native = [
            descriptions.from_pyopencl(names[k], x, buffers) if k in names else x for k, x in enumerate(args)
        ]
        return call(buffers.as_stream(), *native)

    return queued


def _converter(name: str, expected: Expected, kind: type) -> Converter | None:
    if library := arrays.library_of(kind):
        is_native = library == "pyopencl.array" or (library == "torch" and ffi.reads_tensors(kind))
        return None if is_native else partial(descriptions.CONVERTERS[library], name)
    if (
        isinstance(expected, t.DType)
        and expected.is_integer
        and not expected.weak
        and issubclass(kind, numbers.Integral)
    ):
        return partial(_sized_integer, name, expected)
    if kind in (int, float, bool, type(None), ffi.Lent):
        return None
    if expected == "anything" and issubclass(kind, np.unsignedinteger):
        return partial(_sized_integer, name, t.uint64)
    for python, family in ((bool, np.bool_), (int, numbers.Integral), (float, numbers.Real)):
        if issubclass(kind, family):
            return lambda value, _, python=python: python(value)  # type: ignore[misc]
    remedy = (
        arrays.remedy_for(kind)
        if expected == "array"
        else "annotate it wf.Const if it is a compile-time value"
    )
    raise ArgumentTypeError(
        f"{name} is a {kind.__name__}, not a number or a {arrays.LIBRARIES} array; {remedy}"
    )


def _sized_integer(name: str, dtype: t.DType, value: Any, _: object) -> t.Number:
    if not dtype.min <= int(value) <= dtype.max:
        raise ArgumentError(
            f"{name} is {value}, which does not fit in {dtype}; annotate it with a wider type"
        )
    return t.convert(int(value), t.int64)
