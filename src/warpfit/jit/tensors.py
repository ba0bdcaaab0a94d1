"""What PyTorch knows of a tensor or a call, and a kernel would not."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

from warpfit.backends import ffi
from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.jit.arrays import dtype_of, library_of

_probes = SimpleNamespace()  # of PyTorch's state, since finding them takes longer than calling them


def _is_loaded() -> bool:
    """Dynamo just runs this. If it traced it, it would copy sys.modules, which any thread may be changing."""
    if _probes.__dict__:
        return True
    if (torch := sys.modules.get("torch")) is None or getattr(torch.__spec__, "_initializing", False):
        return False
    vars(_probes).update(
        is_compiling=torch.compiler.is_dynamo_compiling,
        is_tracing=torch._C._is_tracing,  # torch.jit.is_tracing takes three times as long
        modes=torch._C._len_torch_dispatch_stack,
        is_transforming=torch._C._are_functorch_transforms_active,
        dispatch=vars(torch.utils._python_dispatch),
    )
    return True


vars(_is_loaded)["_dynamo_marked_constant"] = True


def is_recorded() -> bool:
    """Quick, and true whenever PyTorch may be tracing or transforming this thread's calls."""
    return _is_loaded() and (
        _probes.is_compiling()
        or _probes.is_tracing()
        or _probes.modes()
        or _probes.is_transforming()
        or _probes.dispatch.get("_is_in_torch_dispatch_mode", False)
    )


def needs_an_op(arguments: Iterable[Any]) -> bool:
    """Whether only a custom op can make this call rightly. Under `grad` or `jvp`, nothing can."""
    if not _is_loaded():
        return False
    import torch

    if torch.compiler.is_dynamo_compiling():
        return True
    kinds = {type(x).__name__ for x in arguments if isinstance(x, torch.Tensor)}
    transforms = {x.key().name for x in torch._C._functorch.get_interpreter_stack() or ()}
    is_abstract = kinds & {"FakeTensor", "FunctionalTensor"}
    return bool(kinds and (is_abstract or transforms or _recorder(torch))) and not transforms & {
        "Grad",
        "Jvp",
    }


def admit_tensors(function: str, names: Sequence[str], args: Sequence[Any], variants: ffi.Variants) -> None:
    """Refuses what would go wrong, and tells autograd of the writes to come."""
    tensors = {name: x for name, x in zip(names, args, strict=True) if library_of(type(x)) == "torch"}
    if not tensors:
        return
    torch = sys.modules["torch"]
    if recorder := _recorder(torch):
        raise ArgumentError(
            f"{recorder} cannot record {function}, and would leave it out; call it outside, "
            "or declare a @wf.operator"
        )
    for name, tensor in tensors.items():
        _require_memory(function, name, tensor, torch)
    tracked = [name for name, x in tensors.items() if is_tracked(x, torch)]
    written = [args[k] for k in variants.written if library_of(type(args[k]))]
    if tracked and (variants.returns_floats or any(dtype_of("an argument", x).is_float for x in written)):
        raise lost_gradient(tracked[0], function)
    _mark_written(torch)(tuple(x for x in written if isinstance(x, torch.Tensor)))


def not_traced(bound: Callable[[Any], str]) -> list[str]:
    """Tests, as text."""
    torch = sys.modules["torch"]
    tests = [f"not ({bound(torch._C._is_tracing)}() or {bound(torch._C._len_torch_dispatch_stack)}())"]
    if hasattr(modes := torch.utils._python_dispatch, "_is_in_torch_dispatch_mode"):
        tests.append(f"not {bound(modes)}._is_in_torch_dispatch_mode")
    return tests


def quick_admission(
    tensors: Sequence[str], written: Sequence[str], gives_floats: bool, bound: Callable[[Any], str]
) -> list[str]:
    """Tests, as text, that stand in for `admit_tensors` where nothing is tracing.

    They let through a storage that was shrunk but not freed, which it refuses. That saves asking its size.
    """
    torch, tests = sys.modules["torch"], [f"not {x}.is_neg()" for x in tensors]
    if gives_floats:
        tracked = " or ".join(f"{x}.requires_grad" for x in tensors)
        tests.append(f"not (({tracked}) and {bound(torch.is_grad_enabled)}())")
        tests.append(f"{bound(torch.autograd.forward_ad)}._current_level < 0")
    if written:
        tests.append(f"not {bound(_mark_written(torch))}(({', '.join(written)},))")
    return tests


@cache
def _mark_written(torch: Any) -> Callable[[tuple[Any, ...]], None]:
    increment: Callable[[Any], None] = torch._C._increment_version
    if torch.__version__ >= (2, 5):
        return increment

    def one_by_one(tensors: tuple[Any, ...]) -> None:
        for tensor in tensors:
            if not tensor.is_inference():
                increment(tensor)

    return one_by_one


def _recorder(torch: Any) -> str:
    if torch._C._is_tracing():
        return "torch.jit.trace"
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return "make_fx or torch.export" if getattr(proxies, "get_proxy_mode", bool)() else ""


def _require_memory(function: str, name: str, tensor: Any, torch: Any) -> None:
    functorch, kind = torch._C._functorch, type(tensor)
    if functorch.is_batchedtensor(tensor):
        raise ArgumentTypeError(f"{function} cannot run under torch.vmap; declare a @wf.operator")
    if functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor):
        raise ArgumentTypeError(
            f"{name} belongs to a transform of torch.func, such as functionalize, grad or vmap, and has no "
            f"memory of its own; call {function} outside the transform"
        )
    if is_wrapper(tensor):
        raise ArgumentTypeError(
            f"{name} is a {kind.__name__}, whose memory may not hold its values; pass a plain tensor"
        )
    if tensor.is_neg():
        raise ArgumentError(f"{name} is negated lazily, which memory does not show; pass .resolve_neg()")
    if tensor.layout is torch.strided and not tensor.is_nested and tensor.numel():
        last = sum((extent - 1) * step for extent, step in zip(tensor.shape, tensor.stride(), strict=True))
        if tensor.untyped_storage().nbytes() < (tensor.storage_offset() + last + 1) * tensor.element_size():
            raise ArgumentError(
                f"the memory of {name} has been freed; pass a tensor that still has its storage"
            )


def is_wrapper(array: Any) -> bool:
    if library_of(type(array)) != "torch":
        return False
    return type(array).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def is_differentiated(arguments: Iterable[Any], has_rules: bool = True) -> bool:
    """Whether autograd must see a call. Under `torch.func.grad`, it alone can reach any tensor's memory."""
    torch = sys.modules.get("torch")
    if torch is None or not (tensors := [x for x in arguments if library_of(type(x)) == "torch"]):
        return False
    is_wrapped = torch._C._functorch.is_gradtrackingtensor
    return any((has_rules and x.requires_grad and torch.is_grad_enabled()) or is_wrapped(x) for x in tensors)


def is_tracked(tensor: Any, torch: Any) -> bool:
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    return has_tangent or bool(tensor.requires_grad and torch.is_grad_enabled())


class LostGradient(ArgumentError):
    """Nothing has run. A kernel catches it, and records itself."""


def lost_gradient(argument: str, function: str) -> LostGradient:
    return LostGradient(
        f"{argument} requires a gradient, which {function} would lose: it has no backward rule for that. "
        "Pass .detach(), call it under torch.no_grad(), or gather by the indices that an operator gives"
    )
