"""`@wf.operator`: a declaration states its results and what fills them, and each way to call it follows."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, overload

import numpy as np

from warpfit.derived.door import Adapter, Examples
from warpfit.derived.packing import packed
from warpfit.derived.replays import Finish, Replay, is_due, with_replay
from warpfit.derived.results import Result, allocated, filled, finished, plainly_suits, trimmed
from warpfit.derived.rules import Rule
from warpfit.errors import ArgumentTypeError, CompileError
from warpfit.jit.compiled import Compiled
from warpfit.jit.dry_runs import builds_of
from warpfit.jit.pickling import Recipe
from warpfit.jit.tensors import is_differentiated
from warpfit.language import values as v
from warpfit.language.captures import is_ours
from warpfit.language.context import Callee, Context, bound
from warpfit.language.lower import checked_arguments
from warpfit.language.statements import inline
from warpfit.language.values import Value
from warpfit.plan import Chip

P = ParamSpec("P")
Plan = tuple[Any, ...]
"""What a declaration returns: a `Result` for each array, and then the function that fills them."""

_OUT = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)


class Operator(Adapter, Callee, Generic[P]):
    """Python runs the declaration at each call, so that only the programs that it reaches are compiled.

    A program that calls the operator has the same declaration inlined, with all its branches.
    """

    noun = "an operator"

    def __init__(
        self,
        function: Callable[P, Plan],
        template: str,
        examples: Examples,
        results: Any,
        packed: bool,
        handles_overlap: bool,
        rules: tuple[Rule, ...] = (),
    ) -> None:
        self.rules = rules
        self._options = results, packed, handles_overlap
        self._packed, self._guards = packed, not handles_overlap
        self.results: tuple[str, ...] = getattr(results, "_fields", v.as_tuple(results))
        self.replays: dict[Any, Replay | bool | None] = {}
        self._tuple: Any = results if isinstance(results, type) else tuple
        super().__init__(function, template, examples)
        self._planned = range(sum(not self.is_optional(x) for x in self.results) + 1, len(self.results) + 2)

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...
        @overload
        def __call__(self, *args: Any, out: Any, **kwargs: Any) -> Any: ...

    def compile(self, *args: Any, target: str | Chip | None = None, **kwargs: Any) -> Compiled:
        """Compiles what a call like this one would, and runs nothing. It needs no GPU."""
        from warpfit.derived.exporting import export_operator

        given = bound(self.name, self.__signature__, args, kwargs, ArgumentTypeError)
        builds = builds_of(partial(self.eagerly, given), target)
        return Compiled(builds, partial(export_operator, self, given, target))

    def backward(self, *arrays: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Decorates a rule that gives the gradients of these arguments from that of the result.

        After that gradient it takes, by name, any of: the arguments, `x_shape` for an array `x`, `result`,
        and whether the gradients must be `deterministic`.
        """

        def add(function: Callable[..., Any]) -> Callable[..., Any]:
            self.rules += (Rule.of(function, arrays, self.arrays, self.parameters),)
            type(self).__call__ = self._entry()  # type: ignore[method-assign]
            return function

        return add

    def _differentiable(self) -> list[str]:
        return self.arrays if self.rules else []

    def _outer_signature(self) -> inspect.Signature:
        arrays = [name for name, x in self.parameters.items() if x.kind == "array" and not x.is_optional]
        if arrays[:1] != list(self.parameters)[:1] or not arrays or arrays[0] == "out":
            raise CompileError(f"the first parameter of {self.name} must be an array; put one first")
        if self.signature.parameters.get("out", _OUT).replace(annotation=_OUT.empty) != _OUT:
            raise CompileError(f"{self.name} gives its results, and gets out= for free; drop that parameter")
        own = [x for x in self.signature.parameters.values() if x.name != "out"]
        return inspect.Signature([*own, _OUT])

    def _quick_lines(self, call: str) -> tuple[list[str], str]:
        """Only warpfit's own declarations are replayed: another function may read state that changes."""
        inputs = f"({''.join(f'{name}, ' for name in self.arrays)})"
        takes_a_function = any(x.kind == "function" for x in self.parameters.values())
        if takes_a_function or not is_ours(self.function.__module__):
            return [], f"wf_self.carry_out({inputs}, {call}, out)"
        key = "".join(f"{x.key()}, " for name, x in self.parameters.items() if name != "out")
        replay = [
            "try:",
            f"    wf_key = ({key}) if out is None else ({key}wf_key_of_out(out))",
            "    wf_replay = wf_self.replays.get(wf_key)",
            "except (AttributeError, RuntimeError, TypeError): wf_replay = wf_key = None",
            "if wf_replay:",
            f"    wf_result = wf_replay{inputs} if out is None else wf_replay(*{inputs}, *wf_as_tuple(out))",
            "    if wf_result is not NotImplemented: return wf_result",
        ]
        return replay, f"wf_self.carry_out({inputs}, {call}, out, wf_key)"

    def _recipe(self) -> Recipe:
        return (self.function, self.template, self.examples, *self._options, self.rules), {}

    @property
    def arrays(self) -> list[str]:
        return [name for name, x in self.parameters.items() if x.kind == "array" and name != "out"]

    def arrays_among(self, given: dict[str, Any]) -> dict[str, Any]:
        return {k: given[k] for k, x in self.parameters.items() if k != "out" and x.is_array(given[k])}

    # From Python

    def eagerly(self, given: dict[str, Any]) -> Any:
        if not is_differentiated(given.values(), bool(self.rules)):
            return super().eagerly(given)
        from warpfit.derived.torch_gradients import differentiated

        return differentiated(self, self.converted(given))

    def plan(self, given: dict[str, Any]) -> Plan:
        return self._well_formed(super().run({name: given.get(name) for name in self.parameters}))

    def run(self, given: dict[str, Any]) -> Any:
        return self.carry_out(tuple(self.arrays_among(given).values()), self.plan(given), given.get("out"))

    def carry_out(self, inputs: tuple[Any, ...], plan: Plan, out: Any, key: Any = None) -> Any:
        """`key` is equal for calls that have the same plan, but for their arrays."""
        if type(plan) is not tuple or len(plan) not in self._planned or type(plan[0]) is not Result:
            self._well_formed(plan)
        if out is not None:
            return self._into(inputs, plan, out, key)
        results, fill, finish = (
            packed(plan[:-1], plan[-1], self.wrapped)
            if self._packed
            else (plan[:-1], plan[-1], self._finisher(plan[:-1]))
        )

        def work() -> tuple[list[Any], Any]:
            arrays = [allocated(inputs[0], x) for x in results]
            return arrays, fill(*arrays)

        if key is None or not is_due(self.replays, key):
            return finish(*work())
        result, self.replays[key] = with_replay(inputs, work, finish)
        return result

    def _finisher(self, results: Plan) -> Finish:
        if len(results) == 1:
            return partial(_one, results[0])
        return lambda arrays, count: self.wrapped([*map(finished, arrays, results, repeat(count))])

    def _into(self, inputs: Sequence[Any], plan: Plan, out: Any, key: Any) -> Any:
        arrays = v.as_tuple(out)
        if not self._guards and len(arrays) == len(plan) - 1 and all(map(plainly_suits, arrays, plan)):
            if key is None or not is_due(self.replays, key):
                plan[-1](*arrays)
                return self.wrapped(arrays)
            result, self.replays[key] = with_replay(
                (*inputs, *arrays), lambda: (arrays, plan[-1](*arrays)), lambda x, _: self.wrapped(x)
            )
            return result
        outs, present = self._outs(out, plan), [x for x in inputs if x is not None]
        arrays, count = filled(present, plan[:-1], plan[-1], outs, self._guards)
        each = zip(outs, arrays, plan, strict=False)
        return self.wrapped([(finished if y is None else trimmed)(x, z, count) for (_, y), x, z in each])

    def wrapped(self, arrays: Sequence[Any]) -> Any:
        if len(arrays) == 1:
            return arrays[0]
        return tuple.__new__(self._tuple, arrays)

    def _staged(self, given: dict[str, Any]) -> Any:
        from warpfit.derived.jax_ops import staged_operator

        return staged_operator(self, given)

    # In a program

    def lower_call(self, cx: Context, args: list[Value], keywords: dict[str, Value]) -> Value:
        if cx.side == "kernel":
            raise CompileError(
                f"{self.name} is an operator on whole arrays, and is called from Python or a program; "
                "in a kernel, use Python's built-ins, wf's maths or the warp and block collectives"
            )
        plan, arrays, count = self.lower_fill(cx, args, keywords)
        return self.wrapped([cx.call(trimmed, [x, y, count], {}) for x, y in zip(arrays, plan, strict=False)])

    def lower_fill(
        self, cx: Context, args: list[Value], keywords: dict[str, Value]
    ) -> tuple[Plan, Value, Value]:
        """The plan, the whole arrays, and what the fill returns."""
        out = keywords.get("out")
        own = {name: x for name, x in keywords.items() if name != "out" or name in self.parameters}
        given = checked_arguments(cx, self, args, own)
        given |= self.converted({name: x for name, x in given.items() if v.is_static(x)})
        if listed := [name for name, x in given.items() if isinstance(x, np.ndarray)]:
            raise CompileError(f"a program cannot copy {listed[0]} to the device; pass it in as an array")
        plan = self._well_formed(inline(cx, self.source, self.function, given))
        inputs = tuple(self.arrays_among(given).values())
        passed = [inputs, plan[:-1], plan[-1], self._outs(out, plan), self._guards]
        arrays, count = cx.call(filled, passed, {})
        return plan, arrays, count

    # Both

    def is_optional(self, result: str) -> bool:
        return f"return_{result}" in self.parameters

    def giving_all(self, given: dict[str, Any]) -> dict[str, Any]:
        return given | {f"return_{x}": True for x in self.results if self.is_optional(x)}

    def those_asked_for(self, given: dict[str, Any], results: Sequence[Any]) -> Any:
        return self.wrapped(
            [x for k, x in zip(self.results, results, strict=True) if given.get(f"return_{k}", True)]
        )

    def _well_formed(self, plan: Any) -> Plan:
        results = plan[:-1] if type(plan) is tuple else ()
        if not (len(results) + 1 in self._planned and all(type(x) is Result for x in results)):
            raise CompileError(
                f"{self.name} must return a wf.Result for each of ({', '.join(self.results)}), and then the "
                'function that fills them; name several, as in @wf.operator(results=("values", "count"))'
            )
        return plan  # type: ignore[no-any-return]

    def _outs(self, out: Any, plan: Plan) -> tuple[tuple[str, Any], ...]:
        """A name and an array or None, for each result."""
        names = self.results[: len(plan) - 1]
        if out is None or (all(map(self.is_optional, names[1:])) and not isinstance(out, (tuple, list))):
            return ("out", out), *[("out", None)] * (len(names) - 1)
        if not isinstance(out, (tuple, list)) or len(out) != len(names):
            raise ArgumentTypeError(f"out must be a tuple of {len(names)} arrays: ({', '.join(names)})")
        is_named = self._tuple is not tuple
        return tuple((f"out.{names[k]}" if is_named else f"out[{k}]", x) for k, x in enumerate(out))


def _one(result: Result, arrays: Sequence[Any], count: Any) -> Any:
    return finished(arrays[0], result, count)


@overload
def operator(function: Callable[P, Plan], /) -> Operator[P]: ...
@overload
def operator(
    *,
    results: Any = "out",
    template: str = "",
    examples: Examples = (),
    packed: bool = False,
    handles_overlap: bool = False,
) -> Callable[[Callable[P, Plan]], Operator[P]]: ...
def operator(
    function: Any = None,
    /,
    *,
    results: Any = "out",
    template: str = "",
    examples: Examples = (),
    packed: bool = False,
    handles_overlap: bool = False,
) -> Any:
    """Declares a function of whole arrays. It returns a `wf.Result` for each result, and what fills them.

    `results` names them: a name, a tuple of names or a NamedTuple. `template` and `examples` describe
    typical calls, for export, check and warm. With `packed`, results of one dtype share an allocation.
    `handles_overlap` says that the fill is right even if `out` overlaps an input.
    """

    def declare(function: Callable[P, Plan]) -> Operator[P]:
        return Operator(function, template, examples, results, packed, handles_overlap)

    return declare if function is None else declare(function)
