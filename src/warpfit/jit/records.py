"""Records as arguments from Python. Each travels as its numbers and arrays, and is rebuilt inside."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from warpfit.backends import ffi
from warpfit.jit.arrays import library_of
from warpfit.jit.dispatch import Dispatcher, Host
from warpfit.language import values as v
from warpfit.language.captures import fingerprint, same
from warpfit.language.context import Context
from warpfit.language.definitions import Expected
from warpfit.language.launches import Block
from warpfit.language.records import as_named_tuple
from warpfit.language.structs import Complex, ComplexArray, StructuredArray
from warpfit.language.values import Value

MOST_LAYOUTS = 256
_PASSED = object()  # stands for a number or an array, in a layout


def as_record(value: Any, expected: Expected = "anything") -> Any:
    """Nested tuples, where it is any kind of record. What is left is a number, an array or a constant."""
    if library_of(type(value)):
        if names := getattr(value.dtype, "names", None):
            columns = tuple(as_record(np.asarray(value)[name]) for name in names)
            return StructuredArray(names, columns, (None,) * value.ndim)
        is_complex = getattr(value.dtype, "kind", None) == "c" or getattr(value.dtype, "is_complex", False)
        return ComplexArray(value.real, value.imag) if is_complex else value
    if hasattr(value, "__dlpack__"):
        if (device := value.__dlpack_device__()[0]) == ffi.CPU:
            return as_record(np.from_dlpack(value))
        return ffi.Lent(value) if device == ffi.CUDA else value
    if expected != "anything":
        return value
    if isinstance(value, (complex, np.complexfloating)):
        return Complex(value.real, value.imag)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (getattr(value, x.name) for x in dataclasses.fields(value))
        return tuple.__new__(as_named_tuple(type(value)), map(as_record, fields))
    if isinstance(value, tuple):
        return v.like(value, [*map(as_record, v.fields(value))])
    return tuple(map(as_record, value)) if isinstance(value, list) else value


def _is_passed(leaf: Any) -> bool:
    return isinstance(leaf, (numbers.Real, np.bool_, ffi.Lent)) or library_of(type(leaf)) is not None


class Spreader(Dispatcher):
    """Passes a call that has records to a dispatcher for their layout."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._by_layout: dict[Any, tuple[_SpreadHost, Dispatcher]] = {}

    @property
    def written(self) -> set[str]:
        return super().written | {x.owners[k] for x, y in list(self._by_layout.values()) for k in y.written}

    def spread(self, args: tuple[Any, ...]) -> tuple[Dispatcher, tuple[Any, ...]] | None:
        kinds = self._host.expected.values()
        records = [x if y == "const" else as_record(x, y) for x, y in zip(args, kinds, strict=True)]
        layouts, passed = [], list[Any]()
        for record, kind in zip(records, kinds, strict=True):
            if isinstance(record, tuple) and (
                kind == "anything" or type(record) in (ComplexArray, StructuredArray)
            ):
                layouts.append(v.map_leaves(lambda x, _: _PASSED if _is_passed(x) else x, record))
                passed += filter(_is_passed, v.leaves(record))
            else:
                layouts.append(_PASSED)
                passed.append(record)
        if all(x is _PASSED for x in layouts) and all(x is y for x, y in zip(args, passed, strict=True)):
            return None
        known = self._by_layout.get(key := fingerprint(layout := tuple(layouts)))
        # An earlier caller's constants may have been changed in place since they gave it its key.
        if not known or (known[0].has_constants and not same(known[0].subject[1], layout)):
            if len(self._by_layout) >= MOST_LAYOUTS:
                self._by_layout.clear()
            host = _SpreadHost(self._host, layout)
            known = self._by_layout[key] = host, Dispatcher(host)
        return known[1], tuple(passed)


class _SpreadHost:
    def __init__(self, whole: Host, layouts: tuple[Any, ...]) -> None:
        self.name, self.subject, self._whole = whole.name, (whole.subject, layouts), whole
        self._layouts = dict(zip(whole.expected, layouts, strict=True))
        self.has_constants = any(x is not _PASSED for x in v.leaves(layouts))
        self.expected: dict[str, Expected] = {}
        self.owners: dict[str, str] = {}  # the parameter that each part belongs to
        for name, layout in self._layouts.items():
            parts = [*_names(name, layout)]
            self.expected |= dict.fromkeys(parts, whole.expected[name] if layout is _PASSED else "anything")
            self.owners |= dict.fromkeys(parts, name)

    def in_order(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return args

    def lower_host(self, cx: Context, arguments: dict[str, Value], block: Block) -> Value:
        others = {name: x for name, x in arguments.items() if name not in self.expected}
        parts = (arguments[name] for name in self.expected)

        def part(leaf: Any, _: v.Path) -> Value:
            return next(parts) if leaf is _PASSED else cx.resolve(cx.unit.captures.contents(leaf))

        return self._whole.lower_host(
            cx, {k: v.map_leaves(part, x) for k, x in self._layouts.items()} | others, block
        )


def _names(name: str, layout: Any) -> Iterator[str]:
    if isinstance(layout, StructuredArray):
        for field, column in zip(layout.names, layout.columns, strict=True):
            yield from _names(f"{name}[{field!r}]", column)
    elif isinstance(layout, tuple):
        for k, item in enumerate(v.fields(layout)):
            yield from _names(
                f"{name}.{layout._fields[k]}" if hasattr(layout, "_fields") else f"{name}[{k}]", item
            )
    elif layout is _PASSED:
        yield name
