"""Reads and writes a vector lane by lane where memory does not allow one wide access.

It also answers each `Aligned`.
"""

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

        def split_load(load: n.Load) -> n.Expr:
            if load.type.lanes == 1 or is_whole(load.address, load.type):
                return load
            return n.Pack(load.type, tuple(_lanes(load)))

        def split_store(store: n.Store) -> n.Store | n.Body:
            type, value = store.value.type, store.value
            is_torn = store.is_async and isinstance(value, n.Pack)
            is_mask = type.kind == "bool"  # which in C has wider lanes
            if type.lanes == 1 or (not is_torn and not is_mask and is_whole(store.address, type)):
                return store
            b = Builder(store.at)
            if store.is_async and isinstance(value, (n.Load, n.Pack)):  # each lane is still a copy
                lanes = _lanes(value) if isinstance(value, n.Load) else list(value.lanes)
            else:
                vector = b.hold("lanes", value)
                lanes = [a.lane(vector, k) for k in range(type.lanes)]
            axes = (replace(axis, index=b.freeze("at", axis.index)) for axis in store.address.axes)
            first = replace(store.address, axes=tuple(axes))
            for k, lane in enumerate(lanes):
                b.emit(replace(store, address=_lane(first, k), value=lane))
            return b.body

        def answer(question: n.Aligned) -> n.Expr:
            return a.expr(facts.alignment(question.address) % question.bytes == 0)

        kernel = rewrite(rewrite(kernel, answer, n.Aligned), split_load, n.Load)
        return rewrite(kernel, split_store, n.Store)

    return map_kernels(module, split_kernel)


def _lanes(load: n.Load) -> list[n.Expr]:
    return [n.Load(load.type.scalar, _lane(load.address, k)) for k in range(load.type.lanes)]


def _lane(address: n.Address, k: int) -> n.Address:
    *outer, last = address.axes
    return replace(address, axes=(*outer, replace(last, index=a.add(last.index, k))), aligned=False)
