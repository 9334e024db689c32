"""Records that wait for credit, which successor gets each, and the markers between them."""

from collections import defaultdict
from collections.abc import Sequence

from anabranch.model.keyed import Keyed
from anabranch.replica.arranger import Arranger
from anabranch.replica.events import Batch, Credit, Progress
from anabranch.replica.key_messages import Arrange, Own, Release, Released, Shed
from anabranch.replica.key_table import KeyTable
from anabranch.replica.lanes import Lane, Taker
from anabranch.scaling.messages import Peer, Send
from anabranch.scaling.route import Route


class Outbox:
    def __init__(self, routes: Sequence[Route], me: Peer) -> None:
        self.waiting = 0
        """Records that wait for credit. Those that wait for an owner are `held`."""
        self.progress = Progress()
        """As last announced."""
        self._routes, self._me = routes, me
        self._takers: dict[int, Taker] = {}
        self._lanes: list[list[Lane]] = [
            [Lane(route.even, me.id)] if route.grouping in ("shuffle", "local") else []
            for route in routes
        ]
        """For each route: one that its readers share, or one for each reader."""
        self._lanes_of: dict[int, list[Lane]] = {}
        # Two keyed streams to one operator have the same owners, and so share a table.
        keyed = {route.reader for route in routes if route.grouping == "key"}
        self._tables = {reader: KeyTable(me.herald) for reader in sorted(keyed)}
        self._arrangers = {name: Arranger(t) for name, t in self._tables.items() if me.herald}

    @property
    def held(self) -> int:
        return sum(table.held for table in self._tables.values()) if self._tables else 0

    @property
    def is_arranging(self) -> bool:
        return any(arranger.is_busy for arranger in self._arrangers.values())

    def add(self, reader: Peer) -> list[Send]:
        taker = self._takers[reader.id] = self._taker(reader)
        self._lanes_of[reader.id] = own = []
        table = self._tables.get(reader.operator)
        for route, lanes in zip(self._routes, self._lanes, strict=True):
            if route.reader != reader.operator:
                continue
            if route.grouping == "broadcast" or (
                route.grouping == "key" and table and reader.id not in table.lanes
            ):
                lanes.append(Lane(True, self._me.id))
                if table and route.grouping == "key":
                    table.lanes[reader.id] = lanes[-1]
            elif route.grouping == "key" or (
                route.grouping == "local" and reader.node != self._me.node
            ):
                continue
            own.append(lanes[-1])
            lanes[-1].add(taker)
        return self._tell(taker)

    def remove(self, reader: Peer) -> None:
        self._takers.pop(reader.id, None)
        for lane in self._lanes_of.pop(reader.id, ()):
            lane.remove(reader.id)
        table = self._tables.get(reader.operator)
        if table and (own := table.lanes.pop(reader.id, None)):
            for lanes in self._lanes:
                lanes[:] = [lane for lane in lanes if lane is not own]

    def add_credit(self, reader: Peer, credit: Credit) -> None:
        # A copy's credit may come before its Start has told it of the reader.
        taker = self._takers[reader.id] = self._taker(reader)
        taker.capacity = credit.capacity
        if taker.withheld is not None:
            taker.withheld += credit.records
            return
        taker.credit += credit.records
        for lane in self._lanes_of.get(reader.id, ()):
            lane.note_credit(taker)

    def announce(self, progress: Progress) -> list[Send]:
        """Nothing may be waiting or held."""
        self.progress = progress
        return [send for id in self._lanes_of for send in self._tell(self._takers[id])]

    def resume(self, reader: Peer, epoch: int) -> list[Send]:
        taker = self._takers.get(reader.id)
        if not taker or taker.withheld is None or epoch < self.progress.epoch:
            return []
        withheld, taker.withheld = taker.withheld, None
        self.add_credit(reader, Credit(withheld, taker.capacity))
        return self._tell(taker)

    def receive(self, reader: Peer, message: Own | Release | Arrange | Shed) -> list[Send]:
        table, arranger = self._tables[reader.operator], self._arrangers.get(reader.operator)
        match message:
            case Own(groups):
                self.waiting += table.own(reader.id, groups)
                if arranger:
                    arranger.started.add(reader.id)
            case Release(groups):
                self.waiting += table.release(reader.id, groups)
                return [Send(reader, Released())]
            case Arrange() if arranger:
                arranger.is_chosen = True
            case Shed() if arranger:
                arranger.shedding[reader.id] = False
        return []

    def arrange(self, may_propose: bool, is_congested: bool = False) -> list[Send]:
        arrangers = self._arrangers.values()
        return [send for one in arrangers for send in one.advance(may_propose, is_congested)]

    def has_credit(self, reader: Peer) -> bool:
        return self._taker(reader).credit > 0

    def put(self, route: int, records: Batch) -> None:
        if not records:
            return
        if type(records) is Keyed:
            self.waiting += self._tables[self._routes[route].reader].put(records)
            return
        for lane in self._lanes[route]:
            lane.batches.append(records)
            self.waiting += len(records)

    def shares(self, route: int) -> tuple[dict[int, float], float]:
        """Each reader's part of a rigid route's records, and that of the busiest key group."""
        table = self._tables.get(self._routes[route].reader)
        if not table or not table.traffic:
            takers = [id for lane in self._lanes[route] for id in lane.takers]
            return dict.fromkeys(takers, 1 / max(len(takers), 1)), 0.0
        shares: dict[int, float] = defaultdict(float)
        total = table.traffic.total()
        for group, records in table.traffic.items():
            shares[table.owners[group]] += records / total
        return shares, max(table.traffic.values()) / total

    def room(self, enough: int) -> int:
        """How many records every route could send at once, counted no further than `enough`."""
        for route, lanes in zip(self._routes, self._lanes, strict=True):
            credit = 0
            own = self._tables[route.reader].lanes.values() if route.grouping == "key" else lanes
            for taker in (taker for lane in own for taker in lane.takers.values()):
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

    def _tell(self, taker: Taker) -> list[Send]:
        """After a snapshot's marker a reader gets nothing until it has taken that snapshot too."""
        if taker.told.epoch < self.progress.epoch:
            taker.credit, taker.withheld = 0, taker.credit + (taker.withheld or 0)
        elif taker.told == self.progress or taker.withheld is not None:
            return []
        taker.told = self.progress
        return [Send(taker.peer, self.progress)]

    def _taker(self, peer: Peer) -> Taker:
        return self._takers.get(peer.id) or Taker(peer)
