"""Places units one at a time for the simple strategies, which know nothing of the rules."""

import math
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from anabranch.model.errors import NoPlacementError
from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import Placement
from anabranch.planning.encoding.encoder import Encoder, PlacementLimits
from anabranch.planning.encoding.groups import Counts, groups_of
from anabranch.planning.encoding.problem import IntArray
from anabranch.planning.optimal import NotInTimeError, pose
from anabranch.planning.rate_search import OutOfTimeError, RateSearch
from anabranch.planning.reasons import why_unpackable
from anabranch.planning.sizing import Sizing


class _DeadEndError(Exception):
    pass


class GreedyPlacer:
    def __init__(self, question: Encoder, counts: Counts, deadline: float | None) -> None:
        """With a `deadline`, a unit is seated only where the rest can still follow."""
        self.nodes = question.nodes
        self.groups = groups_of(question.pipeline, counts)
        self.problem = question.problem(counts, PlacementLimits())
        self.seated = np.zeros_like(self.problem.most)
        self._needs = np.array(question.budgeting.needs_of(self.groups))
        self._free = question.budgeting.held.copy()
        self._order = _breadth_first(question.pipeline)
        self._pinned = self.problem.least.copy()
        self._lookahead: RateSearch | None = None
        if deadline is not None:
            self._lookahead = RateSearch(
                replace(self.problem, twins=self.problem.twins[:0]), deadline
            )

    def units(self) -> list[int]:
        """Each unit's group, breadth first from the sources."""
        group_of = {name: index for index, g in enumerate(self.groups) for name in g.per_unit}
        ordered = dict.fromkeys(group_of[name] for name in self._order)
        return [group for group in ordered for _ in range(self.groups[group].units)]

    def by_slots(self) -> list[int]:
        return sorted(range(len(self.nodes)), key=lambda node: -self.nodes[node].slots)

    def seat_on_first(self, group: int, nodes: Iterable[int]) -> int:
        for node in nodes:
            if self.try_seat(group, node):
                return node
        raise _DeadEndError

    def try_seat(self, group: int, node: int) -> bool:
        if self._free[0, node] < 1 or self.seated[group, node] >= self.problem.most[group, node]:
            return False
        if (self._needs[:, group] > self._free[:, node]).any() or not self._can_follow(group, node):
            return False
        self.seated[group, node] += 1
        self._free[:, node] -= self._needs[:, group]
        return True

    def _can_follow(self, group: int, node: int) -> bool:
        if not self._lookahead:
            return True
        known: IntArray | None = self._lookahead.units
        if known is not None and known[group, node] > self.seated[group, node]:
            return True
        np.maximum(self._pinned, self.seated, out=self.problem.least)
        self.problem.least[group, node] = max(
            self._pinned[group, node], self.seated[group, node] + 1
        )
        return bool(self._lookahead.ask(0, forget=True))


def seat_all(
    pipeline: Pipeline,
    network: Network,
    strategy: Callable[[GreedyPlacer], None],
    deadline: float,
    time_limit: float,
) -> Placement:
    """Each operator gets the fewest replicas that the rules allow."""
    unlinked = Network(network.nodes, array("d", [0.0]) * len(network.bandwidths), {}, math.inf)
    question = pose(pipeline, unlinked)
    counts: Counts = {name: (least, least) for name, (least, _) in question.counts.items()}
    try:
        seating = GreedyPlacer(question, counts, None)
        try:
            strategy(seating)
        except _DeadEndError:
            if not (found := Sizing(question, PlacementLimits(), deadline).reach(0)):
                raise NoPlacementError(why_unpackable(question)) from None
            counts = found.counts
            seating = GreedyPlacer(question, counts, deadline)
            strategy(seating)
    except OutOfTimeError:
        raise NotInTimeError.after(time_limit) from None
    return question.placement(counts, seating.seated)


def _breadth_first(pipeline: Pipeline) -> list[str]:
    readers: dict[str, list[str]] = {name: [] for name in pipeline.operators}
    for name, operator in pipeline.operators.items():
        for stream in operator.inputs:
            readers[stream.sender].append(name)
    order = dict.fromkeys(source.name for source in pipeline.sources)
    queue = deque(order)
    while queue:
        unseen = [reader for reader in readers[queue.popleft()] if reader not in order]
        order.update(dict.fromkeys(unseen))
        queue += unseen
    return list(order)
