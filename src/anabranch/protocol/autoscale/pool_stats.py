"""One pool of successors as a reporter sees it: its size, its capacity, and what holds it back."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from anabranch.model.errors import counted
from anabranch.protocol.autoscale.reports import UNLIMITED, CapacityReport, PoolSummary, Rank
from anabranch.protocol.autoscale.saturation import SaturationDetector
from anabranch.protocol.messages import Peer, reporters_among

_UNHEARD = CapacityReport()
_HOT = 1.5
_HOT_KEY = "a hot key overloads its replica, and more replicas would not help"


class PoolStats:
    def __init__(
        self,
        name: tuple[str, str],
        members: Sequence[Peer],
        statuses: Mapping[int, CapacityReport],
        stuck: Sequence[Peer],
        shares: Mapping[int, float] | None,
        hottest: float,
        saturation: SaturationDetector,
    ) -> None:
        """`shares` are those of a rigid route, where the fullest replica limits them all."""
        self.name = name
        """The operator, and the node if it has a pool on each."""
        self._members, self._stuck = members, stuck
        self._statuses = {peer.id: statuses.get(peer.id, _UNHEARD) for peer in members}
        measured = [status.capacity for status in self._statuses.values() if status.capacity]
        typical = sum(measured) / len(measured) if measured else 0.0
        self._capacities = {
            peer.id: self._statuses[peer.id].capacity or typical
            for peer in members
            if (not stuck or peer not in stuck) and not self._statuses[peer.id].is_leaving
        }
        self.rooms = {id: self._statuses[id].room for id in self._capacities}
        working = [self._statuses[id] for id in self._capacities]
        starting = sum(status.starting for status in working)
        capacity = sum(self._capacities.values()) + starting * typical
        self.reporter = next(
            (self._statuses[peer.id] for peer in reporters_among(members)), _UNHEARD
        )
        self.is_short = False
        """It would grow if it could."""
        hot = max(measured) / hottest if measured and hottest else math.inf
        bound, self.cause = hot, _HOT_KEY
        if stuck and (shares is not None or not working):
            bound = 0.0
        elif typical and (cause := self._why_it_cannot_grow(working, saturation)):
            bound, self.cause = capacity, cause
            if shares:
                bound = self._fullest(shares)
        size = len(working) + starting
        places = Counter(peer.node for peer in members if peer.id in self._capacities)
        full = [status.full_link for status in working if status.full_link]
        self.full_link = full[0] if full and (shares or len(full) == len(working)) else None
        """One that no other replica makes up for."""
        self.pool = PoolSummary(
            size,
            capacity,
            starting,
            saturation.most,
            bound,
            self.reporter.onward,
            hot,
            tuple(sorted(places.items())),
            bool(self.full_link),
        )

    @property
    def leaving_order(self) -> list[int]:
        """The costliest first, and of equals the newest."""
        ids = [p.id for p in self._members if p.id in self._capacities and not p.is_permanent]
        return sorted(ids, key=lambda id: self._statuses[id].cost)[::-1]

    @property
    def stuck_note(self) -> str:
        if not self._stuck:
            return ""
        first, more = self._stuck[0], len(self._stuck) - 1
        others = f", and so are {more} more" if more else ""
        return f"{_named(first)} is stuck: it holds records and does not answer{others}"

    def ranks(self) -> Iterator[tuple[Peer, Rank]]:
        """The oldest grow first.

        Neither order depends on the load, so two counts that overlap in time give the same
        replicas the same parts, and no part is done twice.
        """
        working = [peer for peer in self._members if peer.id in self._capacities]
        newest = {peer.node: peer.id for peer in working}
        order = self.leaving_order
        ahead = dict(
            zip(order, enumerate(accumulate(map(self._capacities.__getitem__, order))), strict=True)
        )
        copies = 0
        for peer in working:
            room, (count, capacity) = self.rooms[peer.id], ahead.get(peer.id, (UNLIMITED, math.inf))
            yield (
                peer,
                Rank(copies if room else UNLIMITED, count, capacity, newest[peer.node] == peer.id),
            )
            copies = min(UNLIMITED, copies + room)

    def _why_it_cannot_grow(
        self, working: Sequence[CapacityReport], saturation: SaturationDetector
    ) -> str:
        self.is_short = True
        if saturation.useful:
            return "more replicas add nothing, so the cores or something they share are saturated"
        if any(status.refused for status in working):
            return "there is no free slot for another replica"
        self.is_short = False
        if any(status.room or status.starting or status is _UNHEARD for status in working):
            return ""
        return f"it cannot keep up, and may have no more than {counted(len(working), 'replica')}"

    def _fullest(self, shares: Mapping[int, float]) -> float:
        """The pool's input at which its first replica is full."""
        loaded = [peer for peer in self._members if shares.get(peer.id) and peer.id in self.rooms]
        if not loaded:
            return math.inf
        fullest = min(loaded, key=lambda peer: self._capacities[peer.id] / shares[peer.id])
        total = sum(shares[peer.id] for peer in loaded)
        if shares[fullest.id] > _HOT * total / len(self._members):
            self.cause = _HOT_KEY
        return self._capacities[fullest.id] * total / shares[fullest.id]


def _named(peer: Peer) -> str:
    return f"replica {peer.id} on {peer.node}"
