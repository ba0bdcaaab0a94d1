"""Noting the calls of operators and adapters that a script makes, to repeat them dry at every length."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any

from warpfit.derived.door import Adapter
from warpfit.derived.examples import LENGTHS, ArraySpec, Template, examples_of
from warpfit.derived.operators import Operator
from warpfit.derived.stand_ins import Layout, Lengths, stand_ins
from warpfit.jit import targets
from warpfit.jit.arrays import PLAIN, library_of
from warpfit.jit.dry_runs import Warmer
from warpfit.jit.tensors import is_wrapper
from warpfit.language.captures import fingerprint

_FEW = (0, 1, 3, 16)  # each lays an array out in its own way

Place = tuple[str, int | None]  # a parameter, and an item of it if that is a tuple, as `out` may be


@dataclass(frozen=True)
class Call:
    """It holds none of the script's arrays, only their layouts."""

    function: Adapter
    target: targets.Target
    options: dict[str, Any]
    layouts: dict[Place, Layout]

    @staticmethod
    def of(function: Adapter, given: dict[str, Any]) -> Call | None:
        """None if it is only being traced, or runs where no binaries are kept."""
        arrays, options = _split(function, given)
        if not arrays or not all(map(_is_concrete, arrays.values())):
            return None
        target = targets.chosen.get() or targets.default_target() or _home_of(next(iter(arrays.values())))
        if target.backend not in ("cpu", "cuda"):
            return None
        labels, owners = _labels(function, arrays), dict[int, int]()
        layouts = {place: Layout.of(x, labels[place], owners) for place, x in arrays.items()}
        return Call(function, target, options, layouts)

    @property
    def lengths(self) -> dict[Hashable, int]:
        return {x.label: x.extent for y in self.layouts.values() for x in y.axes if x.label is not None}

    @property
    def kind(self) -> Hashable:
        """Equal for calls that need the same code, at one length or another."""
        alike = {label: n if n < 2 else 16 + math.gcd(n, 16) for label, n in self.lengths.items()}
        layouts = tuple((place, x.resized(alike)) for place, x in self.layouts.items())
        is_const = {name: x == "const" for name, x in self.function.expected.items()}
        # A threshold that changes with every frame is not compiled in.
        options = [float if type(x) is float and not is_const.get(k) else x for k, x in self.options.items()]
        return self.function.id, self.target, layouts, fingerprint(options)

    def warm(self, warmer: Warmer, target: targets.Target | None = None) -> None:
        """At each length of each axis, and at each mix of short first axes."""
        target, is_adapter = target or self.target, not isinstance(self.function, Operator)
        named = {n for x in examples_of(self.function) for n in x.choices.values() if type(n) is int}
        first = [*{x.axes[0].label for x in self.layouts.values() if x.axes} - {None}]
        # An adapter's first axis is its images, which Python loops over.
        long = [label for label in self.lengths if not (is_adapter and label in first)]
        sizes = [{label: n} for label in long for n in sorted({*LENGTHS, *named})]
        sizes += [dict(zip(first, few, strict=True)) for few in product(_FEW, repeat=len(first))]
        # Its Python may also read how many boxes one program found, and pass that many to the next.
        for size, found in product(sizes, _FEW if is_adapter else [0]):
            warmer.attempt(partial(self._make, size), target, found)
        for found in LENGTHS if is_adapter else ():
            warmer.attempt(partial(self._make, {}), target, found)

    def _make(self, lengths: Lengths) -> None:
        given, arrays = dict(self.options), stand_ins([x.resized(lengths) for x in self.layouts.values()])
        for (name, item), array in zip(self.layouts, arrays, strict=True):
            given[name] = array if item is None else (*given.get(name, ()), array)
        self.function.run(given)


@contextmanager
def recording() -> Iterator[dict[Hashable, Call]]:
    """Gathers the distinct calls of every thread. It must begin before the process has made any.

    It wraps the long way in and keeps the quick way shut, so that calls at other times test nothing for it.
    """
    calls: dict[Hashable, Call] = {}

    def noting(run: Callable[..., Any]) -> Callable[..., Any]:
        def noted(function: Adapter, given: dict[str, Any]) -> Any:
            PLAIN.clear()
            result = run(function, given)  # first, since a call that is refused needs no code
            # An earlier call's options may have been changed in place since they gave it its key.
            if (call := Call.of(function, given)) and calls.setdefault(kind := call.kind, call).kind != kind:
                calls[kind] = call
            return result

        return noted

    # Only the operator's sees `out`, and only the adapter's sees the calls that torch.compile makes.
    originals: dict[Any, Callable[..., Any]] = {Adapter: Adapter.run, Operator: Operator.run}
    PLAIN.clear()
    try:
        for kind, run in originals.items():
            kind.run = noting(run)
        yield calls
    finally:
        for kind, run in originals.items():
            kind.run = run


@cache
def _specs(function: Adapter, rows: bool = False) -> dict[str, ArraySpec]:
    arguments = Template.of(function, rows=rows).arguments
    return {name: x for name, x in arguments.items() if isinstance(x, ArraySpec)}


def _split(function: Adapter, given: dict[str, Any]) -> tuple[dict[Place, Any], dict[str, Any]]:
    """The arrays, and the other arguments. Containers are copied, since the script may change them."""
    names = {*(function.arrays_among(given) if isinstance(function, Operator) else _specs(function)), "out"}
    arrays: dict[Place, Any] = {}
    for name, x in given.items():
        if name in names and isinstance(x, (tuple, list)):
            # After its first item, an adapter's list holds whatever else a model returned.
            arrays |= {(name, k): item for k, item in enumerate(x if name == "out" else x[:1])}
        elif name in names and x is not None:
            arrays[name, None] = x
    others = ((k, x) for k, x in given.items() if k not in names)
    return arrays, {k: x.copy() if type(x) in (list, dict, set) else x for k, x in others}


def _labels(function: Adapter, arrays: dict[Place, Any]) -> dict[Place, list[Hashable | None]]:
    """An axis has its name in the template. Failing that, it goes with the axes of the same extent."""
    labels: dict[Place, list[Hashable | None]] = {}
    by_extent: dict[int, Hashable] = {}
    templates = _specs(function), _specs(function, rows=True)
    for (name, item), array in arrays.items():
        for spec in (x[name] for x in templates if name in x and len(x[name].shape) == array.ndim):
            # A number is a rule in an operator's template, and only an example in an adapter's.
            is_strict = isinstance(function, Operator)
            labels[name, item] = [
                None if is_strict and isinstance(x, int) else str(x or f"{name} {k}")
                for k, x in enumerate(spec.shape)
            ]
            by_extent = {n: x for n, x in zip(array.shape, labels[name, item], strict=True) if x} | by_extent
    for place, array in arrays.items():
        if place not in labels:
            free = array.ndim if place[0] in templates[0] else 1  # with no template, only the first axis
            labels[place] = [by_extent.get(n, n if k < free else None) for k, n in enumerate(array.shape)]
    return labels


def _is_concrete(array: Any) -> bool:
    if (library := library_of(type(array))) == "torch":
        return not (is_wrapper(array) or array.is_meta)
    return library in ("numpy", "cupy")


def _home_of(array: Any) -> targets.Target:
    if library_of(type(array)) == "cupy":
        return targets.parse_target(f"cuda:{array.device.id}")
    return targets.parse_target(str(array.device) if getattr(array, "is_cuda", False) else "cpu")
