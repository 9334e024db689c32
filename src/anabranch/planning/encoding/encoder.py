"""Turns a pipeline and a network into the kernel's arrays, and its answers into placements."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import Placement, replica_counts
from anabranch.model.placement.rates import rates_of
from anabranch.model.placement.rules import Allowance
from anabranch.planning.encoding.budgets import BudgetEncoder
from anabranch.planning.encoding.groups import ColocationGroup, ReplicaRanges, groups_of
from anabranch.planning.encoding.layout import layout_of
from anabranch.planning.encoding.problem import FloatArray, IntArray, Problem, ints

_SPEEDS_TO_TELL_APART = 8


@dataclass(frozen=True)
class PlacementLimits:
    """What a placement must respect besides the two files."""

    max_latency: float | None = None
    current: Placement | None = None
    max_moves: int | None = None
    max_nodes: int | None = None


class Encoder:
    """Holds what does not depend on the number of replicas, so that trying many is cheap."""

    def __init__(
        self,
        pipeline: Pipeline,
        network: Network,
        allowances: Mapping[str, Allowance],
        with_latency: bool = False,
    ) -> None:
        self.pipeline, self.network, self.allowances = pipeline, network, allowances
        self.layout = layout_of(network, with_latency, self._contested())
        self.nodes = [network.nodes[host] for host in self.layout.hosts]
        self.budget_encoder = BudgetEncoder(pipeline, self.nodes, self.layout)
        self.ranges: ReplicaRanges = {
            name: (allowed.least, max(allowed.least, min(allowed.most, sum(allowed.room.values()))))
            for name, allowed in allowances.items()
        }
        self._room = {name: self.by_node(allowed.room) for name, allowed in allowances.items()}
        self._speeds = np.array([node.speed for node in self.nodes])

    def by_node(self, by_name: Mapping[str, int]) -> IntArray:
        return ints([by_name.get(node.name, 0) for node in self.nodes])

    def problem(
        self, ranges: ReplicaRanges, limits: PlacementLimits, hint: Placement | None = None
    ) -> Problem:
        """The kernel's input. The search starts from a placement that resembles `hint`.

        An open range is relaxed to its fewest replicas, each with its load among the most.
        """
        groups = groups_of(self.pipeline, ranges)
        group_of = {name: index for index, group in enumerate(groups) for name in group.per_unit}
        idle = max(0, len(self.nodes) - limits.max_nodes) if limits.max_nodes is not None else 0
        units = ints([group.units for group in groups] + [idle] * bool(idle))
        least, most = self._bounds(groups, units)
        rates = rates_of(self.pipeline, {name: fewest for name, (fewest, _) in ranges.items()})
        ceilings = np.full(most.shape, math.inf)
        for name, work in rates.work.items():
            if work:
                row = ceilings[group_of[name]]
                np.minimum(row, self._speeds / (work / ranges[name][1]), out=row)
        # The share of an operator's traffic that one unit handles.
        part = {n: k / ranges[n][1] for group in groups for n, k in group.per_unit.items()}
        weights: dict[tuple[int, int], float] = defaultdict(float)
        group_activity = [0.0] * len(units)
        for stream in rates.streams:
            if stream.grouping != "local" and stream.bits:
                sender, reader = group_of[stream.sender], group_of[stream.reader]
                weights[sender, reader] += stream.bits * part[stream.sender] * part[stream.reader]
                group_activity[sender] += stream.bits * part[stream.sender]
                group_activity[reader] += stream.bits * part[stream.reader]
        budgets = self.budget_encoder.capacities(groups, with_idle=bool(idle))
        traits: list[IntArray | FloatArray] = [self.budget_encoder.available, least, most, ceilings]
        if limits.current is not None and limits.max_moves is not None:
            running = {name: self.by_node(limits.current.get(name, {})) for name in ranges}
            before = replica_counts(limits.current)
            budgets += self.budget_encoder.moves(groups, ranges, running, before, limits.max_moves)
            traits += running.values()
        problem = Problem(
            self.layout,
            units,
            least,
            most,
            ceilings,
            ints(list(weights)).reshape(-1, 2),
            np.array(list(weights.values())),
            np.array(group_activity) / (max(group_activity) or 1) + 1e-9,
            BudgetEncoder.table(budgets),
            self._symmetric_pairs(traits),
            hint=None if hint is None else self.units(groups, hint),
            idle_group=len(groups) if idle else -1,
        )
        if limits.max_latency is None:
            return problem
        position = {name: index for index, name in enumerate(self.pipeline.operators)}
        paths = [
            (position[s.sender], position[s.reader], s.grouping == "local") for s in rates.streams
        ]
        return replace(
            problem,
            max_latency=limits.max_latency * (1 + 1e-12),
            latency_groups=ints([group_of[name] for name in position]),
            latency_streams=ints(paths),
        )

    def units(self, groups: list[ColocationGroup], placement: Placement) -> IntArray:
        firsts = [next(iter(group.per_unit.items())) for group in groups]
        return ints([self.by_node(placement.get(name, {})) // each for name, each in firsts])

    def placement(self, ranges: ReplicaRanges, units: IntArray) -> Placement:
        found = {}
        for group, row in zip(groups_of(self.pipeline, ranges), units.tolist(), strict=False):
            used = [(node.name, k) for node, k in zip(self.nodes, row, strict=True) if k]
            for name, per_unit in group.per_unit.items():
                found[name] = {node: k * per_unit for node, k in used}
        return {name: found[name] for name in self.pipeline.operators}

    def _bounds(self, groups: list[ColocationGroup], units: IntArray) -> tuple[IntArray, IntArray]:
        most = units[:, None].repeat(len(self.nodes), 1)
        most[len(groups) :] = 1
        least = np.zeros_like(most)
        for index, group in enumerate(groups):
            for name, per_unit in group.per_unit.items():
                np.minimum(most[index], self._room[name] // per_unit, out=most[index])
                if self.allowances[name].exact:
                    exact = self.by_node(self.allowances[name].exact)
                    np.maximum(least[index], -(-exact // per_unit), out=least[index])
                    np.minimum(most[index], exact // per_unit, out=most[index])
        return least, most

    def _contested(self) -> list[Container[str]]:
        """Sets of nodes that operators compete for: a pin's, a resource's, and the faster ones."""
        contested: list[Container[str]] = [
            {node for node, room in allowed.room.items() if room}
            for name, allowed in self.allowances.items()
            if self.pipeline.operators[name].pin or self.pipeline.operators[name].resources
        ]
        if any(operator.capacity for operator in self.pipeline.operators.values()):
            speeds = sorted({node.speed for node in self.network.nodes if node.slots})[1:]
            for speed in speeds[:: 1 + len(speeds) // _SPEEDS_TO_TELL_APART]:
                contested.append({node.name for node in self.network.nodes if node.speed >= speed})
        return contested

    def _symmetric_pairs(self, traits: list[IntArray | FloatArray]) -> IntArray:
        if not self.layout.symmetric:
            return ints([])
        by_node = np.vstack(traits).T
        same = defaultdict(list)
        for kind, nodes in enumerate(self.layout.symmetric):
            for node in nodes:
                same[kind, by_node[node].tobytes()].append(node)
        return ints([pair for nodes in same.values() for pair in pairwise(nodes)])
