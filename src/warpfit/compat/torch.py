"""PyTorch's custom ops. Importing this registers the operators, as `torch.ops.warpfit.nms` and so on."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

import warpfit
from warpfit.derived.operators import Operator
from warpfit.derived.parameters import Parameter
from warpfit.derived.torch_ops import define_ops, op_name
from warpfit.derived.torch_schemas import schema_for
from warpfit.errors import ArgumentError, ArgumentTypeError
from warpfit.jit.functions import Kernel, Program
from warpfit.jit.tensors import is_tracked

__all__ = ["register"]

for _name in vars(warpfit)["__all__"]:
    define_ops(getattr(warpfit, _name), [])


def register(
    function: Kernel[...] | Program[..., None] | Operator[...],
    name: str | None = None,
    *,
    mutates: Collection[str] = (),
) -> Any:
    """Makes a kernel or program a custom op, for `torch.compile`. `mutates` names the arrays that it writes.

    `name` is "namespace::name"; by default, the function's own in the namespace "warpfit_kernels".
    An operator needs this only before a model that was exported with it is loaded.
    """
    if isinstance(function, Operator):
        op_name(function.id)
        return function
    if not isinstance(function, (Kernel, Program)):
        raise ArgumentTypeError(f"register takes a kernel or a program, not a {type(function).__name__}")
    written = [mutates] if isinstance(mutates, str) else list(mutates)
    arrays = [x for x, expected in function.expected.items() if expected in ("array", "anything")]
    if not written or not set(written) <= set(arrays):
        raise ArgumentError(
            f"mutates is {mutates!r}; name what {function.name} writes, among {', '.join(arrays)}"
        )

    def run(*args: Any, **kwargs: Any) -> None:
        if function(*args, **kwargs) is not None:
            raise ArgumentTypeError(
                f"{function.name} returns a number, which an op cannot; write it to an array"
            )
        if undeclared := function.dispatcher.written.difference(written):
            raise ArgumentError(
                f"{function.name} also writes {', '.join(sorted(undeclared))}; add that to mutates"
            )

    parameters = [Parameter.of(x, function.annotation(k)) for k, x in function.signature.parameters.items()]
    schema, names = schema_for(parameters, "()", written), [x.name for x in parameters]
    op = torch.library.custom_op(
        name or f"warpfit_kernels::{function.name}", run, mutates_args=written, schema=schema
    )

    def call(*args: Any, **kwargs: Any) -> None:
        """Within an op, nothing tells whether autograd is recording."""
        given = dict(zip(names, args, strict=False)) | kwargs
        tensors = {key: x for key, x in given.items() if isinstance(x, torch.Tensor)}
        tracked = any(is_tracked(x, torch) for x in tensors.values())
        if tracked and any(x.is_floating_point() for key, x in tensors.items() if key in written):
            eagerly(*args, **kwargs)  # an op that writes can have no gradient, but a kernel records itself
        else:
            op(*args, **kwargs)

    eagerly = torch.compiler.disable(lambda *args, **kwargs: function(*args, **kwargs))
    return call
