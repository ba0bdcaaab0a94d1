"""Operators as PyTorch's custom ops, each with its rule for fake tensors and for `vmap`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain, count
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from warpfit.derived.door import Adapter
from warpfit.derived.operators import Operator
from warpfit.derived.results import Result, allocated, finished, shape_of
from warpfit.derived.torch_gradients import gradients_of, save
from warpfit.derived.torch_schemas import TYPES, by_position_first, schema_for, twin_of, with_twins
from warpfit.errors import ArgumentError
from warpfit.language.captures import is_ours

_names: dict[Adapter, tuple[str, str]] = {}
_functions: dict[int, Callable[..., Any]] = {}


def number_of(function: Callable[..., Any]) -> int:
    """A schema has no type for a function."""
    return id(_functions.setdefault(id(function), function))


def numbered(number: int) -> Callable[..., Any]:
    if number not in _functions:
        raise ArgumentError(
            "this model calls a Python function of another process; export it again in this one"
        )
    return _functions[number]


def op_name(identity: str) -> tuple[str, str]:
    """The namespace and the name, which are empty if no op can stand for the function with this id."""
    function = Adapter.by_id[identity]
    if not (isinstance(function, Operator) and all(x.kind in TYPES for x in _parameters(function))):
        return "", ""
    if function not in _names:
        space = "warpfit" if is_ours(function.__module__) else "warpfit_operators"
        names = chain([function.name], (f"{function.name}_{k}" for k in count(2)))
        _names[function] = next((space, x) for x in names if (space, x) not in _names.values())
        _define(function, "::".join(_names[function]))
    return _names[function]


torch.compiler.assume_constant_result(number_of)
torch.compiler.assume_constant_result(op_name)


def _parameters(operator: Operator[...]) -> list[Any]:
    """An op always gives every result."""
    dropped = ("out", *(f"return_{x}" for x in operator.results))
    return by_position_first(with_twins(x for name, x in operator.parameters.items() if name not in dropped))


def _define(operator: Operator[...], name: str) -> None:
    parameters = _parameters(operator)

    def named(args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        given = operator.giving_all({k: x.declared.default for k, x in operator.parameters.items()})
        given |= dict(zip([x.name for x in parameters], args, strict=False)) | kwargs
        for x in (x for x in operator.parameters.values() if given[x.name] is not None):
            if x.kind == "floats" and (each := given.pop(twin_of(x.name), None)) is not None:
                given[x.name] = each
            elif x.kind == "function":
                given[x.name] = numbered(given[x.name])
            elif x.kind == "integers" and isinstance(axes := given[x.name], list):
                given[x.name] = axes[0] if len(axes) == 1 else tuple(axes)
        return given

    def run(*args: Any, **kwargs: Any) -> Any:
        given = operator.converted(named(args, kwargs))
        inputs = [x for x in given.values() if isinstance(x, torch.Tensor) and not x.is_inference()]
        *results, fill = operator.plan(given)
        arrays, versions = [allocated(args[0], x) for x in results], [x._version for x in inputs]
        length = fill(*arrays)
        if versions != [x._version for x in inputs]:
            raise ArgumentError(f"{operator.name} writes to an argument; an operator fills only its results")
        return _untupled([_as_declared(x, y, length) for x, y in zip(arrays, results, strict=True)])

    def fake(*args: Any, **kwargs: Any) -> Any:
        with getattr(args[0].fake_mode.shape_env, "ignore_fresh_unbacked_symbols", nullcontext)():
            *results, _ = operator.plan(named(args, kwargs))  # which may call an operator itself
        is_trimmed = any(x.trimmed is not None for x in results)
        length = torch.library.get_ctx().new_dynamic_size() if is_trimmed else None
        return _untupled([allocated(args[0], _with_length(x, length)) for x in results])

    def batched(info: Any, axes: Any, *args: Any, **kwargs: Any) -> Any:
        axis_of = dict(zip([x.name for x in parameters], axes, strict=False))
        axis_of |= {k: axis_of[twin_of(k)] for k in operator.parameters if twin_of(k) in axis_of}
        results = _mapped(operator, named(args, kwargs), axis_of, info.batch_size)
        return _untupled(results), _untupled([0] * len(results))

    schema = schema_for(parameters, f"({', '.join(['Tensor'] * len(operator.results))})")
    op = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
    op.register_fake(fake)
    op.register_vmap(batched)

    def setup(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
        wanted = [x.name for x, needs in zip(parameters, ctx.needs_input_grad, strict=False) if needs]
        save(ctx, operator, named(inputs, keyword_only_inputs or {}), output, wanted)

    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        found = gradients_of(ctx, given)
        return tuple(found.get(x.name) for x in parameters[: len(ctx.needs_input_grad)])

    if operator.rules:
        op.register_autograd(backward, setup_context=setup)
    # A backward pass that PyTorch has cached names the ops that it calls, and is never traced again.
    for rule in operator.rules:
        define_ops(rule.function, [])


def define_ops(function: Any, seen: list[Any]) -> None:
    """For an operator, or for those that a plain function names."""
    if isinstance(function, Operator):
        op_name(function.id)
    elif isinstance(function, FunctionType) and function not in seen:
        seen.append(function)
        for name in function.__code__.co_names:
            define_ops(function.__globals__.get(name), seen)


def _as_declared(array: Any, result: Result, length: Any) -> Any:
    return array.detach() if result.order else finished(array, result, length).contiguous()


def _untupled(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def _with_length(result: Result, length: Any) -> Result:
    shape = list(shape_of(result))
    if result.trimmed is not None:
        shape[result.trimmed] = length
    return result._replace(shape=tuple(shape), trimmed=None)


def _mapped(operator: Operator[...], given: dict[str, Any], axes: dict[str, Any], size: int) -> list[Any]:
    """One call if the template has rows and there is an axis to shift. Otherwise one for each item."""
    arrays = operator.arrays_among(given)
    batch = {
        k: x.expand(size, *x.shape) if axes.get(k) is None else x.movedim(axes[k], 0)
        for k, x in arrays.items()
    }
    first = next(iter(batch.values()))
    *results, _ = operator.plan(given | {k: x.new_empty(x.shape[1:]) for k, x in batch.items()})
    if any(x.trimmed is not None for x in results):
        raise ArgumentError(f"the length that {operator.name} gives varies; under vmap, use its padded form")
    shapes = [(size, *shape_of(x)) for x in results]
    if not (size and "..." in operator.template and "axis" in given):
        each = [operator.detour(given | {k: x[item] for k, x in batch.items()}) for item in range(size)]
        return stacked([x if len(results) > 1 else [x] for x in each], [allocated(first, x) for x in results])
    if (axis := given["axis"]) is None:
        batch, axis = {k: x.reshape(size, x.numel() // size) for k, x in batch.items()}, 0
    axis = tuple(k + (k >= 0) for k in axis) if isinstance(axis, tuple) else axis + (axis >= 0)
    found = operator.detour(given | batch | {"axis": axis})
    return [x.reshape(y) for x, y in zip(found if len(results) > 1 else [found], shapes, strict=True)]


def stacked(items: list[Any], examples: list[Any]) -> list[Any]:
    columns = [torch.stack(x) for x in zip(*items, strict=True)]
    return columns or [x.new_empty((0, *x.shape)) for x in examples]


def unrecorded(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """A call that no op can stand for breaks the graph."""
    if torch.jit.is_tracing():
        raise ArgumentError(f"torch.jit.trace cannot record this call of {name}; make it outside the trace")
    return (torch.compiler.disable(function) if torch.compiler.is_dynamo_compiling() else function)(*args)


def suits_a_graph(value: Any) -> bool:
    """NumPy's numbers become tensors there, and a function is known by its code alone."""
    if isinstance(value, FunctionType):
        return not (value.__code__.co_freevars or value.__defaults__)
    return not isinstance(value, (np.ndarray, np.generic, MethodType))


