"""From a tape to launches: what is stored, which results share a launch, and in what order they run."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from warpfit.fusion.choices import parts_for
from warpfit.fusion.layouts import Layout
from warpfit.fusion.nests import Nest, nest_for
from warpfit.fusion.stages import Stage
from warpfit.fusion.tallies import tallying_stage
from warpfit.fusion.tape import Node, as_input


class Planned(NamedTuple):
    stage: Stage | int  # or the number of a scatter, whose arguments are ready
    spent: set[int]  # the temporary arrays that no later stage reads, by their nodes


def plan(tape: Sequence[Node], outputs: Sequence[int], dense: bool) -> list[Planned]:
    """With `dense`, the outputs lie in C order, whatever the inputs do."""
    nodes, planned, needed = list(tape), list[Planned](), set(outputs)
    pending = [*outputs]
    while pending:
        pending += (fresh := set(nodes[pending.pop()].args) - needed)
        needed |= fresh
    for number, node in enumerate(tape):
        if node.kind == "scatter" and number in needed:
            planned += [*_stages(list(nodes), node.args, True), Planned(number, set(node.args))]
            nodes[number] = as_input(node.dtype, node.shape)
    for root in outputs:
        if stage := tallying_stage(nodes, root, needed, [root] * dense):
            return [
                *planned,
                Planned(stage, set()),
                *_stages(nodes, [k for k in outputs if k != root], dense),
            ]
    return planned + _stages(nodes, outputs, dense)


def _stages(nodes: list[Node], outputs: Sequence[int], dense: bool) -> list[Planned]:
    nests = _settle(nodes, outputs)
    reads = {root: nest.stored_reads for root, nest in nests.items()}
    temporary = set(outputs if dense else ()).union(*reads.values())
    order, launched = TopologicalSorter(reads), list[Nest]()
    order.prepare()
    while ready := order.get_ready():
        launched += _share(nests, ready)
        order.done(*ready)
    last_reader = {array: nest for nest in launched for array in nest.stored_reads}
    return [
        Planned(Stage(Layout(nest, temporary)), {x for x in nest.stored_reads if last_reader[x] is nest})
        for nest in launched
    ]


def _settle(nodes: list[Node], outputs: Sequence[int]) -> dict[int, Nest]:
    """Stores and splits nodes, until each array to be written has a nest that computes it."""
    while True:
        count, pending, nests = len(nodes), list(outputs), dict[int, Nest]()
        while pending:
            if (root := pending.pop()) in nests:
                continue
            nest, obstacles = nest_for(nodes, root)
            if obstacles:
                for number in dict.fromkeys(x.node for x in obstacles):
                    _store(nodes, number)
            elif (parts := parts_for(work := Layout(nest).work)) > 1:
                for number in dict.fromkeys(x.node for x in nest.of_kind("reduce")):
                    _split(nodes, number, parts, work.has_few_parts)
            else:
                nests[root] = nest
            pending += nest.stored_reads if root in nests else [root]
        if len(nodes) == count:  # or else an earlier nest computes what is now stored
            return nests


def _store(nodes: list[Node], number: int) -> None:
    node = nodes[number]
    nodes[number] = Node("stored", len(nodes), node.dtype, node.shape)
    nodes.append(node)


def _split(nodes: list[Node], number: int, parts: int, are_few: bool) -> None:
    """One launch totals each part, and a later one their totals. Timing cannot change the order."""
    total, partials = nodes[number], len(nodes)
    shape = tuple(parts if k == total.axes[-1] else extent for k, extent in enumerate(total.shape))
    nodes.append(total._replace(kind="parts", shape=shape))
    if are_few:
        nodes[number] = Node("totalled", partials, total.dtype, total.shape)
    else:
        _store(nodes, partials)
        nodes[number] = total._replace(args=(partials,), axes=total.axes[-1:])


def _share(nests: dict[int, Nest], roots: Sequence[int]) -> list[Nest]:
    """Those with reductions go first, since the others can join them but not the reverse."""
    shared: list[Nest] = []
    for root in sorted(roots, key=lambda k: (not nests[k].loops.inner, k)):
        if not any(nest.join(root) for nest in shared):
            shared.append(nests[root])
    return shared
