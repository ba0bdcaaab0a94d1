"""`@wf.fuse` and `wf.compute`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, partial, update_wrapper
from itertools import chain, repeat
from typing import Any, ClassVar, Generic, ParamSpec
from weakref import WeakValueDictionary

from warpfit.derived.replays import Replay, is_due, with_replay
from warpfit.derived.results import Result, scalar_if_numpy
from warpfit.errors import ArgumentError, ArgumentTypeError, CompileError
from warpfit.fusion.gradients import pull_back
from warpfit.fusion.guards import is_self_contained, key_of
from warpfit.fusion.indexing import with_rank
from warpfit.fusion.launches import execute
from warpfit.fusion.lengths import Lengths, is_known
from warpfit.fusion.programs import lower_fused
from warpfit.fusion.traced import Trace, Traced
from warpfit.fusion.varying import plain, varying
from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.view import View
from warpfit.jit import jax_arrays
from warpfit.jit.arrays import dtype_of, library_of
from warpfit.jit.compiled import Compiled
from warpfit.jit.dry_runs import builds_of
from warpfit.jit.pickling import Picklable, Recipe
from warpfit.jit.tensors import is_differentiated, is_recorded, needs_an_op
from warpfit.language.captures import Captures
from warpfit.language.context import Callee, Context, tracing
from warpfit.language.definitions import Definition
from warpfit.language.values import Value
from warpfit.plan import Chip

P = ParamSpec("P")
Args = tuple[Any, ...]
Keywords = dict[str, Any]

CALLS_AFTER_A_CHANGE = 16  # before the next recording, which is wasted if a capture keeps changing
_ARRAY = object()


class Fused(Picklable, Callee, Generic[P]):
    """What `wf.fuse` gives. A call traces the function, unless the trace is certain to be an earlier one."""

    noun = "a fused function"
    by_id: ClassVar[WeakValueDictionary[str, Any]] = WeakValueDictionary()

    def __init__(self, function: Callable[P, Any]) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"wf.fuse takes a function, not a {type(function).__name__}")
        update_wrapper(self, function)
        self.function, self.name = function, getattr(function, "__name__", "fused").strip("<>")
        code = getattr(function, "__code__", None)
        self._parameters, self.id = code.co_varnames[: code.co_argcount] if code else (), hex(id(self))
        self.by_id[self.id] = self
        self.replays: dict[Any, tuple[Captures, Replay] | bool | None] = {}
        self._calls_to_wait = 0

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any:
        if (is_watched := is_recorded()) and needs_an_op(_leaves((args, kwargs))):
            from warpfit.fusion import torch_ops

            return torch_ops.as_op(self, args, kwargs)
        if (trace := tracing.get()) is not None and isinstance(trace, Trace):
            return self._inline(trace, args, kwargs)
        arrays: list[Any] = []
        key = None if is_watched else key_of(args, kwargs, arrays)
        if type(found := self.replays.get(key)) is tuple:
            if (result := found[1](*arrays)) is not NotImplemented:
                return result
            if found[0].changed():
                self.replays[key], self._calls_to_wait = False, CALLS_AFTER_A_CHANGE
        if key is None or is_differentiated(arrays):
            return self.run(args, kwargs)
        self._calls_to_wait -= 1
        if self._calls_to_wait > 0 or not is_due(self.replays, key):
            return self.run(args, kwargs)
        self.replays[key] = None
        return self._run_recording(key, arrays, args, kwargs)

    def compile(self, *args: Any, target: str | Chip | None = None, **kwargs: Any) -> Compiled:
        """Compiles for arguments like these, and runs nothing. It needs no GPU."""
        from warpfit.fusion.exporting import export_fused

        builds = builds_of(partial(self.run, args, kwargs), target)
        if not builds:
            raise ArgumentError(f"{self.name} returns no array, so there is nothing to compile; return one")
        return Compiled(builds, partial(export_fused, self, args, kwargs, target))

    @cached_property
    def definition(self) -> Definition:
        return Definition(self.function)

    @cached_property
    def backward(self) -> Fused[...]:
        """For a call that is traced: the wanted arrays' gradients, from those of the float results."""

        def backward(call: Any, gradients: Any, wanted: Any, deterministic: bool) -> list[Traced]:
            trace, sources = Trace.current("a gradient"), list[int]()

            def apart(x: Any) -> Any:
                """Even the same array twice has two gradients."""
                if not isinstance(x, Traced):
                    return x
                sources.append(trace.output(x.number, -len(trace.nodes)))
                return Traced(trace, sources[-1])

            results = [x for x in _leaves(self._inline(trace, *_map(apart, call))) if isinstance(x, Traced)]
            floats = [x.number for x in results if x.dtype.is_float]
            seeds = [*zip(floats, [x.number for x in gradients], strict=True)]
            return [
                Traced(trace, k) for k in pull_back(trace, seeds, [sources[k] for k in wanted], deterministic)
            ]

        backward.__name__ = f"{self.name}_backward"
        return Fused(backward)

    def run(self, args: Args, kwargs: Keywords) -> Any:
        if "jax" in sys.modules and any(map(jax_arrays.is_traced, _leaves((args, kwargs)))):
            return self._staged(args, kwargs)
        return self._carry_out(*self._record(args, kwargs, trace := Trace()), trace)

    def _run_recording(self, key: Any, arrays: list[Any], args: Args, kwargs: Keywords) -> Any:
        is_settled = is_self_contained(self.function, captures := Captures())
        result, outputs = self._record(args, kwargs, trace := Trace())
        are_plain = key_of([x for x in _leaves(result) if x is not _ARRAY], {}, others := list[Any]())
        if not (is_settled and are_plain) or others or captures.changed():
            return self._carry_out(result, outputs, trace)
        finish = _only_array if result is _ARRAY else partial(_assembled, result)
        result, replay = with_replay(
            arrays, lambda: (execute(self.name, trace, outputs), None), finish, captures
        )
        self.replays[key] = replay and (captures, replay)
        return result

    def _carry_out(self, result: Any, outputs: list[int], trace: Trace) -> Any:
        if is_differentiated(trace.arrays):
            from warpfit.fusion.torch_gradients import executed

            results = executed(self.name, trace, outputs)
        else:
            results = execute(self.name, trace, outputs)
        if trace.borrowed:
            results = jax_arrays.give_back(results, trace.borrowed[0])
        return _assembled(result, results)

    def declared(self, args: Args, kwargs: Keywords) -> tuple[list[Result], Callable[[Sequence[Any]], Any]]:
        """The arrays that a call gives, and what makes its result of them. It reads no array."""

        def stand_in(x: Any) -> Any:
            is_array = library_of(type(x))
            return (
                View.dense(n.Buffer("x", dtype_of("an argument", x)), [a.expr(int(k)) for k in x.shape])
                if is_array
                else x
            )

        result, outputs = self._record(
            _map(stand_in, args), _map(stand_in, kwargs), trace := Trace(Lengths())
        )
        return [Result(trace.nodes[k].dtype, trace.nodes[k].shape) for k in outputs], partial(
            _with_arrays, result
        )

    def fill(self, outs: Sequence[Any], args: Args, kwargs: Keywords) -> None:
        """Writes the arrays that a call gives to dense ones, which overlap nothing."""
        outputs = self._record(args, kwargs, trace := Trace())[1]
        execute(self.name, trace, outputs, outs)

    def lower_call(
        self, cx: Context, args: list[Value], keywords: dict[str, Value], outs: Sequence[View] = ()
    ) -> Value:
        cx.expect("program", f"calling the fused function {self.name}")
        held = cx.frozen("argument", (tuple(args), tuple(keywords.values())))
        record = partial(self._record, held[0], dict(zip(keywords, held[1], strict=True)))
        result, arrays = lower_fused(cx, self.name, self, record, outs)
        if isinstance(result, dict) and not outs:
            raise CompileError(f"{self.name} returns a dict, which a program lacks; return a tuple")
        return _with_arrays(result, arrays)

    def _recipe(self) -> Recipe:
        return (self.function,), {}

    def _inline(self, trace: Trace, args: Args, kwargs: Keywords) -> Any:
        """Within another fused function too, it writes no argument and its results are its own."""
        args, kwargs = _map(lambda x: trace.argument("", x) if isinstance(x, Traced) else x, (args, kwargs))
        return _map(lambda x: x.copy() if isinstance(x, Traced) else x, self.function(*args, **kwargs))

    def _record(self, args: Args, kwargs: Keywords, trace: Trace) -> tuple[Any, list[int]]:
        """What the function returns, with a mark in place of each array, and the nodes of those."""
        outputs: list[int] = []

        def entered(name: str, x: Any) -> Any:
            if library_of(type(x)) or isinstance(x, View):
                return trace.argument(name, x)
            return trace.traced(x) if isinstance(x, n.Expr) else varying(x)

        def collect(result: Any) -> Any:
            if isinstance(result, Traced):
                outputs.append(trace.output(trace.traced(result).number, len(outputs)))
                return _ARRAY
            if library := library_of(type(result)):  # which may be an argument, or be returned twice
                return result.clone() if library == "torch" else result.copy()
            return plain(result)

        token = tracing.set(trace)
        try:
            named = zip(chain(self._parameters, repeat("argument")), args, strict=False)
            result = self.function(
                *[_map(partial(entered, name), x) for name, x in named],
                **{name: _map(partial(entered, name), x) for name, x in kwargs.items()},
            )
            return _map(collect, result), outputs
        finally:
            tracing.reset(token)

    def _staged(self, args: Args, kwargs: Keywords) -> Any:
        from warpfit.derived.jax_ops import differentiable, staged

        def call_on(arrays: Sequence[Any]) -> Any:
            each = iter(arrays)
            return _map(lambda x: next(each) if library_of(type(x)) else x, (args, kwargs))

        def lower(cx: Context, inputs: list[View], outs: list[View]) -> None:
            lower_fused(cx, self.name, self, partial(self._record, *call_on(inputs)), outs)

        def run(*arrays: Any) -> list[Any]:
            if any(map(jax_arrays.is_traced, arrays)):
                return staged(self.name, arrays, results, lower)
            outputs = self._record(*call_on(arrays), trace := Trace())[1]  # type: ignore[call-arg]
            return jax_arrays.give_back(execute(self.name, trace, outputs), arrays[0])  # type: ignore[no-any-return]

        def backward(arrays: Any, _: Any, gradients: Any, wanted: Any) -> Any:
            floats = [x for x, result in zip(gradients, results, strict=True) if result.dtype.is_float]
            return self.backward(call_on(arrays), floats, wanted, False)

        results, assembled = self.declared(args, kwargs)
        return assembled(
            differentiable(run, backward, [x for x in _leaves((args, kwargs)) if library_of(type(x))])
        )


def _with_arrays(result: Any, arrays: Sequence[Any]) -> Any:
    each = iter(arrays)
    return _map(lambda x: next(each) if x is _ARRAY else x, result)


def _assembled(result: Any, arrays: Sequence[Any], _: None = None) -> Any:
    return _with_arrays(result, list(map(scalar_if_numpy, arrays)))


def _only_array(arrays: Sequence[Any], _: None) -> Any:
    return scalar_if_numpy(arrays[0])


def _leaves(value: Any) -> list[Any]:
    items = value.values() if isinstance(value, dict) else value
    return [x for item in items for x in _leaves(item)] if isinstance(value, (dict, tuple, list)) else [value]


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
    extents = [trace.extent(x) for x in (shape if isinstance(shape, (tuple, list)) else [shape])]
    trace.requirements += [(0, x, "an extent is negative") for x in extents if not is_known(x)]
    if min(filter(is_known, extents), default=0) < 0:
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
