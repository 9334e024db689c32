"""Records that wait for credit, and which successor gets each."""

from bisect import insort
from collections.abc import Sequence

from anabranch.model.key_groups import KEY_GROUPS
from anabranch.replica.events import Batch, Credit, KeyGroups
from anabranch.replica.lanes import Lane, Taker
from anabranch.scaling.messages import Peer, Send
from anabranch.scaling.route import Route

_RECENT_BATCHES_PER_LANE = 50


class Outbox:
    def __init__(self, routes: Sequence[Route], me: Peer) -> None:
        self.waiting = 0
        self._routes, self._me = routes, me
        self._takers: dict[int, Taker] = {}
        self._lanes: list[list[Lane]] = [
            [] if route.grouping in ("key", "broadcast") else [Lane(route.even, me.id)]
            for route in routes
        ]
        """For each route: one that its readers share, or one for each reader."""
        self._lanes_of: dict[int, list[Lane]] = {}

    def add(self, reader: Peer) -> None:
        taker = self._takers[reader.id] = self._taker(reader)
        self._lanes_of[reader.id] = own = []
        for route, lanes in zip(self._routes, self._lanes, strict=True):
            if route.reader != reader.operator:
                continue
            if route.grouping in ("key", "broadcast"):  # Such readers keep their size.
                own.append(Lane(True, self._me.id))
                own[-1].add(taker)
                insort(lanes, own[-1], key=lambda lane: next(iter(lane.takers.values())).peer.index)
            elif route.grouping == "shuffle" or reader.node == self._me.node:
                own.append(lanes[0])
                own[-1].add(taker)

    def remove(self, reader: Peer) -> None:
        self._takers.pop(reader.id, None)
        for lane in self._lanes_of.pop(reader.id, ()):
            lane.remove(reader.id)

    def add_credit(self, reader: Peer, credit: Credit) -> None:
        # A copy's credit may come before its Start has told it of the reader.
        taker = self._takers[reader.id] = self._taker(reader)
        taker.credit += credit.records
        taker.capacity = credit.capacity
        for lane in self._lanes_of.get(reader.id, ()):
            lane.note_credit(taker)

    def has_credit(self, reader: Peer) -> bool:
        return self._taker(reader).credit > 0

    def put(self, route: int, records: Batch, key_groups: KeyGroups) -> None:
        if not records:
            return
        lanes = self._lanes[route]
        if key_groups is None or len(lanes) == 1:
            for lane in lanes:
                lane.batches.append(records)
            self.waiting += len(records) * len(lanes)
            return
        parts: Sequence[Batch] = [()] * len(lanes)
        if isinstance(key_groups, int):
            owner = key_groups * len(lanes) // KEY_GROUPS
            parts = [*parts[:owner], records, *parts[owner + 1 :]]
        else:
            parts = _split(records, key_groups, len(lanes))
        fade = 1 - 1 / (_RECENT_BATCHES_PER_LANE * len(lanes))
        for lane, part in zip(lanes, parts, strict=True):
            lane.recent = fade * lane.recent + len(part)
            if part:
                lane.batches.append(part)
        self.waiting += len(records)

    def shares(self, route: int) -> dict[int, float]:
        """On a rigid route, each reader's part of the records, in any unit."""
        lanes = self._lanes[route]
        is_skewed = any(lane.recent for lane in lanes)
        return {id: lane.recent if is_skewed else 1 for lane in lanes for id in lane.takers}

    def room(self, enough: int) -> int:
        """How many records every route could send at once, counted no further than `enough`."""
        for lanes in self._lanes:
            credit = 0
            for taker in (taker for lane in lanes for taker in lane.takers.values()):
                credit += taker.credit
                if credit >= enough:
                    break
            enough = min(enough, credit)
        return enough

    def flush(self) -> list[Send]:
        """Send what credit allows."""
        sends: list[Send] = []
        for lanes in self._lanes:
            for lane in lanes:
                if lane.batches:
                    self.waiting -= lane.flush(sends)
        return sends

    def _taker(self, peer: Peer) -> Taker:
        return self._takers.get(peer.id) or Taker(peer)


def _split(records: Batch, key_groups: Sequence[int], owners: int) -> list[list[object]]:
    parts: list[list[object]] = [[] for _ in range(owners)]
    append_to = [parts[group * owners // KEY_GROUPS].append for group in range(KEY_GROUPS)]
    for record, group in zip(records, key_groups, strict=True):
        append_to[group](record)
    return parts
