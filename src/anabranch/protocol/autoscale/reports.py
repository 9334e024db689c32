"""What neighbours tell each other about load, under the `lookahead` policy.

A pool is the replicas that share an input: an operator's, or behind `local` those on one node.
Rates are records per second at the input of the pool that they describe.
"""

import math
from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from anabranch.protocol.messages import Peer, WireMessage

UNLIMITED = 2**31


class Demand(Struct, frozen=True, array_like=True):
    rate: float = 0.0
    """What is offered, whether or not it gets through."""
    urgent: float = 0.0
    """That, and enough on top to clear the backlog in good time."""
    keep: float = 0.0
    """Do not shrink below what this needs. Infinite while there is a backlog."""
    is_unpaced: bool = False
    """It comes from a file, which would give more if it were let."""

    def __add__(self, other: "Demand") -> "Demand":
        rates = self.rate + other.rate, self.urgent + other.urgent, self.keep + other.keep
        return Demand(*rates, self.is_unpaced or other.is_unpaced)

    def times(self, factor: float) -> "Demand":
        if not factor:
            return Demand()
        return Demand(self.rate * factor, self.urgent * factor, self.keep * factor, self.is_unpaced)

    def within(self, limit: float) -> "Demand":
        if not limit:  # A standstill says nothing about the size that will be needed after it.
            return Demand(keep=math.inf)
        rates = min(self.rate, limit), min(self.urgent, limit), min(self.keep, limit)
        return Demand(*rates, self.is_unpaced)


class PoolSummary(Struct, frozen=True, array_like=True):
    """A pool as a predecessor counts it, with the replicas that are still starting."""

    size: int
    capacity: float
    """0 until some replica has measured its own."""
    starting: int
    most: int
    """The size past which replicas have added nothing."""
    bound: float
    """The most that it can take, if it cannot grow."""
    onward: float
    """The most that the operators after it can take."""
    hot: float
    """The input at which its busiest key group alone fills a replica."""
    places: tuple[tuple[str, int], ...] = ()
    """Its working replicas by node."""
    is_link_bound: bool = False


class Rank(Struct, frozen=True, array_like=True):
    """One replica's place in its pool."""

    copies_ahead: int
    """How many copies the siblings that grow before it can make."""
    leavers_ahead: int
    capacity_ahead: float
    """Of the siblings that leave before it, and its own."""
    is_newest_on_node: bool = False


class DemandReport(WireMessage, frozen=True):
    """From a pool's reporter to a successor."""

    demand: Demand
    """What the reporter's pool offers to the successor's."""
    pool: PoolSummary
    rank: Rank
    wants_answer: bool = False


class CapacityReport(WireMessage, frozen=True):
    """From a replica to the reporters before it. Only a reporter fills in the last three fields."""

    capacity: float = 0.0
    room: int = 0
    """How many copies it may make now."""
    starting: int = 0
    refused: bool = False
    """The hosts had no slot for a copy that it still wants."""
    is_leaving: bool = False
    cost: float = 0.0
    """How much it asks of its worst link."""
    full_link: tuple[str, str] | None = None
    onward: float = math.inf
    bottleneck: str = ""
    """The operator that sets `onward`."""
    share: float = 1.0
    """The receiver's part of all that the sender's pool is offered."""


LoadReport = DemandReport | CapacityReport


class ReplicaMetrics(Protocol):
    """What a replica measures of itself."""

    @property
    def capacity(self) -> float: ...

    @property
    def is_behind(self) -> bool:
        """More records wait in it than chance explains."""

    @property
    def is_blocked(self) -> bool:
        """It would work if it had credit."""

    @property
    def unsent(self) -> int:
        """Records that wait for credit."""

    @property
    def links(self) -> tuple[float, tuple[str, str] | None]:
        """Its cost, and a link that holds its input back."""

    def has_credit(self, reader: Peer) -> bool: ...

    @property
    def is_releasing_groups(self) -> bool:
        """It is handing its key groups over, in order to leave."""

    def shares(self, route: int) -> tuple[Mapping[int, float], float]:
        """Each reader's part of a rigid route's records, and that of the busiest key group."""


def differ(old: float, new: float, tolerance: float) -> bool:
    return old != new and not math.isclose(old, new, rel_tol=tolerance)
