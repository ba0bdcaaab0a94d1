"""`@wf.fuse` and `wf.compute`."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import update_wrapper
from itertools import chain, repeat
from typing import Any, Generic, ParamSpec

from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.fusion.indexing import with_rank
from warpfit.fusion.launches import StageProgram, execute
from warpfit.fusion.traced import Trace, Traced
from warpfit.fusion.varying import plain, varying
from warpfit.jit import jax_arrays
from warpfit.jit.arrays import library_of
from warpfit.jit.build import Build
from warpfit.jit.compiled import Compiled
from warpfit.jit.pickling import Picklable, Recipe
from warpfit.language.context import tracing
from warpfit.ops.arguments import integer, scalar_if_numpy
from warpfit.plan import Chip

P = ParamSpec("P")


class Fused(Picklable, Generic[P]):
    """The function is traced at every call, so nothing that it captures can go stale."""

    def __init__(self, function: Callable[P, Any]) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"wf.fuse takes a function, not a {type(function).__name__}")
        update_wrapper(self, function)
        self.function, self.name = function, getattr(function, "__name__", "fused").strip("<>")
        code = getattr(function, "__code__", None)
        self._parameters = code.co_varnames[: code.co_argcount] if code else ()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        if isinstance(trace := tracing.get(), Trace):
            return self._inline(trace, args, kwargs)
        return self._run(StageProgram.run, args, kwargs)

    def compile(self, *args: Any, target: str | Chip | None = None, **kwargs: Any) -> Compiled:
        """Compiles for arguments like these, and runs nothing. It needs no GPU."""
        builds: list[Build] = []
        self._run(lambda program, passed: builds.append(program.build(passed, target)), args, kwargs)
        if not builds:
            raise ArgumentError(f"{self.name} returns no array, so there is nothing to compile; return one")
        return Compiled(*builds)

    def _recipe(self) -> Recipe:
        return (self.function,), {}

    def _inline(self, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Within another fused function too, it writes no argument and its results are its own."""
        args, kwargs = _map(lambda x: trace.argument("", x) if isinstance(x, Traced) else x, (args, kwargs))
        return _map(lambda x: x.copy() if isinstance(x, Traced) else x, self.function(*args, **kwargs))

    def _run(self, start: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        trace, outputs = Trace(), list[int]()

        def enter(name: str, argument: Any) -> Any:
            return _map(lambda x: trace.argument(name, x) if library_of(type(x)) else varying(x), argument)

        def collect(result: Any) -> Any:
            if isinstance(result, Traced):
                outputs.append(trace.output(trace.traced(result).number, len(outputs)))
            elif library := library_of(type(result)):  # which may be an argument, or be returned twice
                return result.clone() if library == "torch" else result.copy()
            return result

        token = tracing.set(trace)
        try:
            names = chain(self._parameters, repeat("argument"))
            result = self.function(
                *map(enter, names, args), **{name: enter(name, x) for name, x in kwargs.items()}
            )
            result = _map(collect, result)
        finally:
            tracing.reset(token)
        results = execute(self.name, trace, outputs, start)
        if trace.borrowed:
            results = jax_arrays.give_back(results, trace.borrowed[0])
        arrays = map(scalar_if_numpy, results)
        return _map(lambda x: next(arrays) if isinstance(x, Traced) else plain(x), result)


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    """Reaches into tuples, lists and dictionaries."""
    if isinstance(value, dict):
        changed = copy(value)
        changed.update({key: _map(change, item) for key, item in value.items()})
        return changed
    if type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_make")):
        return getattr(value, "_make", type(value))([_map(change, item) for item in value])
    return change(value)


def fuse(function: Callable[P, Any], /) -> Fused[P]:
    """Makes a function of arrays run in as few launches as its reductions allow."""
    return Fused(function)


def compute(shape: Any, element: Callable[..., Any]) -> Any:
    """In a fused function: the array whose item at `i, j, ...` is `element(i, j, ...)`.

    A tuple of items gives a tuple of arrays. A computed subscript out of bounds is an error.
    """
    trace = Trace.current("wf.compute")
    extents = [integer("an extent", x) for x in (shape if isinstance(shape, (tuple, list)) else [shape])]
    if min(extents, default=0) < 0:
        raise ArgumentError(f"the shape {tuple(extents)} has a negative extent; pass lengths")
    outer, was_vacuous = trace.open_axes, trace.is_vacuous
    trace.is_vacuous |= 0 in extents
    hidden = trace.open_axes = outer + len(extents)

    def array_of(item: Any) -> Traced:
        value = trace.traced(item)
        number = with_rank(trace, value.element, hidden, value.ndim)
        rank, own = hidden + value.ndim, trace.nodes[number].shape
        whole = (*((1,) * (rank - len(own)) + own)[:outer], *extents, *value.extents)
        array = Traced(trace, trace.arrange(number, range(rank - len(own), rank), whole), outer)
        array.depth = outer
        return array

    try:
        indices = [Traced(trace, trace.index(outer + k, x, hidden), hidden) for k, x in enumerate(extents)]
        return _map(array_of, element(*indices))
    finally:
        trace.open_axes, trace.is_vacuous = outer, was_vacuous
