"""A kernel that gets a tensor with a gradient records itself, as PyTorch's in-place operations do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import torch

from warpfit.errors import ArgumentError
from warpfit.jit import targets
from warpfit.jit.arrays import dtype_of, library_of
from warpfit.jit.dispatch import Grid
from warpfit.jit.functions import Kernel
from warpfit.jit.records import as_record
from warpfit.jit.tensors import LostGradient
from warpfit.jit.variations import shared_memory
from warpfit.language import values as v
from warpfit.language.launches import Block


class _Call:
    """One launch. Its arrays are numbered in order, those in records included."""

    def __init__(self, kernel: Kernel[...], grid: Grid, block: Block, args: tuple[Any, ...]) -> None:
        self.kernel, self.launch, self.choice = kernel, (grid, block), targets.chosen.get()
        self.names: list[str] = []
        self.arrays: list[Any] = []
        self.args = {
            name: x if kind == "const" else self._numbered(name, as_record(x, kind))
            for (name, kind), x in zip(kernel.expected.items(), args, strict=True)
        }

    def _numbered(self, name: str, value: Any) -> Any:
        def number(leaf: Any, path: v.Path) -> Any:
            if not library_of(type(leaf)):
                return leaf
            self.names.append(v.leaf_name(name, value, path))
            self.arrays.append(leaf)
            return _Number(len(self.arrays) - 1)

        return v.map_leaves(number, value)

    def arguments(self, arrays: Sequence[Any], gradients: Sequence[Any] | None = None) -> tuple[Any, ...]:
        """Of the kernel, or with `gradients`, of its adjoint."""

        def filled(name: str, items: Sequence[Any]) -> Any:
            value = self.args[name]
            if not any(isinstance(x, _Number) for x in v.leaves(value)):
                return value if items is arrays else None
            return v.map_leaves(lambda x, _: items[x] if isinstance(x, _Number) else x, value)

        own = [filled(name, arrays) for name in self.args]
        return (
            (*own, *(filled(name, gradients) for name in self.kernel.adjoint.keywords))
            if gradients
            else (*own,)
        )

    def accesses(self, kernel: Kernel[...], arrays: Sequence[Any], gradients: Any = None) -> tuple[Any, ...]:
        """As the dispatcher's, with the arrays by their numbers."""
        arrays = [*map(_detached, arrays)]
        *used, is_current = kernel.dispatcher.accesses(*self.launch, self.arguments(arrays, gradients))
        return *([k for k, x in enumerate(arrays) if any(x is y for y in some)] for some in used), is_current


class _Number(int):
    """Stands for an array."""


def record(kernel: Kernel[...], grid: Grid, block: Block, args: tuple[Any, ...]) -> None:
    call = _Call(kernel, grid, block, args)
    arrays, (_, written, _) = call.arrays, call.accesses(kernel, call.arrays)
    results = [k for k in written if dtype_of("an argument", arrays[k]).is_float]
    _refuse_what_autograd_cannot_follow(call, written, results)
    active = [k for k, x in enumerate(arrays) if k in results or getattr(x, "requires_grad", False)]
    before = [x.contiguous() if k in active and not _is_dense(x) else x for k, x in enumerate(arrays)]
    stand_ins = [_like(x) if k in written and _is_tensor(x) else x for k, x in enumerate(before)]
    room = [_like(x, _wide(x)) if k in active else None for k, x in enumerate(before)]
    needed, _, is_current = call.accesses(kernel.adjoint, stand_ins, room)
    changing = {arrays[k].untyped_storage().data_ptr() for k in written if _is_tensor(arrays[k])}
    for k, x in enumerate(before):
        if k in needed and not (_is_tensor(x) and x.untyped_storage().data_ptr() not in changing):
            before[k] = x.clone() if _is_tensor(x) else x.copy()
    for k in results:
        if arrays[k].requires_grad:
            _become(arrays[k], arrays[k])  # which raises for a leaf, before that is written
    kernel.dispatcher.call(grid, block, call.arguments([*map(_detached, arrays)]))
    call.arrays, outs = [], [arrays[k].detach() for k in results]
    for k, result in zip(
        results, _Launch.apply((call, active, results, needed, is_current), outs, *before), strict=True
    ):
        _become(arrays[k], result)


def _become(tensor: Any, result: Any) -> None:
    """The two have the same memory, so the copy moves nothing, and only passes on a history."""
    _ = tensor.grad_fn  # a view learns only now that another has given their base one
    tensor.copy_(result)


