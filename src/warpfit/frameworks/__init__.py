"""What an operator needs in order to be called from JAX, or under `torch.compile`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from warpfit.errors import ArgumentError
from warpfit.jit.arrays import library_of
from warpfit.jit.binding import flag
from warpfit.jit.jax_arrays import borrow, give_back

P = ParamSpec("P")
R = TypeVar("R")

OPERATORS = (
    "nms", "batched_nms", "nms_padded", "multiclass_nms", "soft_nms",
    "sum", "max", "min", "mean", "argmax", "argmin", "reduce", "cumsum", "scan",
    "compress", "compress_padded", "flatnonzero", "flatnonzero_padded",
    "sort", "argsort", "sort_pairs", "topk",
)  # fmt: skip


# Written out, since passing *args and **kwargs on would add a tenth to a small call.
_TEMPLATE = """
def {name}{signature}:
    if not is_recorded() and type({first}) in eager_types{flags}:
        return function({passed})
    return detour(function, {{{given}}})
"""
_eager_types: set[type] = set()
_modules = sys.modules


def adapted(function: Callable[P, R]) -> Callable[P, R]:
    """An eager call goes straight on, and never through PyTorch's dispatcher."""
    own = inspect.signature(function).parameters
    text = _TEMPLATE.format(
        name=function.__name__,
        signature=inspect.Signature([inspect.Parameter(name, x.kind) for name, x in own.items()]),
        first=next(iter(own)),
        flags="".join(f" and type({name}) is bool" for name in _flags(function)),
        passed=", ".join(f"{name}={name}" if x.kind is x.KEYWORD_ONLY else name for name, x in own.items()),
        given=", ".join(f"{name!r}: {name}" for name in own),
    )
    namespace: dict[str, Any] = {"function": function, "detour": _detour}
    namespace |= {"is_recorded": _is_recorded, "eager_types": _eager_types}
    exec(text, namespace)
    operator = namespace[function.__name__]
    operator.__defaults__, operator.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    operator._is_operator = True  # so that a kernel which calls it is told why it cannot
    return wraps(function)(operator)


def _flags(function: Callable[..., Any]) -> list[str]:
    return [name for name, annotation in function.__annotations__.items() if annotation in (bool, "bool")]


def _is_recorded() -> bool:
    if "torch" not in _modules:
        return False
    torch = _modules["torch"]
    try:  # torch.jit.is_tracing takes three times as long
        return torch.compiler.is_dynamo_compiling() or torch._C._is_tracing()  # type: ignore[no-any-return]
    except AttributeError:  # another thread is still importing it
        return False


def _detour(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    if _is_recorded() or _is_exported(given):
        from warpfit.frameworks.torch_ops import traced

        return traced(function, given)
    given |= {name: flag(name, given[name]) for name in _flags(function)}
    given |= {name: np.asarray(x) for name, x in given.items() if isinstance(x, np.matrix)}  # always 2-D
    like = first = next(iter(given.values()))
    while isinstance(like, (list, tuple)) and like:
        like = like[0]
    library = library_of(type(like))
    if library == "jax" and isinstance(like, _modules["jax"].Array):
        return _on_jax(function, given, like)
    # An export may trace with a subclass of Tensor, and a JAX tracer gets its refusal each time.
    is_subclass = library == "torch" and type(like) is not _modules["torch"].Tensor
    if like is first and library not in (None, "jax") and not is_subclass:
        _eager_types.add(type(first))
    return function(**given)


def _is_exported(given: dict[str, Any]) -> bool:
    """An export's tensors are of a subclass. `is_compiling` also holds while another thread compiles."""
    if not getattr(_modules.get("torch.compiler"), "is_compiling", bool)():
        return False
    tensor = _modules["torch"].Tensor
    return any(isinstance(x, tensor) and type(x) is not tensor for x in given.values())


def _on_jax(function: Callable[..., Any], given: dict[str, Any], like: Any) -> Any:
    jax = _modules["jax"]
    if given.get("out") is not None:
        raise ArgumentError("out= was given, but JAX's arrays are never written; use the result instead")
    given = jax.tree.map(
        lambda x: borrow(f"an argument of {function.__name__}", x) if isinstance(x, jax.Array) else x, given
    )
    return give_back(function(**given), like)
