"""The process of one replica: drives the state machine with real time, sockets and user code."""

import socket
import time
import traceback
from collections import deque
from dataclasses import dataclass
from itertools import chain
from random import Random

from anabranch.flow.execution import Execution, Outputs
from anabranch.flow.ports import Context
from anabranch.flow.stages import Stage
from anabranch.model.errors import AnabranchError, InputError
from anabranch.replica.events import (
    Credit,
    Data,
    Done,
    Event,
    Process,
    Read,
    Received,
    Spawn,
    Spawned,
    Tick,
    Work,
)
from anabranch.replica.machine import Replica
from anabranch.replica.outbox import Route
from anabranch.runtime.channels import Channels, NeighbourLostError
from anabranch.runtime.control import (
    Address,
    Commit,
    Copies,
    Deployment,
    Drain,
    Duplicate,
    Failed,
    Hello,
    Ready,
    Report,
)
from anabranch.runtime.hub import Connection, Hub
from anabranch.scaling.membership import Phase
from anabranch.scaling.messages import MembershipMessage, Message, Peer, Send, Start
from anabranch.scaling.policy import Probabilistic

# Codes that user code is unlikely to exit with, so that the host can tell a crash from an end.
EXIT_FINISHED, EXIT_FAILED = 86, 87

_REPORT_SECONDS = 0.2
_IDLE_SOURCE_SECONDS = 0.01
_HOSTS_TO_ASK = 16


@dataclass(frozen=True)
class Site:
    """What every replica of a run is born knowing."""

    stages: dict[str, Stage]
    deployment: Deployment
    hosts: dict[str, Address]
    secret: bytes

    def context(self, replica: Peer) -> Context:
        count = sum(seat.operator == replica.operator for seat in self.deployment.seats)
        return Context(replica.node, replica.index, count)


def work(site: Site, me: Peer, listener: socket.socket, to_host: socket.socket) -> int:
    """Be the replica `me` until it leaves. Returns the process's exit code."""
    hub = Hub(site.secret)
    host = hub.adopt(to_host)
    try:
        execution = Execution(site.stages[me.operator], site.context(me))
        hub.listen(listener)
        _Worker(site, me, hub, host, execution).serve()
    except BaseException as error:
        is_lost = isinstance(error, NeighbourLostError)
        text = (
            str(error) if is_lost or isinstance(error, AnabranchError) else traceback.format_exc()
        )
        hub.send(
            host,
            Failed(
                text.encode(errors="backslashreplace").decode(),
                isinstance(error, InputError),
                is_lost,
            ),
        )
        if not host.closed:
            to_host.setblocking(True)
            hub.write()
        return EXIT_FAILED
    return EXIT_FINISHED


