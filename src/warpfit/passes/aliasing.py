"""Finds the array parameters that may be `restrict`: those that no write reaches by another name."""

from __future__ import annotations

from dataclasses import replace

from warpfit.ir import nodes as n
from warpfit.ir.visit import contains, find, launches_of, map_kernels, written_buffers
from warpfit.plan import Chip


def find_unaliased(module: n.Module, chip: Chip) -> n.Module:
    def may_overlap(one: n.Buffer, other: n.Buffer) -> bool:
        return one is other or {one, other} <= module.overlapping

    def mark(kernel: n.Kernel) -> n.Kernel:
        written = written_buffers(kernel)
        unaliased = {param for param in kernel.params if isinstance(param, n.Buffer)}
        # Another thread is another name too, and `restrict` would let an access cross a barrier.
        if contains(kernel, n.Barrier, n.Atomic, n.Fence, n.Native):
            unaliased -= written
        for launch in launches_of(module, kernel):
            arrays = buffers_passed(launch, kernel)
            for one in arrays:
                others = (x for x in arrays if x is not one and may_overlap(arrays[one], arrays[x]))
                if any(one in written or other in written for other in others):
                    unaliased.discard(one)
        return replace(kernel, unaliased=frozenset(unaliased))

    return map_kernels(module, mark)


def buffers_passed(launch: n.Launch, kernel: n.Kernel) -> dict[n.Buffer, n.Buffer]:
    """The host's buffer behind each of the kernel's."""
    pairs = zip(kernel.params, launch.args, strict=True)
    return {p: x.buffer for p, x in pairs if isinstance(p, n.Buffer) and isinstance(x, n.Address)}


def written_by_launches(module: n.Module) -> set[n.Buffer]:
    """The host's buffers that some kernel writes."""
    written = set()
    for launch in find(module.host, n.Launch):
        kernel = module.kernel(launch.kernel)
        changed = written_buffers(kernel)
        written |= {theirs for ours, theirs in buffers_passed(launch, kernel).items() if ours in changed}
    return written
