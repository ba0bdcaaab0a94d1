"""Which values depend on an array that has a gradient."""

from __future__ import annotations

from collections.abc import Iterable

from warpfit.gradients.partials import STEPS
from warpfit.ir import nodes as n
from warpfit.ir.nodes import Expr, Op
from warpfit.ir.visit import children, find


class Activity:
    """Integers count too, if they hold a float's bits: a gradient must not vanish by that road."""

    def __init__(self, kernel: n.Kernel, sources: Iterable[n.Buffer]) -> None:
        self.varying: set[n.Node] = set(sources)
        flows: list[tuple[n.Node, Expr]] = [(x.target, x.value) for x in find(kernel, n.Assign)]
        flows += [(x.address.buffer, x.value) for x in find(kernel, n.Store)]
        flows += [(x.address.buffer, x.args[-1]) for x in find(kernel, n.Atomic) if x.args]
        flows += [(x.target, x.args[0]) for x in find(kernel, n.WarpOp)]
        count = -1
        while count < (count := len(self.varying)):
            for target, value in flows:
                if target not in self.varying and self._varies(value):
                    self.varying.add(target)

    def __contains__(self, node: n.Node) -> bool:
        if isinstance(node, n.Buffer):
            return node.dtype.is_float and node in self.varying
        return isinstance(node, Expr) and node.type.is_float and self._varies(node)

    def _varies(self, expr: Expr) -> bool:
        match expr:
            case n.Var():
                return expr in self.varying
            case n.Load(address=address):
                return address.buffer in self.varying
            case n.Cast(type, value) if type is value.type or (value.type.is_float and not type.is_float):
                return False
            case n.Math(name=name) if name in STEPS:
                return False
            case n.Apply(op=op) if op in n.COMPARISONS or (op is Op.FLOOR_DIV and expr.type.is_float):
                return False
        return any(self._varies(x) for x in children(expr) if isinstance(x, Expr))
