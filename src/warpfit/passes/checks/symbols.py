"""Reading a function's expressions as polynomials, and its conditions as inequalities between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import product

from warpfit.ir import arithmetic as a, nodes as n, types as t
from warpfit.ir.nodes import Op
from warpfit.ir.visit import children, map_children, walk
from warpfit.passes.checks.polynomials import Atom, Poly
from warpfit.passes.hoisting import never_by_zero
from warpfit.passes.ranges import Facts, fits

System = tuple[Poly, ...]  # all of them are >= 0

_MOST_TERMS = 24
_MOST_ALTERNATIVES = 8
_MOST_NODES = 200
_SAME_ON_EVERY_CHIP = ("floor", "ceil", "trunc", "rint", "sqrt", "copysign")


class Symbols:
    """The value of each variable at one point of a function, which moves forward through it."""

    def __init__(self, ranges: Facts) -> None:
        self.ranges = ranges
        self.depth = 0
        self.values: dict[n.Var, Poly] = {}
        self.conditions: dict[n.Var, dict[bool, list[System]]] = {}
        self.atoms: dict[Hashable, Atom] = {}
        for param in ranges.function.params:
            if isinstance(param, n.Var):
                self.name(param)
        self.launch = {
            (kind, axis): self._root(n.LaunchIndex(t.weak_int, kind, axis), depth=int(kind != "grid_dim"))
            for kind in ("grid_dim", "block_dim", "block_idx", "thread_idx")
            for axis in range(3)
            if isinstance(ranges.function, n.Kernel)
        }
        for (kind, _), atom in self.launch.items():
            atom.low = 0 if kind == "grid_dim" else atom.low  # as the host sees it
        self.depth = 1

    def _root(self, expr: n.Expr, depth: int, named: bool = True) -> Atom:
        return Atom(*self._bounds(expr), expr if named else None, depth)

    def _bounds(self, expr: n.Expr) -> tuple[int, int]:
        return (0, 0) if expr.type.is_float else self.ranges.of(expr)[:2]

    def name(self, var: n.Var) -> Atom:
        """From here on, nothing is known of the variable but its range."""
        atom = self._root(var, self.depth, named=not var.mutable)
        self.values[var] = Poly.of(atom)
        return atom

    def forget(self, variables: Iterable[n.Var]) -> None:
        for var in variables:
            self.name(var)

    def of(self, expr: n.Expr) -> Poly:
        whole = expr.type.is_integer and expr.type.lanes == 1
        match expr:
            case n.Var():
                return self.values[expr] if expr in self.values else Poly.of(self.name(expr))
            case n.Const(value=value) if not expr.type.is_float:
                return Poly.of(int(value))
            case n.LaunchIndex(kind=kind, axis=axis):
                return Poly.of(self.launch[kind, axis])
            case n.Bounded(value=value) if not self.of(value).is_computable and self._is_of_parameters(value):
                return Poly.of(self._size(expr))
            case n.Checked(value=value) | n.Bounded(value=value):
                return self.of(value)
            case n.Const() | n.Apply() | n.Cast() | n.Math():
                args = [self.of(x) for x in children(expr) if isinstance(x, n.Expr)]
            case _:
                return Poly.of(self._root(expr, self.depth, named=False))
        # A Python integer is exact or an error; a sized one is exact if its range says so.
        exact = whole and ((expr.type is t.weak_int and isinstance(expr, n.Apply)) or self._never_wraps(expr))
        if exact and (ring := _ring(expr, args)) and len(ring.terms) <= _MOST_TERMS:
            return ring
        return Poly.of(self._operator(expr, args, exact))

    def _is_of_parameters(self, expr: n.Expr) -> bool:
        params = self.ranges.function.params
        return all(isinstance(x, (n.Const, n.Apply)) or x in params for x in walk(expr))

    def _size(self, size: n.Bounded) -> Atom:
        """A product of extents, which can be computed though their own bounds do not show it."""
        product = self.of(size.value)
        if (n.Bounded, product) not in self.atoms:
            atom = self.atoms[n.Bounded, product] = Atom(*self._bounds(size), size, args=(product,))
            atom.cases = (((), product),)
        return self.atoms[n.Bounded, product]

    def _never_wraps(self, expr: n.Expr) -> bool:
        return fits(self.ranges.unwrapped(expr), expr.type)

    def _operator(self, expr: n.Expr, args: list[Poly], exact: bool) -> Atom:
        what = [
            repr(getattr(expr, field, None))
            for field in ("op", "name", "value")[: 2 + isinstance(expr, n.Const)]
        ]
        key = (expr.type, *what, *args, *(x.type for x in children(expr) if isinstance(x, n.Expr)))
        if key not in self.atoms:
            atom = self.atoms[key] = Atom(*self._bounds(expr), _restated(expr, args), args=tuple(args))
            if exact and isinstance(expr, n.Apply):
                atom.op, atom.cases = expr.op, self._cases(expr, args)
        return self.atoms[key]

    def _cases(self, expr: n.Apply, args: list[Poly]) -> tuple[tuple[System, Poly], ...]:
        if expr.op in (Op.MIN, Op.MAX):
            lead = (args[1] - args[0]) * (1 if expr.op is Op.MIN else -1)
            return ((lead,), args[0]), ((-lead - 1,), args[1])
        if expr.op is Op.ABS:
            return ((args[0],), args[0]), ((-args[0] - 1,), -args[0])
        if expr.op is Op.SELECT:
            sides = ((True, args[1]), (False, args[2]))
            return tuple((x, value) for truth, value in sides for x in self.alternatives(expr.args[0], truth))
        return ()

    def quotient(self, dividend: Poly, divisor: int) -> Poly:
        if divisor == 1 or dividend.constant is not None:
            return dividend if divisor == 1 else Poly.of((dividend.constant or 0) // divisor)
        key = (Op.FLOOR_DIV, dividend, divisor)
        if key not in self.atoms:
            low, high = (end // divisor for end in dividend.bounds)
            expr = a.floor_div(dividend.expr(), divisor) if dividend.is_computable else None
            self.atoms[key] = Atom(low, high, expr, op=Op.FLOOR_DIV, args=(dividend, Poly.of(divisor)))
        return Poly.of(self.atoms[key])

    def alternatives(self, condition: n.Expr, truth: bool) -> list[System]:
        """The condition has that truth exactly where one of these systems holds."""
        match condition:
            case n.Const(value=value):
                return [()] if value == truth else []
            case n.Apply(op=Op.NOT, args=(inner,)):
                return self.alternatives(inner, not truth)
            case n.Apply(op=Op.AND | Op.OR as op, args=args):
                left, right = (self.alternatives(x, truth) for x in args)
                found = [x + y for x, y in product(left, right)] if (op is Op.AND) == truth else left + right
                if len(found) <= _MOST_ALTERNATIVES:
                    return found
            case n.Apply(op=op, args=(x, y)) if op in n.COMPARISONS and x.type.is_integer:
                lead = self.of(x) - self.of(y)
                above, level, below = (lead - 1,), (lead, -lead), (-lead - 1,)
                holding: dict[Op, list[System]] = {Op.LT: [below], Op.GT: [above], Op.NE: [above, below]}
                holding |= {Op.GE: [(lead,)], Op.LE: [(-lead,)], Op.EQ: [level]}
                return holding[op if truth else a.OPPOSITE[op]]
            case n.Var() if condition in self.conditions:
                return self.conditions[condition][truth]
        return [self.whole(condition, truth)]

    def whole(self, condition: n.Expr, truth: bool) -> System:
        """The same, without looking inside."""
        return (self.of(condition) - 1 if truth else -self.of(condition),)

    def assign(self, var: n.Var, value: n.Expr) -> System:
        """Gives what that tells."""
        if var.type is t.bool_ and not var.mutable:
            self.conditions[var] = {truth: self.alternatives(value, truth) for truth in (False, True)}
        known = self.of(value)
        if var.mutable or known.is_computable:
            self.values[var] = known
            return ()
        atom = self.name(var)
        if not (var.type.is_integer and var.type.lanes == 1):
            return ()
        atom.low, atom.high = max(atom.low, known.bounds[0]), min(atom.high, known.bounds[1])
        return Poly.of(atom) - known, known - Poly.of(atom)


def _ring(expr: n.Expr, args: list[Poly]) -> Poly | None:
    if isinstance(expr, n.Cast):
        return None if expr.value.type.is_float else args[0]
    match getattr(expr, "op", None):
        case Op.ADD:
            return args[0] + args[1]
        case Op.SUB:
            return args[0] - args[1]
        case Op.MUL:
            return args[0] * args[1]
        case Op.NEG:
            return -args[0]
        case Op.SHL if (count := args[1].constant) is not None and 0 <= count < 63:
            return args[0] * (1 << count)
    return None


def _restated(expr: n.Expr, args: list[Poly]) -> n.Expr | None:
    if expr.type.lanes > 1 or not all(arg.is_computable for arg in args):
        return None
    if isinstance(expr, n.Math) and expr.name not in _SAME_ON_EVERY_CHIP:
        return None
    remaining = iter(args)
    restated = map_children(expr, lambda child: next(remaining).expr(child.type))
    if len(walk(restated)) > _MOST_NODES:
        return None
    return never_by_zero(restated) if isinstance(restated, n.Apply) else restated