class _Launch(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, facts: Any, outs: list[Any], *arrays: Any) -> tuple[Any, ...]:
        ctx.facts, ctx.saved = facts, [k for k in facts[3] if _is_tensor(arrays[k])]
        ctx.others = {k: _remaker(x) for k, x in enumerate(arrays) if k not in ctx.saved}
        ctx.save_for_backward(*[arrays[k] for k in ctx.saved])
        return tuple(x.detach() for x in outs)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        (call, active, results, _, is_current), saved = ctx.facts, ctx.saved_tensors
        if not is_current():
            raise ArgumentError(
                f"a value that {call.kernel.name} captures has changed since it ran, so its gradient would "
                "be wrong; pass that as an argument"
            )
        found = {k: x.detach() for k, x in zip(ctx.saved, saved, strict=True)}
        found |= {k: remake() for k, remake in ctx.others.items()}
        arrays = [found[k] for k in range(len(found))]
        with torch.no_grad():
            gradients = [_like(x, _wide(x)) if k in active else None for k, x in enumerate(arrays)]
            for k in active:
                gradients[k].copy_(given[results.index(k)]) if k in results else gradients[k].zero_()
            adjoint = call.kernel.adjoint
            adjoint = adjoint.reproducible if torch.are_deterministic_algorithms_enabled() else adjoint
            with targets.choosing(call.choice):
                adjoint.dispatcher.call(*call.launch, call.arguments(arrays, gradients))
        return None, None, *only_once(call.kernel.name, gradients, [*given, *saved])


def only_once(name: str, gradients: Sequence[Any], sources: Sequence[Any]) -> Sequence[Any]:
    """Gradients that refuse to be differentiated. PyTorch's own decorator lets them pass for constants."""
    return _Refusal.apply(name, gradients, *sources) if torch.is_grad_enabled() else gradients


class _Refusal(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, name: str, gradients: Sequence[Any], *sources: Any) -> tuple[Any, ...]:
        ctx.name = name
        return tuple(map(_detached, gradients))

    @staticmethod
    def backward(ctx: Any, *_: Any) -> None:
        raise ArgumentError(
            f"{ctx.name} has no second derivative; write it as a @wf.fuse function, which has"
        )


def _refuse_what_autograd_cannot_follow(call: _Call, written: list[int], results: list[int]) -> None:
    arrays, names, kernel = call.arrays, call.names, call.kernel.name
    tensors = [k for k, x in enumerate(arrays) if _is_tensor(x)]
    if any(torch.autograd.forward_ad.unpack_dual(arrays[k]).tangent is not None for k in tensors):
        raise LostGradient(f"{kernel} has no forward-mode derivative; use backward(), or pass .detach()")
    for k in set(results).difference(tensors):
        raise LostGradient(f"{kernel} writes {names[k]}, which cannot carry a gradient; pass a tensor")
    for one, other in combinations(tensors, 2):
        if {one, other} & set(written) and _overlap(arrays[one], arrays[other]):
            raise shared_memory(kernel, names[one], names[other])


def _overlap(one: Any, other: Any) -> bool:
    """Exactly, so that a kernel may write one column of a tensor and read another."""

    def addresses(x: Any) -> Any:
        size = x.element_size()
        layout = {
            "shape": tuple(x.shape),
            "strides": tuple(size * k for k in x.stride()),
            "typestr": f"|V{size}",
        }
        return np.asarray(type("", (), {"__array_interface__": layout | {"data": (x.data_ptr(), True)}})())

    is_near = one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
    return bool(
        is_near and one.numel() and other.numel() and np.shares_memory(addresses(one), addresses(other))
    )


def _is_tensor(x: Any) -> bool:
    return isinstance(x, torch.Tensor)


def _detached(x: Any) -> Any:
    return x.detach() if _is_tensor(x) else x


def _remaker(x: Any) -> Callable[[], Any]:
    """Holds only the layout of a tensor, whose elements the adjoint must not use."""
    if _is_tensor(x):
        return partial(torch.empty_strided, x.shape, x.stride(), dtype=x.dtype, device=x.device)
    return lambda: x


def _is_dense(x: Any) -> bool:
    return bool(x.is_contiguous() or torch.empty_like(x, device="meta").stride() == x.stride())


def _wide(x: Any) -> Any:
    return torch.promote_types(x.dtype, torch.float32)


def _like(x: Any, dtype: Any = None) -> Any:
    return torch.empty_like(x, dtype=dtype, requires_grad=False)
