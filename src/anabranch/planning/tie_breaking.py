"""Among placements of equal MST: fewer moves, then less traffic between nodes, then fewer replicas.

This is a preference and not a proof. Its effort is a fixed number of search steps, so it takes
little time and gives the same answer on every run.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from anabranch.planning.encoding.encoder import Encoder, PlacementLimits
from anabranch.planning.encoding.groups import ReplicaRanges, groups_of
from anabranch.planning.encoding.problem import FloatArray, IntArray, Lists, Problem, ints
from anabranch.planning.kernel.search import Search
from anabranch.planning.limit_search import LimitSearch
from anabranch.planning.replica_search import SizedPlacement

# Stands for an unlimited MST: no link carries it, and sums with it stay finite.
_UNLIMITED = 1e150
_STEPS = 60_000
_STEPS_PER_PLACE = 8
_CHEAP_PLACES = 3_000


def break_ties(encoder: Encoder, limits: PlacementLimits, found: SizedPlacement) -> SizedPlacement:
    target = min(found.mst * (1 - 1e-12), _UNLIMITED)
    places = len(encoder.ranges) * len(encoder.nodes)
    if limits.current is not None:
        fewest_moves = LimitSearch(encoder, limits, "max_moves", found)
        fewest_moves.run(target, math.inf, effort=min(40, 4000 / places))
        limits, found = fewest_moves.limits, fewest_moves.found
    budget = _StepBudget(_STEPS + _STEPS_PER_PLACE * places)
    best = _TrafficSearch(encoder, limits, found.ranges, found, target, budget)
    best.lower_traffic()
    for name, (least, _) in encoder.ranges.items():
        for count in range(least, best.ranges[name][0]):
            if budget.steps <= -_STEPS:
                break
            ranges = {**best.ranges, name: (count, count)}
            smaller = _TrafficSearch(encoder, limits, ranges, best.found, target, budget)
            if smaller.find(best.traffic * (1 + 1e-9), conflicts=50):
                best = smaller
                break
    return best.found


@dataclass
class _StepBudget:
    steps: int


class _TrafficSearch:
    """Lowers the total traffic between nodes, by giving it a capacity as if it were a link."""

    def __init__(
        self,
        encoder: Encoder,
        limits: PlacementLimits,
        ranges: ReplicaRanges,
        hint: SizedPlacement,
        target: float,
        budget: _StepBudget,
    ) -> None:
        self.ranges, self._encoder, self._mst = ranges, encoder, hint.mst
        self._target, self._budget = target, budget
        self._given = encoder.problem(ranges, limits, hint.placement)
        self._problem = _with_total_traffic(self._given)
        self._search = Search(self._problem)
        self._units = encoder.units(groups_of(encoder.pipeline, ranges), hint.placement)

    @property
    def found(self) -> SizedPlacement:
        return SizedPlacement(self._encoder.placement(self.ranges, self._units), self._mst)

    @property
    def traffic(self) -> float:
        return float(self._by_stream().sum())

    def lower_traffic(self) -> None:
        """Place the two ends of one stream anew, the heaviest first; then everything at once."""
        improved = True
        while improved and self._budget.steps > 0:
            improved = False
            for stream in np.argsort(-self._by_stream(), kind="stable"):
                while self._lower(self._given.streams[stream], conflicts=15):
                    improved = True
            improved = improved or self._lower(None, conflicts=200)

    def find(self, traffic: float, conflicts: int, free: IntArray | None = None) -> bool:
        """Look for a placement of at most this traffic in which only the `free` groups move."""
        problem, search = self._problem, self._search
        problem.least[:], problem.most[:] = self._given.least, self._given.most
        if free is not None:
            fixed = np.delete(np.arange(len(self._units)), free)
            problem.least[fixed] = problem.most[fixed] = self._units[fixed]
        problem.layout.capacities[-1] = traffic * self._target
        search.set_target(self._target, forget=True)
        # Learning from the total traffic takes time that grows with the square of the places.
        conflicts = math.ceil(conflicts * min(1, _CHEAP_PLACES / problem.most.size) ** 2)
        before = search.steps
        last_step = before + max(self._budget.steps, _STEPS)
        is_found = search.run(search.conflicts + conflicts, last_step)
        self._budget.steps -= search.steps - before + problem.most.size
        if is_found:
            self._units = search.units()[: len(self._units)]
        return is_found

    def _lower(self, free: IntArray | None, conflicts: int) -> bool:
        if self._budget.steps <= 0 or not (traffic := self.traffic):
            return False
        return self.find(traffic * (1 - 1e-6), conflicts, free)

    def _by_stream(self) -> FloatArray:
        senders, readers = (self._units[ends].astype(float) for ends in self._given.streams.T)
        apart = senders.sum(axis=1) * readers.sum(axis=1) - (senders * readers).sum(axis=1)
        return np.asarray(self._given.weights * apart)


def _with_total_traffic(problem: Problem) -> Problem:
    layout, crossings = problem.layout, problem.layout.crossings
    leaving = ints([(region, region + 1) for region in range(0, 2 * layout.nodes, 2)])
    lengths = ints(np.append(np.diff(crossings.start), layout.nodes))
    widened = replace(
        layout,
        capacities=np.append(layout.capacities, 0.0),
        crossings=Lists.of(np.concatenate([crossings.items, leaving]), lengths),
    )
    # Keeping some groups where they are tells equal nodes apart, so symmetry no longer holds.
    least, most = problem.least.copy(), problem.most.copy()
    return replace(
        problem, layout=widened, least=least, most=most, symmetric=ints([]), saves_traffic=True
    )
