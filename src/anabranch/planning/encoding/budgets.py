"""The sums that the kernel keeps within limits: slots, resources, idle nodes and moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anabranch.model.network import Node
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.rules import RESOURCE_TOLERANCE, amount_on
from anabranch.model.routes import members
from anabranch.planning.encoding.groups import ColocationGroup, ReplicaRanges
from anabranch.planning.encoding.problem import (
    BudgetTable,
    FloatArray,
    IntArray,
    Layout,
    Lists,
    ints,
)


@dataclass(frozen=True)
class BudgetBlock:
    """Budgets with equally many terms: one row for each."""

    variables: IntArray
    costs: FloatArray
    limits: FloatArray
    free: FloatArray | None = None


class BudgetEncoder:
    def __init__(self, pipeline: Pipeline, nodes: Sequence[Node], layout: Layout) -> None:
        self._layout = layout
        operators = pipeline.operators
        resources = sorted({name for operator in operators.values() for name in operator.resources})
        self._needs = [dict.fromkeys(operators, 1.0)] + [
            {name: op.resources[r].value for name, op in operators.items() if r in op.resources}
            for r in resources
        ]
        self.available = np.array(
            [[float(node.slots) for node in nodes]]
            + [[amount_on(node, r) * RESOURCE_TOLERANCE for node in nodes] for r in resources]
        )
        """Rows of slots and of each resource, by node."""
        self._totals: list[float] = self.available.sum(axis=1).tolist()
        everything = (1 << len(nodes)) - 1
        sides = [side for cluster in layout.clusters for side in (cluster, everything ^ cluster)]
        by_side = [self.available[:, list(members(side))].sum(axis=1) for side in sides]
        self._cluster_limits = np.array(by_side).T

    def could_hold(self, ranges: ReplicaRanges) -> bool:
        """Whether the network as a whole has enough of everything for the fewest replicas."""
        return all(
            sum(need * ranges[name][0] for name, need in needs.items()) <= total
            for needs, total in zip(self._needs, self._totals, strict=True)
        )

    def needs_of(self, groups: Sequence[ColocationGroup]) -> list[list[float]]:
        """For each row of `available`, what one unit of each group takes."""
        return [
            [sum(needs.get(name, 0) * k for name, k in group.per_unit.items()) for group in groups]
            for needs in self._needs
        ]

    def capacities(self, groups: Sequence[ColocationGroup], with_idle: bool) -> list[BudgetBlock]:
        """Slots and each resource, on every node and on both sides of every cluster."""
        nodes, regions = self._layout.nodes, self._layout.regions
        on_nodes = np.arange(0, 2 * nodes, 2, dtype=np.intc)[:, None]
        blocks = []
        for row, of_unit in enumerate(self.needs_of(groups)):
            first = ints([index * regions for index, need in enumerate(of_unit) if need])
            cost = np.array([[need for need in of_unit if need]], float)
            block = BudgetBlock(on_nodes + first, cost.repeat(nodes, 0), self.available[row])
            if with_idle and row == 0:
                # An idle unit takes all of its node's slots, and enough slots must be left over.
                idle, slots = on_nodes + len(groups) * regions, self.available[0][:, None]
                variables = np.hstack([block.variables, idle])
                block = BudgetBlock(variables, np.hstack([block.costs, slots]), block.limits)
                needed = sum(
                    need * group.units for need, group in zip(of_unit, groups, strict=True)
                )
                blocks.append(BudgetBlock(idle.T, slots.T, np.array([self._totals[0] - needed])))
            blocks.append(block)
            if self._layout.clusters:
                sides = np.arange(2 * nodes, regions, dtype=np.intc)[:, None]
                costs = cost.repeat(len(sides), 0)
                blocks.append(BudgetBlock(sides + first, costs, self._cluster_limits[row]))
        return blocks

    def moves(
        self,
        groups: Sequence[ColocationGroup],
        ranges: ReplicaRanges,
        running: Mapping[str, IntArray],
        before: Mapping[str, int],
        most: int,
    ) -> list[BudgetBlock]:
        """An operator's moves are its arrivals on nodes or its departures, whichever are more.

        Either budget is enough. With both, the kernel counts a move once it knows either end.
        """
        nodes = np.arange(0, 2 * self._layout.nodes, 2)
        arrivals, departures = [], []
        arrivals_left = departures_left = float(most)
        for index, group in enumerate(groups):
            inside = nodes + index * self._layout.regions
            for name, per_unit in group.per_unit.items():
                (least, greatest), had = ranges[name], before.get(name, 0)
                cost = np.full(len(nodes), per_unit)
                arrivals.append([inside, cost, running[name]])
                arrivals_left -= max(0, had - greatest)
                if least == greatest:
                    departures.append([inside + 1, cost, least - running[name]])
                    departures_left -= had - running[name].sum() + max(0, least - had)
        blocks = []
        for terms, left in ((arrivals, arrivals_left), (departures, departures_left)):
            if terms:
                variables, costs, free = np.hstack(terms)
                limits = np.array([left])
                blocks.append(BudgetBlock(ints([variables]), costs[None] * 1.0, limits, free * 1.0))
        return blocks

    @staticmethod
    def table(blocks: Sequence[BudgetBlock]) -> BudgetTable:
        lengths = [block.variables.shape[1] for block in blocks for _ in block.limits]
        free = [np.zeros(b.costs.size) if b.free is None else b.free for b in blocks]
        return BudgetTable(
            Lists.of(np.concatenate([block.variables.ravel() for block in blocks]), lengths),
            np.concatenate([block.costs.ravel() for block in blocks]),
            np.concatenate(free),
            np.concatenate([block.limits for block in blocks]),
        )
