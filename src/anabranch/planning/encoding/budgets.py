"""The sums that the kernel keeps within limits: slots, resources, idle nodes and moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anabranch.model.network import Node
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.rules import RESOURCE_TOLERANCE, held
from anabranch.model.routes import members
from anabranch.planning.encoding.groups import Counts, Group
from anabranch.planning.encoding.problem import (
    BudgetTable,
    FloatArray,
    IntArray,
    Layout,
    Lists,
    ints,
)


@dataclass(frozen=True)
class Block:
    """Budgets with equally many terms: one row for each."""

    variables: IntArray
    costs: FloatArray
    limits: FloatArray
    free: FloatArray | None = None


class Budgeting:
    def __init__(self, pipeline: Pipeline, nodes: Sequence[Node], layout: Layout) -> None:
        self._layout = layout
        operators = pipeline.operators
        resources = sorted({name for operator in operators.values() for name in operator.resources})
        self._needs = [dict.fromkeys(operators, 1.0)] + [
            {name: op.resources[r].value for name, op in operators.items() if r in op.resources}
            for r in resources
        ]
        self.held = np.array(
            [[float(node.slots) for node in nodes]]
            + [[held(node, r) * RESOURCE_TOLERANCE for node in nodes] for r in resources]
        )
        """Rows of slots and of each resource, by node."""
        self._totals: list[float] = self.held.sum(axis=1).tolist()
        everything = (1 << len(nodes)) - 1
        sides = [side for cluster in layout.clusters for side in (cluster, everything ^ cluster)]
        self._cluster_limits = np.array(
            [self.held[:, list(members(s))].sum(axis=1) for s in sides]
        ).T

    def could_hold(self, counts: Counts) -> bool:
        """Whether the network as a whole has enough of everything for the fewest replicas."""
        return all(
            sum(need * counts[name][0] for name, need in needs.items()) <= total
            for needs, total in zip(self._needs, self._totals, strict=True)
        )

    def needs_of(self, groups: Sequence[Group]) -> list[list[float]]:
        """For each row of `held`, what one unit of each group takes."""
        return [
            [sum(needs.get(name, 0) * k for name, k in group.per_unit.items()) for group in groups]
            for needs in self._needs
        ]

    def capacities(self, groups: Sequence[Group], with_idle: bool) -> list[Block]:
        """Slots and each resource, on every node and on both sides of every cluster."""
        nodes, regions = self._layout.nodes, self._layout.regions
        on_nodes = np.arange(0, 2 * nodes, 2, dtype=np.intc)[:, None]
        blocks = []
        for row, of_unit in enumerate(self.needs_of(groups)):
            first = ints([index * regions for index, need in enumerate(of_unit) if need])
            cost = np.array([[need for need in of_unit if need]], float)
            block = Block(on_nodes + first, cost.repeat(nodes, 0), self.held[row])
            if with_idle and row == 0:
                # An idle unit takes all of its node's slots, and enough slots must be left over.
                idle, slots = on_nodes + len(groups) * regions, self.held[0][:, None]
                variables, costs = (
                    np.hstack([block.variables, idle]),
                    np.hstack([block.costs, slots]),
                )
                block = Block(variables, costs, block.limits)
                needed = sum(
                    need * group.units for need, group in zip(of_unit, groups, strict=True)
                )
                blocks.append(Block(idle.T, slots.T, np.array([self._totals[0] - needed])))
            blocks.append(block)
            if self._layout.clusters:
                sides = np.arange(2 * nodes, regions, dtype=np.intc)[:, None]
                blocks.append(
                    Block(sides + first, cost.repeat(len(sides), 0), self._cluster_limits[row])
                )
        return blocks

    def moves(
        self,
        groups: Sequence[Group],
        counts: Counts,
        running: Mapping[str, IntArray],
        before: Mapping[str, int],
        most: int,
    ) -> list[Block]:
        """An operator's moves are its arrivals on nodes or its departures, whichever are more.

        Either budget would do. With both, a move is paid for as soon as one end of it is known.
        """
        nodes = np.arange(0, 2 * self._layout.nodes, 2)
        arrivals, departures = [], []
        arrivals_left = departures_left = float(most)
        for index, group in enumerate(groups):
            inside = nodes + index * self._layout.regions
            for name, per_unit in group.per_unit.items():
                (least, greatest), had = counts[name], before.get(name, 0)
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
                blocks.append(
                    Block(ints([variables]), costs[None] * 1.0, np.array([left]), free * 1.0)
                )
        return blocks

    @staticmethod
    def table(blocks: Sequence[Block]) -> BudgetTable:
        lengths = [block.variables.shape[1] for block in blocks for _ in block.limits]
        free = [np.zeros(b.costs.size) if b.free is None else b.free for b in blocks]
        return BudgetTable(
            Lists.of(np.concatenate([block.variables.ravel() for block in blocks]), lengths),
            np.concatenate([block.costs.ravel() for block in blocks]),
            np.concatenate(free),
            np.concatenate([block.limits for block in blocks]),
        )
