"""The operators as PyTorch's custom ops. Importing this registers them, as `torch.ops.warpfit`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import torch

import warpfit as wf
from warpfit.errors import ArgumentError
from warpfit.frameworks.torch_schemas import schema_for
from warpfit.frameworks.torch_shapes import EMPTY_RESULTS
from warpfit.fusion.reductions import Axes
from warpfit.ops.sorts import TopK
from warpfit.vision.device.head import Detections
from warpfit.vision.soft import Selection

_NAMED_RESULTS = {"multiclass_nms": Detections, "soft_nms": Selection, "topk": TopK}
_SCHEMA_TYPES = {"op": "int", "identity": "Scalar", "fill": "Scalar?"}
_functions: list[Callable[..., Any]] = []  # a schema has no type for one, so an op takes its place here


def _register(name: str, count: int, empty_results: Callable[[Any], Any]) -> None:
    function = getattr(wf, name).__wrapped__
    own = inspect.signature(function, eval_str=True).parameters
    parameters = [
        x.replace(annotation="int[1]?" if x.annotation == Axes else _SCHEMA_TYPES.get(x.name, x.annotation))
        for x in own.values()
        if x.name not in ("out", "return_total")
    ]
    if name == "nms_padded":  # a custom op takes tensors only by position
        parameters[3] = parameters[3].replace(kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature(parameters)

    def named(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def run(*args: Any, **kwargs: Any) -> Any:
        given = named(args, kwargs)
        if name == "multiclass_nms":  # its own results are views of one another
            given["out"] = empty_results(SimpleNamespace(**given))
        if isinstance(axis := given.get("axis"), list):
            given["axis"] = axis[0] if len(axis) == 1 else tuple(axis)
        given |= {"op": _functions[given["op"]]} if "op" in own else {}
        result = function(**given, **({"return_total": True} if "return_total" in own else {}))
        return result.contiguous() if count == 1 else tuple(result)

    schema = schema_for(parameters, f"({', '.join(['Tensor'] * count)})")
    op = torch.library.custom_op(f"warpfit::{name}", run, mutates_args=(), schema=schema)
    op.register_fake(lambda *args, **kwargs: empty_results(SimpleNamespace(**named(args, kwargs))))


for _name, (_count, _empty_results) in EMPTY_RESULTS.items():
    _register(_name, _count, _empty_results)


def number_of(function: Callable[..., Any]) -> int:
    if function not in _functions:
        _functions.append(function)
    return _functions.index(function)


torch.compiler.assume_constant_result(number_of)


def _suits_a_graph(value: Any) -> bool:
    """NumPy's numbers become tensors there, and a function is known by its code alone."""
    if isinstance(value, FunctionType):
        return not (value.__code__.co_freevars or value.__defaults__)
    return not isinstance(value, (np.ndarray, np.generic, MethodType))


def traced(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    """A call that PyTorch is recording. What no op can stand for breaks the graph."""
    name = function.__name__
    is_number_in_tensor = any(isinstance(x, torch.Tensor) for key, x in given.items() if "threshold" in key)
    if name not in EMPTY_RESULTS or is_number_in_tensor or not all(map(_suits_a_graph, given.values())):
        if torch.jit.is_tracing():
            raise ArgumentError(
                f"torch.jit.trace cannot record this call of {name}; make it outside the trace"
            )
        return torch.compiler.disable(function)(**given)
    if given.pop("out", None) is not None:
        raise ArgumentError(f"wf.{name} takes no out= under torch.compile; use its result instead")
    wants_all = given.pop("return_total", True)
    if "op" in given:
        given["op"] = number_of(given["op"])
    result = getattr(torch.ops.warpfit, name)(**given)
    if not wants_all:
        return result[0]
    return _NAMED_RESULTS[name](*result) if name in _NAMED_RESULTS else result
