"""Sums down the columns, made on the way by the launch that works along the rows.

The gradient of a layer norm's gain is one. Each team keeps a tally over the rows that it takes, and only the
tallies are left for a later launch to add up. So the arrays are read once.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from warpfit.fusion.choices import tallies_for
from warpfit.fusion.layouts import Layout
from warpfit.fusion.lengths import is_known
from warpfit.fusion.nests import along, nest_for
from warpfit.fusion.stages import Stage
from warpfit.fusion.tape import Node, as_input
from warpfit.ops.device.monoids import SUM


def tallying_stage(
    nodes: list[Node], root: int, needed: Collection[int], dense: Sequence[int]
) -> Stage | None:
    """A stage for the root, if it can keep tallies. Their sums in `nodes` then add up those."""
    shape = nodes[root].shape
    rows = tuple(k for k, extent in enumerate(shape[:-1]) if extent != 1)
    sums = [k for k in sorted(needed) if nodes[k].what is SUM and nodes[k].axes == rows]
    sums = [k for k in sums if nodes[nodes[k].args[0]].shape == shape and not nodes[k].dtype.weak]
    if not (sums and is_known(*shape)):
        return None
    nest, obstacles = nest_for(nodes, root)
    if obstacles or nest.loops.inner != (len(rows),) or nest.loops.elements != tuple(range(len(rows) + 1)):
        return None
    sums = [k for k in sums if not nest.add(along(nodes[k].args[0], shape, nest.loops.elements))]
    terms, nest.roots = nest.roots[1:], nest.roots[:1]
    stage = Stage(Layout(nest, dense))
    count = tallies_for(stage.extents[0], stage.schedule)
    if not (sums and count and stage.formula.outer == (0,) and stage.formula.inner == (1,)):
        return None
    tallied = tuple(count if k == rows[0] else 1 for k in range(len(shape) - 1)) + shape[-1:]
    for number, term in zip(sums, terms, strict=True):
        stage.tally(term, len(nodes), tallied)
        nodes[number] = nodes[number]._replace(args=(len(nodes),), axes=rows[:1])
        nodes.append(as_input(nodes[number].dtype, tallied))
    return stage
