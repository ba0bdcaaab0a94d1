"""One launch: a nest, written out as a formula with no length in it, and the arguments that it takes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeVar

from warpfit.fusion.choices import schedule_for, with_cpu_lanes
from warpfit.fusion.formula import Check, Formula, Number, Step, Write, after, needed_for
from warpfit.fusion.layouts import Layout, Operand
from warpfit.fusion.lengths import estimate, is_known
from warpfit.fusion.nests import Access
from warpfit.fusion.schedules import Schedule
from warpfit.fusion.shares import KEPT_BYTES
from warpfit.fusion.tape import Shape
from warpfit.ir import types as t
from warpfit.ops.device.rows import CPU_LANES

T = TypeVar("T", bound=Hashable)


class Fresh(NamedTuple):
    """An array to allocate for a node, whose axes lie in memory in this order."""

    array: int
    dtype: t.DType
    shape: Shape
    order: tuple[int, ...]


def _in_memory(dtype: t.DType) -> t.DType:
    """Results are sized already. What one launch leaves for the next may be headed anywhere."""
    return t.float64 if dtype.weak and dtype.is_float else t.sized_type(dtype)


class Stage:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._groups = layout, layout.groups()
        self._loop_numbers = {group[0]: number for number, group in enumerate(self._groups)}
        self._steps: dict[Step, int] = {}
        self._step_of: dict[Access, int] = {}
        self.operands: dict[Operand, int] = {}
        self.scalars: dict[int, int] = {}  # by their numbers on the tape
        self.extents = [layout.loops.count_of(group) for group in self._groups]
        self.fresh = [
            Fresh(
                x.node,
                _in_memory(layout.nodes[x.node].dtype),
                layout.nodes[x.node].shape,
                layout.axis_order(x),
            )
            for x in layout.nest.roots
        ]
        for access, operands in layout.nest.operands.items():
            self._step_of[access] = self._step(access, tuple(self._step_of[x] for x in operands))
        self.formula = self._formula()
        self.formula = self.formula._replace(kept=self._worth_keeping())
        self.schedule = self._schedule()

    def tally(self, term: Access, array: int, shape: Shape) -> None:
        """Also adds the term up over each team's rows, into a new array with a row for each team."""
        axes, step = tuple(range(len(shape))), self._step_of[term]
        self.fresh.append(Fresh(array, self.formula.steps[step].dtype, shape, axes))
        number = _numbered(self.operands, Operand(array, axes, (math.prod(shape[:-1]), shape[-1])))
        self.formula = self.formula._replace(
            tallies=(*self.formula.tallies, Write(step, number, self.formula.inner))
        )

    def _step(self, access: Access, args: tuple[int, ...]) -> int:
        node = self._layout.nodes[access.node]
        match node.kind:
            case "gather":
                return self._add("apply", after, node.dtype, args) if args[1:] else args[0]
            case "index":
                return self._add(
                    "apply", t.weak_int, t.weak_int, (self._position(access.subscripts[node.what]),)
                )
            case "scalar":
                return self._add("scalar", _numbered(self.scalars, node.what), node.dtype)
            case "literal" | "apply":
                return self._add(node.kind, node.what, node.dtype, args)
            case "reduce" | "parts":
                return self._add("fold", node.what, node.dtype, args)
        if access.is_plain and node.kind != "totalled":
            array, axes = self._view(access)
            return self._add("read", array, node.dtype, (), axes)
        array = _numbered(self.operands, self._layout.whole(access))
        subscripts = tuple(map(self._position, access.subscripts))
        if node.kind == "totalled":
            partials = self._layout.nodes[node.what]
            return self._add("total", (array, partials.axes[-1], partials.what), node.dtype, subscripts)
        return self._add("gather", array, node.dtype, subscripts)

    def _add(self, *fields: Any) -> int:
        return _numbered(self._steps, Step(*fields))

    def _position(self, subscript: int | Access | None) -> int:
        if subscript is None:
            return self._add("literal", Number.of(0), t.weak_int)
        if isinstance(subscript, Access):
            return self._step_of[subscript]
        return self._add("index", None, t.weak_int, (), (self._loop_numbers[subscript],))

    def _view(self, access: Access) -> tuple[int, tuple[int, ...]]:
        operand, axes = self._layout.view(access, self._groups)
        return _numbered(self.operands, operand), axes

    def _formula(self) -> Formula:
        loops, steps = self._layout.loops, tuple(self._steps)
        outer, inner = (
            tuple(number for k, number in self._loop_numbers.items() if k in side)
            for side in (loops.outer, loops.inner)
        )
        depths: list[int] = []  # how many rounds of folds each step needs
        for step in steps:
            depths.append(max((depths[k] for k in step.args), default=0) + (step.kind == "fold"))
        folds = [k for k, step in enumerate(steps) if step.kind == "fold"]
        rounds = tuple(tuple(k for k in folds if depths[k] == depth + 1) for depth in range(max(depths)))
        writes = [Write(self._step_of[root], *self._view(root)) for root in self._layout.nest.roots]
        of_rows = tuple(x for x in writes if set(x.axes) <= set(outer))
        of_elements = tuple(x for x in writes if x not in of_rows)
        part = None if loops.part is None else self._loop_numbers[loops.part]
        return Formula(steps, outer, inner, rounds, of_rows, of_elements, part)

    def _worth_keeping(self) -> int | None:
        """A term, such as softmax's `exp`, if it is computed and a row's worth fits."""
        formula, steps = self.formula, self.formula.steps
        if not formula.rounds or len(formula.inner) != 1 or not is_known(self.extents[formula.inner[0]]):
            return None
        folds = [k for folds in formula.rounds for k in folds]
        again = needed_for(steps, [x.step for x in formula.element_writes], folds)
        count = self.extents[formula.inner[0]] * (CPU_LANES if self._layout.work.is_abreast else 1)
        for k in (steps[fold].args[0] for fold in formula.rounds[-1]):
            is_computed = steps[k].kind == "apply" and not isinstance(steps[k].what, t.DType)
            fits = steps[k].dtype in (t.float32, t.float64) and count * steps[k].dtype.itemsize <= KEPT_BYTES
            if k in again and is_computed and fits:
                return k
        return None

    def _schedule(self) -> Schedule:
        formula, steps, last = self.formula, self.formula.steps, len(self.extents) - 1
        along_last = [x for x in steps if last in x.axes]
        written = [steps[x.step] for x in formula.row_writes + formula.element_writes if last in x.axes]
        scalars = [
            k for k, x in enumerate(steps) if x.kind in ("gather", "index") or isinstance(x.what, Check)
        ]
        behind_scalars = [steps[k] for k in needed_for(steps, scalars, ())]

        def takes_vectors(loop: int) -> bool:
            is_blocked = any(loop in x.axes or x.kind == "fold" for x in behind_scalars)
            return not is_blocked and loop != formula.part_axis  # each part has bounds of its own

        schedule = schedule_for(
            self._layout.work,
            parts=1 if formula.part_axis is None else self.extents[formula.part_axis],
            run=estimate(self.extents[last]) if self.extents else 1,
            read=[x.dtype.itemsize for x in along_last],
            written=[x.dtype.itemsize for x in written],
            in_vectors=takes_vectors(last),
            rereads=len(formula.rounds) + bool(formula.element_writes) > 1
            and is_known(*[self.extents[k] for k in formula.inner]),
        )
        can_turn = last - 1 in formula.outer and formula.part_axis is None
        run, lines = (
            estimate(self.extents[k]) if k >= 0 and takes_vectors(k) else 0 for k in (last, last - 1)
        )
        widest = max((x.dtype.itemsize for x in along_last + written), default=1)
        return with_cpu_lanes(schedule, widest, run, lines * can_turn)


def _numbered(numbers: dict[T, int], item: T) -> int:
    return numbers.setdefault(item, len(numbers))
