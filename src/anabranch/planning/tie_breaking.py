"""Among placements of equal MST: fewer moves, then less traffic between nodes, then fewer replicas.

This is a preference and not a proof. Its effort is a fixed number of search steps, so it takes
little time and gives the same answer on every run.
"""

import math
from dataclasses import replace

import numpy as np

from anabranch.planning.encoding.encoder import Encoder, PlacementLimits
from anabranch.planning.encoding.groups import Counts, groups_of
from anabranch.planning.encoding.problem import FloatArray, IntArray, Lists, Problem, ints
from anabranch.planning.kernel.search import Search
from anabranch.planning.limit_search import LimitSearch
from anabranch.planning.sizing import SizedPlacement

# Stands for an unlimited MST: no link carries it, and sums with it stay finite.
_BOUNDLESS = 1e150
_STEPS = 60_000
_STEPS_PER_PLACE = 8
_CHEAP_PLACES = 3_000


def break_ties(question: Encoder, limits: PlacementLimits, found: SizedPlacement) -> SizedPlacement:
    target = min(found.mst * (1 - 1e-12), _BOUNDLESS)
    places = len(question.counts) * len(question.nodes)
    if limits.current is not None:
        descent = LimitSearch(question, limits, "max_moves", found)
        descent.run(target, math.inf, effort=min(40, 4000 / places))
        limits, found = descent.limits, descent.found
    budget = _Budget(_STEPS + _STEPS_PER_PLACE * places)
    best = _Thrift(question, limits, found.counts, found, target, budget)
    best.lower_traffic()
    for name, (least, _) in question.counts.items():
        for count in range(least, best.counts[name][0]):
            if budget.steps <= -_STEPS:
                break
            counts = {**best.counts, name: (count, count)}
            smaller = _Thrift(question, limits, counts, best.found, target, budget)
            if smaller.find(best.traffic * (1 + 1e-9), conflicts=50):
                best = smaller
                break
    return best.found


class _Budget:
    def __init__(self, steps: int) -> None:
        self.steps = steps


class _Thrift:
    """Searches with the traffic between all nodes as one more resource."""

    def __init__(
        self,
        question: Encoder,
        limits: PlacementLimits,
        counts: Counts,
        like: SizedPlacement,
        target: float,
        budget: _Budget,
    ) -> None:
        self.counts, self._question, self._mst = counts, question, like.mst
        self._target, self._budget = target, budget
        self._given = question.problem(counts, limits, like.placement)
        self._problem = _with_total_traffic(self._given)
        self._search = Search(self._problem)
        self._units = question.units(groups_of(question.pipeline, counts), like.placement)

    @property
    def found(self) -> SizedPlacement:
        return SizedPlacement(self._question.placement(self.counts, self._units), self._mst)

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
        search.aim(self._target, forget=True)
        # Learning from the total traffic takes time that grows with the square of the places.
        conflicts = math.ceil(conflicts * min(1, _CHEAP_PLACES / problem.most.size) ** 2)
        before = search.steps
        is_found = search.run(
            search.conflicts + conflicts, before + max(self._budget.steps, _STEPS)
        )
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
    return replace(problem, layout=widened, least=least, most=most, twins=ints([]), thrifty=True)
