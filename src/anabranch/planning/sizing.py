"""The best placement over every choice of replica counts, by branch and bound on their ranges.

A box of ranges is relaxed to its fewest replicas, each with the load that it would have among the
most. If not even that beats the best placement so far, no choice of counts in the box does.
"""

import heapq
import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from anabranch.model.placement.loads import Placement, replica_counts
from anabranch.model.placement.rates import rates_of
from anabranch.planning.encoding.encoder import Encoder, PlacementLimits
from anabranch.planning.encoding.groups import Counts, groups_of
from anabranch.planning.rate_search import TOLERANCE, OutOfTimeError, RateSearch


@dataclass(frozen=True)
class SizedPlacement:
    placement: Placement
    mst: float

    @property
    def counts(self) -> Counts:
        return {name: (count, count) for name, count in replica_counts(self.placement).items()}


class Sizing:
    """Its findings stay valid when a time limit or Ctrl-C ends a method early."""

    def __init__(
        self,
        question: Encoder,
        limits: PlacementLimits,
        deadline: float,
        found: SizedPlacement | None = None,
    ) -> None:
        """`found` is a placement within the limits that is already known."""
        self.found = found
        self.upper = math.inf
        self.is_proved = False
        self._question, self._limits, self._deadline = question, limits, deadline
        self._blame = dict.fromkeys(question.counts, 1e-3)
        self._target: float | None = None
        self._like = limits.current
        self._tried: set[tuple[tuple[int, int], ...]] = set()

    def maximise(self, effort: float = math.inf) -> None:
        """`effort` counts quick budgets: each is a few conflicts for every node."""
        root = self._question.counts
        if self._is_satisfied:
            self.is_proved = True
        elif _is_settled(root):
            climb = self._climb(root)
            try:
                climb.maximise(effort * climb.quick)
            finally:
                self._keep(root, climb)
                self.upper = climb.upper
            self.is_proved = climb.is_proved
        else:
            self._improve_locally()
            self._bound(root)
            self.is_proved = self._exhaust(root, effort)

    def reach(
        self, target: float, effort: float = math.inf, like: Placement | None = None
    ) -> SizedPlacement | None:
        """Any placement that sustains `target`. `is_proved` then tells whether None is certain."""
        self._target, self._like = target, like or self._like
        self.is_proved = self._exhaust(self._question.counts, effort)
        return self.found

    @property
    def _floor(self) -> float:
        """The rate that a placement must sustain to be of interest."""
        if self._target is not None:
            return self._target
        return self.found.mst * (1 + TOLERANCE) if self.found else 0.0

    @property
    def _is_satisfied(self) -> bool:
        return bool(self.found and (self._target is not None or self.found.mst >= self.upper))

    def _climb(self, counts: Counts) -> RateSearch:
        if self._tried and time.perf_counter() > self._deadline:
            raise OutOfTimeError
        self._tried.add(tuple(counts.values()))
        problem = self._question.problem(
            counts, self._limits, self.found.placement if self.found else self._like
        )
        return RateSearch(problem, self._deadline, self.found.mst if self.found else 0.0)

    def _keep(self, counts: Counts, climb: RateSearch) -> None:
        if climb.units is not None:
            self.found = SizedPlacement(self._question.placement(counts, climb.units), climb.best)

    def _try(self, counts: Counts, effort: float) -> bool:
        """Search one box for `effort` times the quick budget. True if that settles it."""
        climb = self._climb(counts)
        if not _is_settled(counts):
            settled = climb.ask(self._floor, effort * climb.quick) is False
        else:
            try:
                if self._target is None:
                    climb.maximise(effort * climb.quick)
                    settled = climb.is_proved
                else:
                    settled = climb.ask(self._target, effort * climb.quick) is not None
            finally:
                self._keep(counts, climb)
        if settled:
            blame = climb.search.blame()
            for group, amount in zip(
                groups_of(self._question.pipeline, counts), blame, strict=False
            ):
                for name in group.per_unit:
                    self._blame[name] += amount / (sum(blame) or 1)
        return settled

    def _improve_locally(self) -> None:
        """A good first placement, which lets the branching prune early."""
        for counts in self._first_guesses():
            self._try_new(counts)
        before = None
        while self.found and self.found is not before and not self._is_satisfied:
            before = self.found
            for name, (least, most) in self._question.counts.items():
                count = self.found.counts[name][0]
                for other in (2 * count, count + 1, count - 1, count // 2):
                    other = max(least, min(other, most))
                    self._try_new({**self.found.counts, name: (other, other)})

    def _try_new(self, counts: Counts) -> None:
        is_new = tuple(counts.values()) not in self._tried and not self._is_satisfied
        if is_new and self._question.budgeting.could_hold(counts):
            self._try(counts, 2)

    def _first_guesses(self) -> Iterator[Counts]:
        """The fewest replicas; the running ones; then as many as fit, by work and by range."""
        ranges = self._question.counts

        def within_ranges(wanted: dict[str, float]) -> Counts:
            sizes = {n: math.ceil(max(a, min(wanted.get(n, a), b))) for n, (a, b) in ranges.items()}
            return {name: (size, size) for name, size in sizes.items()}

        yield within_ranges({})
        if self._limits.current:
            yield within_ranges({n: sum(on.values()) for n, on in self._limits.current.items()})
        work = rates_of(
            self._question.pipeline, {n: least for n, (least, _) in ranges.items()}
        ).work
        for weights in (work, {name: float(most) for name, (_, most) in ranges.items()}):
            low, high = 1e-30, 1e30
            for _ in range(40):
                scale = math.sqrt(low * high)
                counts = within_ranges({name: scale * weight for name, weight in weights.items()})
                low, high = (
                    (scale, high) if self._question.budgeting.could_hold(counts) else (low, scale)
                )
            yield within_ranges({name: low * weight for name, weight in weights.items()})

    def _bound(self, root: Counts) -> None:
        if self.found and not self._is_satisfied:
            climb = self._climb(root)
            try:
                climb.maximise(10 * climb.quick)
            finally:
                self.upper = climb.upper

    def _exhaust(self, root: Counts, most_effort: float = math.inf) -> bool:
        """Hard boxes wait until the easy ones are done, and then get four times the effort."""
        order = itertools.count(0, -1)
        boxes = [(min(2.0, most_effort), next(order), root)]
        while boxes and not self._is_satisfied:
            effort, _, box = heapq.heappop(boxes)
            most_effort -= effort
            if most_effort < 0:
                return False
            narrowed = self._narrow(box)
            if narrowed is None or self._try(narrowed, effort):
                continue
            if _is_settled(narrowed):
                heapq.heappush(boxes, (4 * effort, next(order), narrowed))
                continue
            name = self._most_in_doubt(narrowed)
            least, most = narrowed[name]
            middle = max(least, min(math.isqrt(least * most), most - 1))
            for half in ((least, middle), (middle + 1, most)):
                heapq.heappush(boxes, (effort, next(order), {**narrowed, name: half}))
        return True

    def _most_in_doubt(self, box: Counts) -> str:
        """The operator whose relaxation hides the most, weighed by the failures it had part in."""
        return max(box, key=lambda name: (1 - box[name][0] / box[name][1]) * self._blame[name])

    def _narrow(self, box: Counts) -> Counts | None:
        """Drop the counts that are too few for the work, or too many for the slots."""
        question = self._question
        work = rates_of(question.pipeline, {name: least for name, (least, _) in box.items()}).work
        fastest = max(node.speed for node in question.nodes)
        fewest = {name: least for name, (least, _) in box.items()}
        for name in filter(work.__getitem__, work):
            needed = min(work[name] * self._floor / fastest * (1 - 1e-12), box[name][1] + 1)
            fewest[name] = max(fewest[name], math.ceil(needed))
        spare = sum(node.slots for node in question.nodes) - sum(fewest.values())
        narrowed = {name: (n, min(box[name][1], n + spare)) for name, n in fewest.items()}
        is_open = all(least <= most for least, most in narrowed.values())
        return narrowed if is_open and question.budgeting.could_hold(narrowed) else None


def _is_settled(counts: Counts) -> bool:
    return all(least == most for least, most in counts.values())
