"""What PyTorch knows of a tensor and a kernel would not: a gradient to keep, or a sign to flip."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from warpfit.backends import ffi
from warpfit.errors import ArgumentError
from warpfit.jit.arrays import dtype_of, library_of


def check_tensors(function: str, names: Sequence[str], args: Sequence[Any], variants: ffi.Variants) -> None:
    tensors = {name: x for name, x in zip(names, args, strict=True) if library_of(type(x)) == "torch"}
    if negated := [name for name, x in tensors.items() if x.is_neg()]:
        raise ArgumentError(
            f"{negated[0]} is negated lazily, which memory does not show; pass .resolve_neg()"
        )
    tracked = [name for name, x in tensors.items() if is_tracked(x, sys.modules["torch"])]
    written = (args[k] for k in variants.written if library_of(type(args[k])))
    if tracked and (variants.returns_floats or any(dtype_of("an argument", x).is_float for x in written)):
        raise lost_gradient(tracked[0], function)


def is_tracked(tensor: Any, torch: Any) -> bool:
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    return has_tangent or bool(tensor.requires_grad and torch.is_grad_enabled())


def lost_gradient(argument: str, function: str) -> ArgumentError:
    return ArgumentError(
        f"{argument} requires a gradient, which {function} would lose: warpfit has no backward pass. "
        "Pass .detach(), call it under torch.no_grad(), or gather by the indices that an operator gives"
    )
