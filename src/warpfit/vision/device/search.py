"""A warp's search for the kept boxes that suppress its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import warpfit as wf
from warpfit.vision.device.candidates import DROPPED, KEPT, UNDECIDED
from warpfit.vision.device.neighbours import NOBODY, Batch, Walk
from warpfit.vision.device.ranking import Ranking, SpatialHash
from warpfit.vision.device.rules import Rule
from warpfit.vision.shapes.boxes import Box


class Search(NamedTuple):
    ranking: Ranking
    cells: SpatialHash | None
    rule: Rule
    rank: wf.Int
    box: Box

    def is_suppressed_by(self, box: Box) -> wf.Bool:
        return self.rule.suppresses(box, self.box, self.rule.threshold_for(self.box))

    def walk(self, limit: Callable[[], Any], visit: Callable[[Batch], Any]) -> wf.Bool:
        return Walk(self.box, self.rule.share(self.box), limit, visit).through(self.ranking.boxes, self.cells)

    def finds_a_kept_suppressor(self, state_of: Callable[[Any], Any]) -> wf.Bool:
        """Each lane holds a suppressor, which is not waited for until need be: the search goes on."""
        if not self.rule.is_greedy:
            return self.finds_any_suppressor()
        pending = wf.local(wf.uint32, 1)
        pending[0] = NOBODY

        def poll() -> wf.Bool:
            state = UNDECIDED if pending[0] == NOBODY else state_of(pending[0])
            if state == DROPPED:
                pending[0] = NOBODY
            return bool(wf.ballot(state == KEPT))

        def may_suppress(other: wf.Int, box: Box) -> wf.Bool:
            if self.rule.is_costly and wf.load(self.ranking.states, other, order="volatile") == DROPPED:
                return False
            return self.is_suppressed_by(box)

        def visit(batch: Batch) -> wf.Bool:
            if poll():
                return True
            near = batch.near
            if not wf.ballot(any(near)):
                return False
            suppressors = batch.passing(near, may_suppress, self.rule.is_costly)
            while wf.ballot(suppressors):
                if suppressors and pending[0] == NOBODY:
                    pending[0] = batch.ranks[wf.trailing_zeros(suppressors)]
                    suppressors = suppressors & suppressors - 1
                if wf.ballot(suppressors) and poll():
                    return True
            return False

        if self.walk(lambda: self.rank, visit):
            return True
        while wf.ballot(pending[0] != NOBODY):
            if poll():
                return True
        return False

    def finds_any_suppressor(self) -> wf.Bool:
        def visit(batch: Batch) -> wf.Bool:
            found = batch.passing(batch.near, lambda _, box: self.is_suppressed_by(box), self.rule.is_costly)
            return bool(wf.ballot(found))

        return self.walk(lambda: self.rank, visit)

    def best_kept_suppressor(self) -> wf.Int:
        """Once all are decided. It gives the box's own rank if there is none."""
        best = wf.local(wf.uint32, 1)
        best[0] = self.rank

        def suppresses(other: wf.Int, box: Box) -> wf.Bool:
            return self.ranking.states[other] == KEPT and self.is_suppressed_by(box)

        def visit(batch: Batch) -> wf.Bool:
            found = batch.passing(batch.near, suppresses, self.rule.is_costly)
            best[0] = wf.warp_min(min([x if found & 1 << k else best[0] for k, x in enumerate(batch.ranks)]))
            return False

        self.walk(lambda: best[0], visit)
        return best[0]
