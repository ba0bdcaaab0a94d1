"""The IR as Python-like text, for reading what a pass did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import fields

from warpfit.ir import nodes as n
from warpfit.ir.nodes import Op
from warpfit.ir.visit import bodies, targets

_INFIX = {
    Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.FLOOR_DIV: "//", Op.MOD: "%", Op.POW: "**",
    Op.AND: "&", Op.OR: "|", Op.XOR: "^", Op.SHL: "<<", Op.SHR: ">>",
    Op.LT: "<", Op.LE: "<=", Op.GT: ">", Op.GE: ">=", Op.EQ: "==", Op.NE: "!=",
}  # fmt: skip


def show(root: n.Module | n.Function, facts: bool = False) -> str:
    """With `facts`, also the bounds of subscripts, and what is known of kernels and their parameters."""
    known = root if facts and isinstance(root, n.Module) else None
    functions = (*root.kernels, root.host) if isinstance(root, n.Module) else (root,)
    return "\n\n".join("\n".join(_Printer(known).function(function)) for function in functions) + "\n"


class _Printer:
    def __init__(self, module: n.Module | None) -> None:
        self.module = module
        self.names: dict[object, str] = {}
        self.taken: Counter[str] = Counter()

    def function(self, function: n.Function) -> Iterator[str]:
        params = ", ".join(self.declared(param) for param in function.params)
        kind = f"kernel[{function.threads}]" if isinstance(function, n.Kernel) else "host"
        yield f"{kind} {function.name}({params}):"
        if self.module and isinstance(function, n.Kernel):
            ranges = [
                f"{x.low} <= {self.text(k)} <= {x.high}"
                for k, x in self.module.ranges.items()
                if k in function.params
            ]
            unaliased = [f"{self.text(x)} is unaliased" for x in function.params if x in function.unaliased]
            shared = [f"{function.static_shared_bytes} shared bytes"] * bool(function.static_shared_bytes)
            yield from (
                f"  # {x}" for x in [*ranges, *unaliased, *shared, *["cooperative"] * function.cooperative]
            )
        yield from self.body(function.body)

    def body(self, body: n.Body) -> Iterator[str]:
        for stmt in body:
            yield "  " + self.heading(stmt)
            for position, inner in enumerate(bodies(stmt)):
                if position and inner:
                    yield "  else:"
                yield from ("  " + line for line in self.body(inner))

    def heading(self, stmt: n.Stmt) -> str:
        match stmt:
            case n.Assign(target, value):
                return f"{self.declared(target)} = {self.text(value)}"
            case n.Store(address, value, is_async):
                return f"{'async ' * is_async}{self.text(address)} = {self.text(value)}"
            case n.If(condition) | n.While(condition):
                return f"{type(stmt).__name__.lower()} {self.text(condition)}:"
            case n.For(target, start, stop, step):
                return f"for {self.declared(target)} in range({self.joined((start, stop, step))}):"
            case n.GridFor(indices, extents):
                return f"for {self.joined(indices)} in grid({self.joined(extents)}):"
            case n.Block(label):
                return f"{self.text(label)}:"
        return "".join(f"{self.declared(var)} = " for var in targets(stmt)) + self.generic(stmt)

    def declared(self, node: n.Var | n.Buffer) -> str:
        if node in self.names:
            return self.names[node]
        return f"{self.text(node)}: " + (f"{node.type}" if isinstance(node, n.Var) else f"{node.dtype}*")

    def text(self, node: object) -> str:
        match node:
            case n.Var(name=name) | n.Buffer(name=name) | n.Label(name=name):
                if node not in self.names:
                    self.names[node] = name + "'" * self.taken[name]
                    self.taken[name] += 1
                return self.names[node]
            case n.Const(value=value):
                return repr(value)
            case n.Apply(op=op, args=args) if op in _INFIX:
                texts = (f"({self.text(x)})" if _is_infix(x) else self.text(x) for x in args)
                return f" {_INFIX[op]} ".join(texts)
            case n.Apply(op=op, args=args):
                return f"{op.name.lower()}({self.joined(args)})"
            case n.Math(name=name, args=args):
                return f"{name}({self.joined(args)})"
            case n.Cast(type, value):
                return f"{type}({self.text(value)})"
            case n.LaunchIndex(kind=kind, axis=axis):
                return f"{kind}.{'xyz'[axis]}"
            case n.Load(address=address):
                return self.text(address)
            case n.Address(buffer, axes):
                return f"{self.text(buffer)}[{self.joined(axes)}]"
            case n.Axis(index, stride, n.Expr() as extent) if self.module:
                return f"{self.text(n.Axis(index, stride))} of {self.text(extent)}"
            case n.Axis(index, n.Const(value=1)):
                return self.text(index)
            case n.Axis(index, stride):
                return f"{self.text(index)} by {self.text(stride)}"
            case n.Node():
                return self.generic(node)
            case tuple():
                return f"({self.joined(node)})"
        return repr(node)

    def generic(self, node: n.Node) -> str:
        values = (getattr(node, f.name) for f in fields(node) if f.name not in ("at", "target", "targets"))
        return f"{type(node).__name__.lower()}({self.joined(value for value in values if value)})"

    def joined(self, nodes: Iterable[object]) -> str:
        return ", ".join(map(self.text, nodes))


def _is_infix(expr: n.Expr) -> bool:
    return isinstance(expr, n.Apply) and expr.op in _INFIX
