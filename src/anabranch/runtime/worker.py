"""The process of one replica: drives the state machine with real time, sockets and user code."""

import socket
import time
import traceback
from dataclasses import dataclass
from itertools import chain
from random import Random

from anabranch.flow.execution import Execution, Outputs
from anabranch.flow.ports import Context
from anabranch.flow.stages import Stage
from anabranch.model.errors import AnabranchError, InputError, RunError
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
from anabranch.replica.machine import Replica, Role
from anabranch.runtime import processes
from anabranch.runtime.channels import Channels, NeighbourLostError
from anabranch.runtime.control import (
    Address,
    Commit,
    Copies,
    Deployment,
    Drain,
    Failed,
    Hello,
    Ready,
    Report,
)
from anabranch.runtime.hub import Connection, Hub
from anabranch.runtime.spawning import Spawning
from anabranch.runtime.wire import UnreadableRecordError
from anabranch.scaling.figures import Figures
from anabranch.scaling.membership import Phase
from anabranch.scaling.messages import MembershipMessage, Message, Peer, Send, Start
from anabranch.scaling.route import Route

# Codes that user code is unlikely to exit with, so that the host can tell a crash from an end.
EXIT_FINISHED, EXIT_FAILED = 86, 87

_REPORT_SECONDS = 0.2
_IDLE_SOURCE_SECONDS = 0.01
# A slice is sized by how fast the last one went. If records turn slow, it is cut short.
_RECORDS_BETWEEN_CLOCKS = 128
_LONGEST_SLICE_SECONDS = 0.1


@dataclass(frozen=True)
class Site:
    """What every replica of a run is born knowing."""

    stages: dict[str, Stage]
    deployment: Deployment
    hosts: dict[str, Address]
    secret: bytes

    def role(self, operator: str) -> Role:
        stage, deployment = self.stages[operator], self.deployment
        routes = [
            Route(out.reader.name, out.grouping, by_node=self.stages[out.reader.name].is_local)
            for out in stage.outlets
        ]
        upstream = {sender: outlet.grouping for sender, outlet in stage.inlets}
        return Role(upstream, routes, deployment.scaling, operator in deployment.copy_nodes)

    def context(self, replica: Peer) -> Context:
        seats = self.deployment.seats
        return Context(
            replica.index, [seat.node for seat in seats if seat.operator == replica.operator]
        )


def work(
    site: Site, me: Peer, is_copy: bool, listener: socket.socket, to_host: socket.socket
) -> int:
    """Be the replica `me` until it leaves. Returns the process's exit code."""
    processes.prepare_for_user_code()
    hub = Hub(site.secret)
    host = hub.adopt(to_host)
    try:
        execution = _set_up(site, me, is_copy)
        hub.listen(listener)
        try:
            _Worker(site, me, hub, host, execution).serve()
        except UnreadableRecordError as error:
            raise RunError(
                f"step {me.operator!r} was sent a record that it cannot unpickle: {error}. "
                "Emit plain data in the step before it."
            ) from None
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


def _set_up(site: Site, me: Peer, is_copy: bool) -> Execution:
    try:
        return Execution(site.stages[me.operator], site.context(me))
    except RunError as error:
        if not is_copy:
            raise
        raise RunError(
            f"{error}\nThis was a copy that {me.operator!r} made of itself under load. If its "
            "setup can run only once, give the step replicas=1."
        ) from None


