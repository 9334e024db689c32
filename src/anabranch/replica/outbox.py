"""Records that wait for credit, and which successor gets each."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anabranch.model.key_groups import KEY_GROUPS
from anabranch.model.pipeline import Grouping
from anabranch.replica.events import Batch, Data
from anabranch.scaling.messages import Peer, Send


@dataclass(frozen=True)
class Route:
    reader: str
    grouping: Grouping


@dataclass(slots=True)
class _Lane:
    """A queue, and the replicas that may take from it, whoever's turn is next at the front.

    A record is bound to a replica only when it is sent, so one that leaves strands nothing.
    """

    takers: deque[Peer] = field(default_factory=deque)
    batches: deque[Batch] = field(default_factory=deque)


class Outbox:
    def __init__(self, routes: Sequence[Route], node: str) -> None:
        self.waiting = 0
        self._routes = routes
        self._node = node
        self._credit: dict[int, int] = {}
        self._lanes: list[list[_Lane]] = [[] for _ in routes]

    def follow(self, successors: Mapping[int, Peer]) -> None:
        self._credit = {id: self._credit.get(id, 0) for id in successors}
        for route, lanes in zip(self._routes, self._lanes, strict=True):
            readers = [peer for peer in successors.values() if peer.operator == route.reader]
            if route.grouping == "local":
                readers = [peer for peer in readers if peer.node == self._node]
            if route.grouping in ("shuffle", "local"):
                lanes[:] = [_Lane(deque(readers), lanes[0].batches if lanes else deque())]
            elif not lanes:  # Keyed and broadcast readers keep their size.
                lanes += [_Lane(deque([peer])) for peer in sorted(readers, key=lambda p: p.index)]

    def add_credit(self, reader: Peer, records: int) -> None:
        self._credit[reader.id] = self._credit.get(reader.id, 0) + records

    def put(self, route: int, records: Batch, key_groups: Sequence[int] | None) -> None:
        lanes = self._lanes[route]
        parts: Sequence[Batch] = [records] * len(lanes)
        if key_groups is not None and len(lanes) > 1:
            parts = _split(records, key_groups, len(lanes))
        for lane, part in zip(lanes, parts, strict=True):
            if part:
                lane.batches.append(part)
                self.waiting += len(part)

    def room(self) -> int:
        """How many records every route could send at once."""
        return min(
            (
                sum(self._credit[peer.id] for lane in lanes for peer in lane.takers)
                for lanes in self._lanes
            ),
            default=2**31,
        )

    def flush(self) -> list[Send]:
        """Send what credit allows, to each taker in turn."""
        sends: list[Send] = []
        if self.waiting:
            for lanes in self._lanes:
                for lane in lanes:
                    self._flush_lane(lane, sends)
        return sends

    def _flush_lane(self, lane: _Lane, sends: list[Send]) -> None:
        passed_over = 0
        while lane.batches and passed_over < len(lane.takers):
            taker = lane.takers[0]
            lane.takers.rotate(-1)
            credit = self._credit[taker.id]
            if not credit:
                passed_over += 1
                continue
            passed_over = 0
            batch = lane.batches.popleft()
            if len(batch) > credit:
                lane.batches.appendleft(batch[credit:])
                batch = batch[:credit]
            self._credit[taker.id] -= len(batch)
            self.waiting -= len(batch)
            sends.append(Send(taker, Data(batch)))


def _split(records: Batch, key_groups: Sequence[int], owners: int) -> list[list[object]]:
    parts: list[list[object]] = [[] for _ in range(owners)]
    append_to = [parts[group * owners // KEY_GROUPS].append for group in range(KEY_GROUPS)]
    for record, group in zip(records, key_groups, strict=True):
        append_to[group](record)
    return parts
