"""Only the checker reads an axis's extent, which would keep shapes alive as parameters."""

from __future__ import annotations

from warpfit.ir import nodes as n
from warpfit.ir.visit import map_functions, rewrite
from warpfit.plan import Chip


def forget_bounds(module: n.Module, chip: Chip) -> n.Module:
    return map_functions(module, lambda f: rewrite(f, lambda axis: n.Axis(axis.index, axis.stride), n.Axis))