class _Worker:
    def __init__(
        self, site: Site, me: Peer, hub: Hub, host: Connection, execution: Execution
    ) -> None:
        stage = site.stages[me.operator]
        self._site, self._me, self._hub, self._host = site, me, hub, host
        self._execution = execution
        self._random = Random()
        scales = me.operator in site.deployment.copy_nodes
        self._replica = Replica(
            me,
            stage.upstream,
            [Route(outlet.reader.name, outlet.grouping) for outlet in stage.outlets],
            Probabilistic(site.deployment.scaling, self._random) if scales else None,
        )
        self._channels = Channels(hub, me)
        self._work: Work | None = None
        self._source_is_idle = self._retired = self._committed = False
        self._next_tick = self._next_report = 0.0
        self._accounted = self._busy_clock()
        self._reported: Report | None = None
        self._copies_wanted = 0
        self._copies: tuple[Peer, ...] = ()
        self._hosts_to_ask: deque[str] = deque()

    def serve(self) -> None:
        self._hub.send(self._host, Ready(self._me))
        while self._replica.phase is not Phase.GONE or self._hub.has_unsent or self._awaits_commit:
            for connection, message in self._hub.poll(self._patience()):
                self._receive(connection, message)
            if self._work:
                self._hub.write()
                self._perform(self._work)
            if self._replica.phase is not Phase.WAITING:
                self._keep_time()
            self._hub.write()

    @property
    def _awaits_commit(self) -> bool:
        return self._execution.has_sinks and not self._committed

    def _patience(self) -> float:
        if not self._work:
            return min(_REPORT_SECONDS, self._site.deployment.scaling.period_seconds / 4)
        return _IDLE_SOURCE_SECONDS if self._source_is_idle else 0

    def _receive(self, connection: Connection, message: Message | None) -> None:
        match message:
            case None if connection is self._host:
                raise SystemExit("its host is gone")
            case None:
                self._channels.ended(connection, self._replica.membership.knows)
            case Hello(sender):
                self._channels.senders[connection] = sender
            case Copies(copies):
                self._hub.disconnect(connection)
                self._copies += copies
                self._ask_next_host()
            case Drain():
                if self._execution.reader:
                    self._execution.reader.stop()
            case Commit():
                self._execution.commit()
                self._committed = True
            case Start() if connection is self._host:
                self._handle(Received(self._me, message))
            case _:
                assert isinstance(message, Data | Credit | MembershipMessage)
                self._handle(Received(self._channels.senders[connection], message))

    def _handle(self, event: Event) -> None:
        before = self._replica.phase
        effects = self._replica.handle(event)
        after = self._replica.phase
        if isinstance(event, Tick) and after is Phase.CLOSING:
            self._retired = True
        if after is not before and (before is Phase.WAITING or before is Phase.DRAINING):
            # Before the effects, so that a sibling's copy is never counted ahead of this leaving.
            self._report(last=before is Phase.DRAINING)
            self._hub.write()
        for effect in effects:
            if isinstance(effect, Send):
                self._channels.send(effect)
            elif isinstance(effect, Spawn):
                self._begin_spawning(effect.count)
            else:
                self._work = effect

    def _perform(self, work: Work) -> None:
        outputs: Outputs = []
        records: list[object] | None = []
        if isinstance(work, Read):
            records = self._execution.read(work.limit)
            self._source_is_idle = records == []
            if self._source_is_idle:
                return
        elif isinstance(work, Process):
            records = list(chain.from_iterable(work.batches))
        else:
            outputs = self._execution.finish()
        if records:
            outputs = self._execution.process(records)
        self._work = None
        # Encoding, decoding and sending count as work too: a copy would share them.
        accounted, self._accounted = self._accounted, self._busy_clock()
        busy = self._accounted - accounted
        self._handle(Done(time.monotonic(), busy, len(records or ()), outputs, records is None))

    def _busy_clock(self) -> float:
        return time.monotonic() - self._hub.idle_seconds

    def _keep_time(self) -> None:
        now = time.monotonic()
        if now >= self._next_tick:
            self._next_tick = now + self._site.deployment.scaling.period_seconds
            self._handle(Tick(now))
        if now >= self._next_report and not self._host.unsent:
            self._next_report = now + _REPORT_SECONDS
            self._report(last=False)

    def _report(self, last: bool) -> None:
        if self._reported and self._reported.last:
            return
        reader = self._execution.reader
        report = Report(
            self._me,
            {name: list(counts) for name, counts in self._execution.counts.items()},
            self._replica.inbox.backlog + (reader.backlog if reader else 0),
            self._retired,
            last,
        )
        if report != self._reported:
            self._reported = report
            self._hub.send(self._host, report)

    def _begin_spawning(self, count: int) -> None:
        """Ask this node's host first, since traffic inside a node is free."""
        self._copies_wanted = count
        others = [
            n for n in self._site.deployment.copy_nodes[self._me.operator] if n != self._me.node
        ]
        chosen = self._random.sample(others, min(len(others), _HOSTS_TO_ASK - 1))
        self._hosts_to_ask = deque([self._me.node, *chosen])
        self._ask_next_host()

    def _ask_next_host(self) -> None:
        missing = self._copies_wanted - len(self._copies)
        if missing and self._hosts_to_ask:
            host = self._hub.connect(self._site.hosts[self._hosts_to_ask.popleft()])
            self._hub.send(host, Duplicate(self._me, missing))
            return
        copies, self._copies = self._copies, ()
        self._handle(Spawned(copies))
