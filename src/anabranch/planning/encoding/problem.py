"""The kernel's input, as arrays. The `kernel` package defines group, unit and region."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

IntArray = NDArray[np.intc]
FloatArray = NDArray[np.float64]


def ints(values: ArrayLike) -> IntArray:
    return np.asarray(values, np.intc)


@dataclass(frozen=True)
class Lists:
    """Lists laid end to end: list `i` is `items[start[i]:start[i + 1]]`."""

    items: IntArray
    start: IntArray
    owners: IntArray
    """For each item, the list that it is in."""

    @classmethod
    def of(cls, items: ArrayLike, lengths: Sequence[int] | IntArray) -> Self:
        start = np.zeros(len(lengths) + 1, np.intc)
        start[1:] = ints(lengths).cumsum()
        return cls(ints(items), start, np.arange(len(lengths), dtype=np.intc).repeat(lengths))

    def __len__(self) -> int:
        return len(self.start) - 1


@dataclass(frozen=True)
class Layout:
    """The network. Only nodes with slots are numbered, since the others only carry traffic."""

    hosts: list[int]
    """Each numbered node's index in the network."""
    clusters: list[int]
    """Region `2 * (nodes + i)` is the set of nodes whose bits are set in `clusters[i]`."""
    partitions: Lists
    """Lists of disjoint regions that cover all nodes. The first has the outermost clusters."""
    capacities: FloatArray
    crossings: Lists
    """For each resource, the (sending region, receiving region) pairs whose traffic it carries."""
    latencies: FloatArray
    """Seconds from node to node; empty unless a limit on latency was asked for."""
    symmetric: list[list[int]]
    """Sets of nodes that the links cannot tell apart."""

    @property
    def nodes(self) -> int:
        return len(self.hosts)

    @property
    def regions(self) -> int:
        return 2 * (self.nodes + len(self.clusters))


@dataclass(frozen=True)
class BudgetTable:
    """Limits on sums. A term spends `max(0, cost * count - free)` of its budget."""

    variables: Lists
    costs: FloatArray
    free: FloatArray
    limits: FloatArray


@dataclass(frozen=True)
class Problem:
    layout: Layout
    units: IntArray
    """By group."""
    least: IntArray
    most: IntArray
    ceilings: FloatArray
    """By group and node: bounds on its units there, and the highest rate that they can process."""
    streams: IntArray
    """Rows of (sending group, reading group)."""
    weights: FloatArray
    """By stream: what one unit sends one unit for each bit of input."""
    group_activity: FloatArray
    """By group: its initial activity. The search places the most active groups first."""
    budgets: BudgetTable
    symmetric: IntArray
    """Rows of two nodes that are interchangeable in every respect."""
    max_latency: float = math.inf
    latency_groups: IntArray = field(default_factory=lambda: ints([]))
    """Each operator's group; empty without a limit on latency."""
    latency_streams: IntArray = field(default_factory=lambda: ints([]))
    """Rows of (sending operator, reading operator, whether it is local), by reader."""
    hint: IntArray | None = None
    """By group and node: a placement to start from, which need not be legal."""
    idle_group: int = -1
    """A group whose units each take a whole node, and so keep it unused; -1 if there is none."""
    saves_traffic: bool = False
    """Minimise traffic: try a unit first where it saves the most, not where `hint` has it."""
