"""Reads and writes a vector lane by lane where memory does not allow one wide access."""

from __future__ import annotations

from dataclasses import replace

from warpfit.ir import arithmetic as a, nodes as n
from warpfit.ir.builder import Builder
from warpfit.ir.types import DType, vector_alignment
from warpfit.ir.visit import map_kernels, rewrite
from warpfit.passes.ranges import Facts
from warpfit.plan import Chip


def split_vector_accesses(module: n.Module, chip: Chip) -> n.Module:
    def split_kernel(kernel: n.Kernel) -> n.Kernel:
        facts = Facts(module, kernel)

        def is_whole(address: n.Address, type: DType) -> bool:
            adjacent = facts.of(address.axes[-1].stride)[:2] == (1, 1)
            aligned = chip.is_cpu or address.aligned or facts.alignment(address) % vector_alignment(type) == 0
            return adjacent and aligned

        def split(access: n.Load | n.Store) -> n.Node | n.Body:
            type = access.type if isinstance(access, n.Load) else access.value.type
            storable = isinstance(access, n.Load) or type.kind != "bool"  # in C, a mask has wider lanes
            if type.lanes == 1 or (storable and is_whole(access.address, type)):
                return access
            if isinstance(access, n.Load):
                return n.Pack(
                    type, tuple(n.Load(type.scalar, _lane(access.address, k)) for k in range(type.lanes))
                )
            b = Builder(access.at)
            vector = b.hold("lanes", access.value)
            axes = (replace(axis, index=b.freeze("at", axis.index)) for axis in access.address.axes)
            first = replace(access.address, axes=tuple(axes))
            for k in range(type.lanes):
                b.emit(n.Store(_lane(first, k), a.lane(vector, k)))
            return b.body

        return rewrite(kernel, split, n.Load, n.Store)

    return map_kernels(module, split_kernel)


def _lane(address: n.Address, k: int) -> n.Address:
    *outer, last = address.axes
    return replace(address, axes=(*outer, replace(last, index=a.add(last.index, k))), aligned=False)
