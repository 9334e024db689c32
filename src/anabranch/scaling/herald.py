"""The one replica of a pool that passes its figures on, so that they need not go on every channel.

It decides nothing. It counts the successors, which cannot see each other, and tells each what is
coming and where it stands.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from anabranch.scaling.census import Census
from anabranch.scaling.crowding import Crowding
from anabranch.scaling.figures import Demand, Gauges, Outlook, Status, differ
from anabranch.scaling.messages import Peer, Send
from anabranch.scaling.policy import Scaling
from anabranch.scaling.route import Route

_NEWS = 0.03
_NOTE_PERIODS = 2
_SELECTIVITY_PERIODS = 5
_PATIENCE_PERIODS, _PATIENCE_RECORDS, _LEAST_PATIENCE_SECONDS = 2, 5, 1.0


@dataclass
class _Reader:
    """An operator after this one, as counted at the last look."""

    name: str
    selectivity: float
    pools: list[tuple[Census, float]]
    """Each with its part of the records."""
    limit: float
    """The most that it can take, in records that enter the herald's pool."""
    bottleneck: str


class Herald:
    def __init__(self, me: Peer, routes: Sequence[Route], scaling: Scaling) -> None:
        self._noted_since: dict[tuple[str, str], float] = {}
        self._me, self._routes, self._scaling = me, routes, scaling
        self._records_in = 0.0
        self._records_out = [0.0] * len(routes)
        self._faded_in = 0.0
        self._statuses: dict[int, Status] = {}
        self._told: dict[tuple[str, str], tuple[Demand, Census]] = {}
        self._starved_since: dict[int, float] = {}
        self._asked_at: dict[int, float] = {}
        self._crowding: dict[tuple[str, str], Crowding] = {}
        self._readers: list[_Reader] = []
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

    def hear(self, sender: Peer, status: Status) -> None:
        self._statuses[sender.id] = status
        self._starved_since.pop(sender.id, None)
        self._asked_at.pop(sender.id, None)

    def look(self, now: float, successors: Mapping[int, Peer], gauges: Gauges) -> None:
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
            if not gauges.has_credit(peer)
        }
        self._asked_at = {id: at for id, at in self._asked_at.items() if id in self._starved_since}
        self.count(successors, gauges)

    def count(self, successors: Mapping[int, Peer], gauges: Gauges) -> None:
        if len(self._statuses) > 2 * len(successors):
            self._statuses = {id: one for id, one in self._statuses.items() if id in successors}
        names = dict.fromkeys(route.reader for route in self._routes)
        self._readers = [self._count_reader(name, successors, gauges) for name in names]

    def speak(self, demand: Demand) -> list[Send]:
        """Tell the successors whatever is news to them, as of the last count."""
        if self._me.term and not self._records_in:
            return []  # An heir has yet to learn its selectivities.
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
            for census, part in reader.pools:
                share = offered.times(part)
                if note := self._note(census, share):
                    self._noted_since[reader.name, note] = noted.get((reader.name, note), self._now)
                sends += self._tell(census, share, to_ask)
        return sends

    def _tell(self, census: Census, demand: Demand, to_ask: Set[int]) -> list[Send]:
        told = self._told.get(census.name)
        is_news = not told or _is_news(told[0], told[1], demand, census)
        if is_news:
            self._told[census.name] = demand, census
        elif not to_ask:
            return []
        sends = []
        for peer, rank in census.ranks():
            if peer.id in to_ask:
                self._asked_at[peer.id] = self._now
            if is_news or peer.id in to_ask:
                sends.append(Send(peer, Outlook(demand, census.pool, rank, peer.id in to_ask)))
        return sends

    def _count_reader(self, name: str, successors: Mapping[int, Peer], gauges: Gauges) -> _Reader:
        indices = [index for index, route in enumerate(self._routes) if route.reader == name]
        route = self._routes[indices[0]]
        emitted = sum(self._records_out[index] for index in indices)
        selectivity = emitted / self._records_in if self._records_in else 1.0
        by_node: dict[str, list[Peer]] = defaultdict(list)
        for _, peer in sorted(successors.items()):
            if peer.operator == name and (route.grouping != "local" or peer.node == self._me.node):
                by_node[peer.node if route.by_node else ""].append(peer)
        shares, hottest = gauges.shares(indices[0]) if route.is_rigid else (None, 0.0)
        censuses = [
            self._census(name, node, peers, shares, hottest) for node, peers in by_node.items()
        ]
        weights = [
            sum(shares.get(peer.id, 0) for peer in peers) if shares else census.pool.capacity
            for census, peers in zip(censuses, by_node.values(), strict=True)
        ]
        if not all(weights):
            weights = [len(peers) for peers in by_node.values()]
        if route.grouping == "broadcast":
            parts: list[float] = [len(peers) for peers in by_node.values()]
        else:
            parts = [weight / sum(weights) for weight in weights]
        limits = [min(c.pool.bound, c.pool.onward) * c.herald.share for c in censuses]
        limit = sum(limits) if limits else math.inf
        if route.is_rigid and limits:
            limit = min(most / part for most, part in zip(limits, parts, strict=True))
        further = [c.herald.bottleneck for c in censuses if c.pool.onward < c.pool.bound]
        return _Reader(
            name,
            selectivity,
            list(zip(censuses, parts, strict=True)),
            limit / selectivity if selectivity else math.inf,
            further[0] if further else name,
        )

    def _census(
        self,
        name: str,
        node: str,
        members: list[Peer],
        shares: Mapping[int, float] | None,
        hottest: float,
    ) -> Census:
        crowding = self._crowding.setdefault((name, node), Crowding(self._scaling.period_seconds))
        unheard = Status()
        capacities = {peer.id: self._statuses.get(peer.id, unheard).capacity for peer in members}
        crowding.observe(self._now, capacities)
        stuck = [
            peer
            for peer in members
            if peer.id in self._asked_at
            and self._now - self._asked_at[peer.id] > self._patience(capacities[peer.id])
        ]
        return Census((name, node), members, self._statuses, stuck, shares, hottest, crowding)

    def _patience(self, capacity: float) -> float:
        """A replica answers between records, and one record may take long."""
        return max(
            _PATIENCE_PERIODS * self._scaling.period_seconds,
            _PATIENCE_RECORDS / capacity if capacity else 0,
            _LEAST_PATIENCE_SECONDS,
        )

    def _note(self, census: Census, demand: Demand) -> str:
        pool, offered = census.pool, demand.rate / (census.herald.share or 1)
        if census.stuck_note:
            return census.stuck_note
        if census.full_link:
            return "the way from {} to {} is full".format(*census.full_link)
        if pool.onward < min(pool.bound, offered):
            can_grow = pool.bound == pool.hot
            return (
                f"it grows no further, as {census.herald.bottleneck!r} can take no more" * can_grow
            )
        is_full = offered > pool.bound * (self._scaling.grow_at if census.is_short else 1)
        return census.cause * is_full


def _is_news(old_demand: Demand, old: Census, demand: Demand, new: Census) -> bool:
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
