"""Places in dynamic shared memory the arrays that cannot be static, and has the host work out its size."""

from __future__ import annotations

from dataclasses import replace

from warpfit.errors import CompileError
from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.visit import find, map_kernels, map_launches, rewrite
from warpfit.passes.hoisting import in_arguments, in_parameters
from warpfit.plan import Chip

_ALIGNMENT = 16


def lay_out_shared_memory(module: n.Module, chip: Chip) -> n.Module:
    dynamic_bytes: dict[str, n.Expr] = {}

    def lay_out(kernel: n.Kernel) -> n.Kernel:
        static, dynamic = 0, a.expr(0)
        placed: dict[n.Buffer, n.Allocate] = {}
        for array in (x for x in find(kernel, n.Allocate) if x.buffer.space == "shared"):
            count = in_parameters(array.size, array, kernel)
            if count is None:
                raise CompileError(
                    f"{array.at}: the size of the shared array {array.buffer.name} must be known before the "
                    "launch; compute it from the kernel's arguments alone, outside any branch or loop"
                )
            size = a.mul(a.ceil_div(a.mul(count, array.buffer.dtype.itemsize), _ALIGNMENT), _ALIGNMENT)
            if isinstance(size, n.Const) and static + size.value <= chip.shared_per_block:
                placed[array.buffer], static = replace(array, static_offset=static), static + int(size.value)
            else:
                placed[array.buffer], dynamic = replace(array, offset=dynamic), a.add(dynamic, size)
        dynamic_bytes[kernel.name] = dynamic
        kernel = rewrite(kernel, lambda x: placed.get(x.buffer, x), n.Allocate)
        return replace(kernel, static_shared_bytes=static)

    return map_launches(
        map_kernels(module, lay_out),
        lambda x, kernel: replace(x, shared_bytes=in_arguments(dynamic_bytes[kernel.name], kernel, x)),
    )


def dynamic_shared_bytes(module: n.Module, kernel: n.Kernel) -> tuple[int, bool]:
    """The most that any launch is known to ask for, and whether others work it out at run time."""
    sizes = [launch.shared_bytes for launch in find(module.host, n.Launch) if launch.kernel == kernel.name]
    known = [int(size.value) for size in sizes if isinstance(size, n.Const)]
    return max(known, default=0), len(known) < len(sizes)
