"""Records that wait for credit, which successor gets each, and the markers between them."""

from collections import defaultdict
from collections.abc import Sequence

from anabranch.model.keyed import Keyed
from anabranch.protocol.channels.queues import OutputChannel, OutputQueue
from anabranch.protocol.channels.route import Route
from anabranch.protocol.events import Batch, Credit, Marker
from anabranch.protocol.keys.messages import (
    AppointRebalancer,
    GroupsPaused,
    OwnGroups,
    PauseGroups,
    WantsToLeave,
)
from anabranch.protocol.keys.rebalancer import KeyGroupRebalancer
from anabranch.protocol.keys.router import KeyGroupRouter
from anabranch.protocol.messages import Peer, Send


class Outbox:
    def __init__(self, routes: Sequence[Route], me: Peer) -> None:
        self.waiting = 0
        """Records that wait for credit. Those that wait for an owner are `held`."""
        self.progress = Marker()
        """As last announced."""
        self._routes, self._me = routes, me
        self._channels: dict[int, OutputChannel] = {}
        self._queues: list[list[OutputQueue]] = [
            [OutputQueue(route.even, me.id)] if route.grouping in ("shuffle", "local") else []
            for route in routes
        ]
        """For each route: one that its readers share, or one for each reader."""
        self._queues_of: dict[int, list[OutputQueue]] = {}
        # Two keyed streams to one operator have the same owners, and so share a table.
        keyed = {route.reader for route in routes if route.grouping == "key"}
        self._tables = {reader: KeyGroupRouter(me.is_reporter) for reader in sorted(keyed)}
        self._rebalancers = {
            name: KeyGroupRebalancer(t) for name, t in self._tables.items() if me.is_reporter
        }

    @property
    def held(self) -> int:
        return sum(table.held for table in self._tables.values()) if self._tables else 0

    @property
    def is_arranging(self) -> bool:
        return any(rebalancer.is_busy for rebalancer in self._rebalancers.values())

    def add(self, reader: Peer) -> list[Send]:
        channel = self._channels[reader.id] = self._channel(reader)
        self._queues_of[reader.id] = own = []
        table = self._tables.get(reader.operator)
        for route, queues in zip(self._routes, self._queues, strict=True):
            if route.reader != reader.operator:
                continue
            if route.grouping == "broadcast" or (
                route.grouping == "key" and table and reader.id not in table.queues
            ):
                queues.append(OutputQueue(True, self._me.id))
                if table and route.grouping == "key":
                    table.queues[reader.id] = queues[-1]
            elif route.grouping == "key" or (
                route.grouping == "local" and reader.node != self._me.node
            ):
                continue
            own.append(queues[-1])
            queues[-1].add(channel)
        return self._tell(channel)

    def remove(self, reader: Peer) -> None:
        self._channels.pop(reader.id, None)
        for queue in self._queues_of.pop(reader.id, ()):
            queue.remove(reader.id)
        table = self._tables.get(reader.operator)
        if table and (own := table.queues.pop(reader.id, None)):
            for queues in self._queues:
                queues[:] = [queue for queue in queues if queue is not own]

    def add_credit(self, reader: Peer, credit: Credit) -> None:
        # A copy's credit may come before its Start has told it of the reader.
        channel = self._channels[reader.id] = self._channel(reader)
        channel.capacity = credit.capacity
        if channel.withheld is not None:
            channel.withheld += credit.records
            return
        channel.credit += credit.records
        for queue in self._queues_of.get(reader.id, ()):
            queue.note_credit(channel)

    def announce(self, progress: Marker) -> list[Send]:
        """Nothing may be waiting or held."""
        self.progress = progress
        return [send for id in self._queues_of for send in self._tell(self._channels[id])]

    def resume(self, reader: Peer, epoch: int) -> list[Send]:
        channel = self._channels.get(reader.id)
        if not channel or channel.withheld is None or epoch < self.progress.epoch:
            return []
        withheld, channel.withheld = channel.withheld, None
        self.add_credit(reader, Credit(withheld, channel.capacity))
        return self._tell(channel)

    def receive(
        self, reader: Peer, message: OwnGroups | PauseGroups | AppointRebalancer | WantsToLeave
    ) -> list[Send]:
        table, rebalancer = self._tables[reader.operator], self._rebalancers.get(reader.operator)
        match message:
            case OwnGroups(groups):
                self.waiting += table.own(reader.id, groups)
                if rebalancer:
                    rebalancer.started.add(reader.id)
            case PauseGroups(groups):
                self.waiting += table.release(reader.id, groups)
                return [Send(reader, GroupsPaused())]
            case AppointRebalancer() if rebalancer:
                rebalancer.is_chosen = True
            case WantsToLeave() if rebalancer:
                rebalancer.shedding[reader.id] = False
        return []

    def arrange(self, may_propose: bool, is_congested: bool = False) -> list[Send]:
        rebalancers = self._rebalancers.values()
        return [send for one in rebalancers for send in one.advance(may_propose, is_congested)]

    def has_credit(self, reader: Peer) -> bool:
        return self._channel(reader).credit > 0

    def put(self, route: int, records: Batch) -> None:
        if not records:
            return
        if type(records) is Keyed:
            self.waiting += self._tables[self._routes[route].reader].put(records)
            return
        for queue in self._queues[route]:
            queue.batches.append(records)
            self.waiting += len(records)

    def shares(self, route: int) -> tuple[dict[int, float], float]:
        """Each reader's part of a rigid route's records, and that of the busiest key group."""
        table = self._tables.get(self._routes[route].reader)
        if not table or not table.traffic:
            channels = [id for queue in self._queues[route] for id in queue.channels]
            return dict.fromkeys(channels, 1 / max(len(channels), 1)), 0.0
        shares: dict[int, float] = defaultdict(float)
        total = table.traffic.total()
        for group, records in table.traffic.items():
            shares[table.owners[group]] += records / total
        return shares, max(table.traffic.values()) / total

    def room(self, enough: int) -> int:
        """How many records every route could send at once, counted no further than `enough`."""
        for route, queues in zip(self._routes, self._queues, strict=True):
            credit = 0
            own = self._tables[route.reader].queues.values() if route.grouping == "key" else queues
            for channel in (channel for queue in own for channel in queue.channels.values()):
                credit += channel.credit
                if credit >= enough:
                    break
            enough = min(enough, credit)
        return enough

    def flush(self) -> list[Send]:
        """Send what credit allows."""
        sends: list[Send] = []
        for queues in self._queues:
            for queue in queues:
                if queue.batches:
                    self.waiting -= queue.flush(sends)
        return sends

    def _tell(self, channel: OutputChannel) -> list[Send]:
        """After a snapshot's marker a reader gets nothing until it has taken that snapshot too."""
        if channel.told.epoch < self.progress.epoch:
            channel.credit, channel.withheld = 0, channel.credit + (channel.withheld or 0)
        elif channel.told == self.progress or channel.withheld is not None:
            return []
        channel.told = self.progress
        return [Send(channel.peer, self.progress)]

    def _channel(self, peer: Peer) -> OutputChannel:
        return self._channels.get(peer.id) or OutputChannel(peer)