def _with_twins_apart(given: dict[str, Any], kinds: dict[str, str]) -> dict[str, Any]:
    given, like = dict(given), next(iter(given.values()))
    for name in (k for k, kind in kinds.items() if kind == "floats"):
        if isinstance(given[name], (list, tuple)):
            given[name] = torch.tensor(given[name], dtype=torch.float64, device=like.device)
        if isinstance(given[name], torch.Tensor) and given[name].ndim:
            given[twin_of(name)], given[name] = given[name], 0.0
    return given


def as_op(function: Any, given: dict[str, Any]) -> Any:
    """A call that PyTorch is recording or transforming."""
    space, name = op_name(function.id)
    kinds = {k: x.kind for k, x in function.parameters.items() if k != "out"}
    eager, given = given, _with_twins_apart(given, kinds)
    is_number_in_tensor = any(isinstance(given[k], torch.Tensor) for k, x in kinds.items() if x != "array")
    if not name or is_number_in_tensor or not all(map(suits_a_graph, given.values())):
        return unrecorded(function.name, function.eagerly, eager)
    if given.pop("out", None) is not None:
        raise ArgumentError(f"{name} takes no out= under torch.compile or a transform; use its result")
    asked = {f"return_{x}": given.pop(f"return_{x}", True) for x in function.results}
    passed = {
        k: number_of(x) if kinds.get(k) == "function" and x is not None else x for k, x in given.items()
    }
    found = getattr(getattr(torch.ops, space), name)(**passed)
    return found if len(asked) == 1 else function.those_asked_for(asked, found)
