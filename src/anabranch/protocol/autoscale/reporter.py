"""The one replica of a pool that passes its figures on, so that they need not go on every channel.

It decides nothing. It counts the successors, which cannot see each other, and tells each what is
coming and where it stands.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from anabranch.protocol.autoscale.policy import Scaling
from anabranch.protocol.autoscale.pool_stats import PoolStats
from anabranch.protocol.autoscale.reports import (
    CapacityReport,
    Demand,
    DemandReport,
    ReplicaMetrics,
    differ,
)
from anabranch.protocol.autoscale.saturation import SaturationDetector
from anabranch.protocol.messages import Peer, Send
from anabranch.protocol.route import Route

_NEWS = 0.03
_NOTE_PERIODS = 2
_SELECTIVITY_PERIODS = 5
_PATIENCE_PERIODS, _PATIENCE_RECORDS, _LEAST_PATIENCE_SECONDS = 2, 5, 1.0


@dataclass
class _Successor:
    """An operator after this one, as counted at the last look."""

    name: str
    selectivity: float
    pools: list[tuple[PoolStats, float]]
    """Each with its part of the records."""
    limit: float
    """The most that it can take, in records that enter the reporter's pool."""
    bottleneck: str


class PoolReporter:
    def __init__(self, me: Peer, routes: Sequence[Route], scaling: Scaling) -> None:
        self._noted_since: dict[tuple[str, str], float] = {}
        self._me, self._routes, self._scaling = me, routes, scaling
        self._records_in = 0.0
        self._records_out = [0.0] * len(routes)
        self._faded_in = 0.0
        self._statuses: dict[int, CapacityReport] = {}
        self._told: dict[tuple[str, str], tuple[Demand, PoolStats]] = {}
        self._starved_since: dict[int, float] = {}
        self._asked_at: dict[int, float] = {}
        self._saturation: dict[tuple[str, str], SaturationDetector] = {}
        self._readers: list[_Successor] = []
        self._now = 0.0

    @property
    def notes(self) -> dict[str, str]:
        """For each successor that has been held back for a while, why."""
        since = self._now - _NOTE_PERIODS * self._scaling.period_seconds
        return dict(note for note, time in self._noted_since.items() if time <= since)

    @property
    def onward(self) -> tuple[float, str]:
        """The most that the operators after this one can take, and which of them sets it."""
        limits = [(reader.limit, reader.bottleneck) for reader in self._readers]
        return min(limits, default=(math.inf, ""))

    @property
    def selectivity(self) -> float:
        """Records out on all routes for each record in."""
        return sum(reader.selectivity for reader in self._readers)

    def note_work(self, records_in: int, records_out: Sequence[int]) -> None:
        self._records_in += records_in
        for route, count in enumerate(records_out):
            self._records_out[route] += count

    def hear(self, sender: Peer, status: CapacityReport) -> None:
        self._statuses[sender.id] = status
        self._starved_since.pop(sender.id, None)
        self._asked_at.pop(sender.id, None)

    def look(self, now: float, successors: Mapping[int, Peer], metrics: ReplicaMetrics) -> None:
        """Let time pass."""
        if self._records_in > self._faded_in:  # A pause makes it forget nothing.
            fade = math.exp((self._now - now) / _SELECTIVITY_PERIODS / self._scaling.period_seconds)
            fade = max(fade, 0.5)
            self._faded_in = self._records_in = self._records_in * fade
            self._records_out = [count * fade for count in self._records_out]
        self._now = now
        self._starved_since = {
            id: self._starved_since.get(id, now)
            for id, peer in successors.items()
            if not metrics.has_credit(peer)
        }
        self._asked_at = {id: at for id, at in self._asked_at.items() if id in self._starved_since}
        self.count(successors, metrics)

    def count(self, successors: Mapping[int, Peer], metrics: ReplicaMetrics) -> None:
        if len(self._statuses) > 2 * len(successors):
            self._statuses = {id: one for id, one in self._statuses.items() if id in successors}
        names = dict.fromkeys(route.reader for route in self._routes)
        self._readers = [self._count_reader(name, successors, metrics) for name in names]

    def speak(self, demand: Demand) -> list[Send]:
        """Tell the successors whatever is news to them, as of the last count."""
        if self._me.term and not self._records_in:
            return []  # A replacement has yet to learn its selectivities.
        sends = []
        # A successor that grants nothing may be stuck, or only held up by those after it.
        to_ask = {
            id
            for id, since in self._starved_since.items()
            if self._now - since >= self._patience(0)
            and id in self._statuses
            and id not in self._asked_at
        }
        noted, self._noted_since = self._noted_since, {}
        for reader in self._readers:
            # A slow branch holds the others back too.
            others = [other.limit for other in self._readers if other is not reader]
            offered = demand.within(min(others, default=math.inf)).times(reader.selectivity)
            for stats, part in reader.pools:
                share = offered.times(part)
                if note := self._note(stats, share):
                    self._noted_since[reader.name, note] = noted.get((reader.name, note), self._now)
                sends += self._tell(stats, share, to_ask)
        return sends

    def _tell(self, stats: PoolStats, demand: Demand, to_ask: Set[int]) -> list[Send]:
        told = self._told.get(stats.name)
        is_news = not told or _is_news(told[0], told[1], demand, stats)
        if is_news:
            self._told[stats.name] = demand, stats
        elif not to_ask:
            return []
        sends = []
        for peer, rank in stats.ranks():
            if peer.id in to_ask:
                self._asked_at[peer.id] = self._now
            if is_news or peer.id in to_ask:
                sends.append(Send(peer, DemandReport(demand, stats.pool, rank, peer.id in to_ask)))
        return sends

    def _count_reader(
        self, name: str, successors: Mapping[int, Peer], metrics: ReplicaMetrics
    ) -> _Successor:
        indices = [index for index, route in enumerate(self._routes) if route.reader == name]
        route = self._routes[indices[0]]
        emitted = sum(self._records_out[index] for index in indices)
        selectivity = emitted / self._records_in if self._records_in else 1.0
        by_node: dict[str, list[Peer]] = defaultdict(list)
        for _, peer in sorted(successors.items()):
            if peer.operator == name and (route.grouping != "local" or peer.node == self._me.node):
                by_node[peer.node if route.by_node else ""].append(peer)
        shares, hottest = metrics.shares(indices[0]) if route.is_rigid else (None, 0.0)
        pools = [self._stats(name, node, peers, shares, hottest) for node, peers in by_node.items()]
        weights = [
            sum(shares.get(peer.id, 0) for peer in peers) if shares else stats.pool.capacity
            for stats, peers in zip(pools, by_node.values(), strict=True)
        ]
        if not all(weights):
            weights = [len(peers) for peers in by_node.values()]
        if route.grouping == "broadcast":
            parts: list[float] = [len(peers) for peers in by_node.values()]
        else:
            parts = [weight / sum(weights) for weight in weights]
        limits = [min(c.pool.bound, c.pool.onward) * c.reporter.share for c in pools]
        limit = sum(limits) if limits else math.inf
        if route.is_rigid and limits:
            limit = min(most / part for most, part in zip(limits, parts, strict=True))
        further = [c.reporter.bottleneck for c in pools if c.pool.onward < c.pool.bound]
        return _Successor(
            name,
            selectivity,
            list(zip(pools, parts, strict=True)),
            limit / selectivity if selectivity else math.inf,
            further[0] if further else name,
        )

    def _stats(
        self,
        name: str,
        node: str,
        members: list[Peer],
        shares: Mapping[int, float] | None,
        hottest: float,
    ) -> PoolStats:
        saturation = self._saturation.setdefault(
            (name, node), SaturationDetector(self._scaling.period_seconds)
        )
        unheard = CapacityReport()
        capacities = {peer.id: self._statuses.get(peer.id, unheard).capacity for peer in members}
        saturation.observe(self._now, capacities)
        stuck = [
            peer
            for peer in members
            if peer.id in self._asked_at
            and self._now - self._asked_at[peer.id] > self._patience(capacities[peer.id])
        ]
        return PoolStats((name, node), members, self._statuses, stuck, shares, hottest, saturation)

    def _patience(self, capacity: float) -> float:
        """A replica answers between records, and one record may take long."""
        return max(
            _PATIENCE_PERIODS * self._scaling.period_seconds,
            _PATIENCE_RECORDS / capacity if capacity else 0,
            _LEAST_PATIENCE_SECONDS,
        )

    def _note(self, stats: PoolStats, demand: Demand) -> str:
        pool, offered = stats.pool, demand.rate / (stats.reporter.share or 1)
        if stats.stuck_note:
            return stats.stuck_note
        if stats.full_link:
            return "the way from {} to {} is full".format(*stats.full_link)
        if pool.onward < min(pool.bound, offered):
            can_grow = pool.bound == pool.hot
            return (
                f"it grows no further, as {stats.reporter.bottleneck!r} can take no more" * can_grow
            )
        is_full = offered > pool.bound * (self._scaling.grow_at if stats.is_short else 1)
        return stats.cause * is_full


def _is_news(old_demand: Demand, old: PoolStats, demand: Demand, new: PoolStats) -> bool:
    # The busiest key group changes all the time, and matters only if the load comes near it.
    reach = 2 * max(demand.urgent, new.pool.capacity)
    return (
        old.rooms != new.rooms
        or old.leaving_order != new.leaving_order
        or old.pool.is_link_bound != new.pool.is_link_bound
        or old_demand.is_unpaced != demand.is_unpaced
        or (old.pool.starting, old.pool.most) != (new.pool.starting, new.pool.most)
        or any(
            differ(before, after, _NEWS)
            for before, after in (
                (old_demand.rate, demand.rate),
                (old_demand.urgent, demand.urgent),
                (old_demand.keep, demand.keep),
                (old.pool.capacity, new.pool.capacity),
                (min(old.pool.bound, reach), min(new.pool.bound, reach)),
                (old.pool.onward, new.pool.onward),
            )
        )
    )