class _Worker:
    def __init__(
        self, site: Site, me: Peer, hub: Hub, host: Connection, execution: Execution
    ) -> None:
        self._site, self._me, self._hub, self._host = site, me, hub, host
        self._execution = execution
        random = Random()
        self._replica = Replica(me, site.role(me.operator), random.getrandbits(64))
        self._channels = Channels(hub, me)
        self._work: Work | None = None
        self._source_is_idle = self._retired = self._committed = False
        self._next_tick = self._next_report = 0.0
        self._accounted = self._busy_clock()
        self._reported: Report | None = None
        nodes = site.deployment.copy_nodes.get(me.operator, [])
        self._spawning = Spawning(hub, me, site.hosts, nodes, random)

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

    @property
    def _due(self) -> int:
        return self._execution.reader.backlog if self._execution.reader else 0

    def _patience(self) -> float:
        if not self._work:
            return min(_REPORT_SECONDS, self._replica.tick_seconds / 4)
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
                is_wanted = self._replica.phase is Phase.SPAWNING
                if is_wanted and (found := self._spawning.receive(copies)) is not None:
                    self._handle(Spawned(found))
            case Drain():
                if self._execution.reader:
                    self._execution.reader.stop()
            case Commit():
                self._execution.commit()
                self._committed = True
            case Start() if connection is self._host:
                self._handle(Received(self._me, message))
            case _:
                assert isinstance(message, Data | Credit | Figures | MembershipMessage)
                self._handle(Received(self._channels.senders[connection], message))

    def _handle(self, event: Event) -> None:
        before = self._replica.phase
        effects = self._replica.handle(event)
        after = self._replica.phase
        self._retired |= after is Phase.CLOSING
        if after is not before and (before is Phase.WAITING or before is Phase.DRAINING):
            # Before the effects, so that a sibling's copy is never counted ahead of this leaving.
            self._report(last=before is Phase.DRAINING)
            self._hub.write()
        for effect in effects:
            if isinstance(effect, Send):
                self._channels.send(effect)
            elif isinstance(effect, Spawn):
                self._spawning.begin(effect.count)
            else:
                self._work = effect

    def _perform(self, work: Work) -> None:
        outputs: Outputs = []
        count, exhausted = 0, False
        if isinstance(work, Read):
            records = self._execution.read(work.limit)
            self._source_is_idle, exhausted = records == [], records is None
            if self._source_is_idle:
                return
            if records:
                count, outputs = len(records), self._execution.process(records)
        elif isinstance(work, Process):
            count, outputs = self._process(list(chain.from_iterable(work.batches)))
        else:
            outputs = self._execution.finish()
        self._work = None
        # Encoding, decoding and sending count as work too: a copy would share them.
        accounted, self._accounted = self._accounted, self._busy_clock()
        busy = self._accounted - accounted
        self._handle(Done(time.monotonic(), busy, count, outputs, exhausted))

    def _process(self, records: list[object]) -> tuple[int, Outputs]:
        deadline = time.monotonic() + _LONGEST_SLICE_SECONDS
        done = _RECORDS_BETWEEN_CLOCKS
        outputs = [(list(out), groups) for out, groups in self._execution.process(records[:done])]
        while done < len(records) and time.monotonic() < deadline:
            part = self._execution.process(records[done : done + _RECORDS_BETWEEN_CLOCKS])
            done += _RECORDS_BETWEEN_CLOCKS
            for (out, groups), (more, more_groups) in zip(outputs, part, strict=True):
                out += more
                if groups is not None:
                    groups += more_groups or ()
        return min(done, len(records)), outputs

    def _busy_clock(self) -> float:
        return time.monotonic() - self._hub.idle_seconds

    def _keep_time(self) -> None:
        now = time.monotonic()
        if now >= self._next_tick:
            self._next_tick = now + self._replica.tick_seconds
            self._handle(Tick(now, self._due))
        if now >= self._next_report and not self._host.unsent:
            self._next_report = now + _REPORT_SECONDS
            self._report(last=False)

    def _report(self, last: bool) -> None:
        if self._reported and self._reported.last:
            return
        report = Report(
            self._me,
            {name: list(counts) for name, counts in self._execution.counts.items()},
            self._replica.inbox.backlog + self._due,
            dict(self._replica.notes),
            self._retired,
            last,
        )
        if report != self._reported:
            self._reported = report
            self._hub.send(self._host, report)
