"""The process of one replica: drives the state machine with real time and sockets."""

import socket
import time
import traceback
from random import Random

from msgspec.structs import replace

from anabranch.model.errors import AnabranchError, InputError, RunError
from anabranch.protocol.events import (
    Event,
    Read,
    Received,
    Relocate,
    Snapshot,
    Spawn,
    Spawned,
    Tick,
    TimerFired,
    TriggerSnapshot,
    Work,
)
from anabranch.protocol.membership import Phase
from anabranch.protocol.messages import Peer, Send, Start, WireMessage
from anabranch.protocol.replica import Replica
from anabranch.runtime import processes
from anabranch.runtime.net.connection import Connection
from anabranch.runtime.net.control import (
    ActionReport,
    BeginSnapshot,
    Commit,
    Committed,
    CopiesMade,
    Drain,
    Failed,
    Fault,
    Hello,
    MoveTo,
    Ready,
    ReplicaReport,
)
from anabranch.runtime.net.reactor import Reactor
from anabranch.runtime.net.wire import UnreadableRecordError
from anabranch.runtime.node.channels import Channels, NeighbourLostError
from anabranch.runtime.node.context import RunContext
from anabranch.runtime.node.copies import Spawning
from anabranch.runtime.node.executor import WorkExecutor

# Codes that user code is unlikely to exit with, so that the host can tell a crash from an end.
EXIT_FINISHED, EXIT_FAILED = 86, 87

_REPORT_SECONDS = 0.2
# A source that has been silent for longer is asked less often, which keeps an idle one cheap.
_QUICKEST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.004, 0.06


def work(
    context: RunContext, me: Peer, is_copy: bool, listener: socket.socket, to_host: socket.socket
) -> int:
    """Be the replica `me` until it leaves. Returns the process's exit code."""
    processes.prepare_for_user_code()
    reactor = Reactor(context.credentials)
    host = reactor.adopt(to_host)
    try:
        executor = WorkExecutor(context, me, is_copy, lambda saved: reactor.send(host, saved))
        reactor.listen(listener)
        try:
            _Worker(context, me, reactor, host, executor).serve()
        except UnreadableRecordError as error:
            raise RunError(
                f"step {me.operator!r} was sent a record that it cannot unpickle: {error}. "
                "Emit plain data in the step before it."
            ) from None
    except BaseException as error:
        fault: Fault = "input" if isinstance(error, InputError) else "error"
        cut = error.cut if isinstance(error, NeighbourLostError) else None
        if isinstance(error, NeighbourLostError):
            fault = "crash" if cut else "consequence"
        is_told = isinstance(error, AnabranchError | NeighbourLostError)
        text = str(error) if is_told else traceback.format_exc()
        reactor.send(host, Failed(text.encode(errors="backslashreplace").decode(), fault, cut))
        if not host.closed:
            to_host.setblocking(True)
            reactor.write()
        return EXIT_FAILED
    return EXIT_FINISHED


class _Worker:
    def __init__(
        self,
        context: RunContext,
        me: Peer,
        reactor: Reactor,
        host: Connection,
        executor: WorkExecutor,
    ) -> None:
        self._me, self._reactor, self._host, self._executor = me, reactor, host, executor
        self._replica = Replica(me, context.spec(me.operator), Random().getrandbits(64))
        self._channels = Channels(reactor, me)
        self._work: Work | None = None
        self._silent_since: float | None = None
        self._retired = self._is_alarmed = False
        self._awaits_commit = executor.ends.has_connectors
        self._next_tick = self._next_report = self._busy_seconds = 0.0
        self._accounted = self._busy_clock()
        self._reported: ReplicaReport | None = None
        self._spawning = Spawning(reactor, me, context.hosts, self._replica.hosts_to_ask)

    def serve(self) -> None:
        self._reactor.send(self._host, Ready(self._me))
        while (
            self._replica.phase is not Phase.GONE or self._reactor.has_unsent or self._awaits_commit
        ):
            for connection, message in self._reactor.poll(self._patience()):
                self._receive(connection, message)
            if self._work:
                self._reactor.write()
                self._perform(self._work)
            if self._replica.phase is not Phase.WAITING:
                self._keep_time()
            self._reactor.write()

    @property
    def _due(self) -> int:
        reader = self._executor.ends.reader
        return reader.backlog if reader and self._awaits_commit else 0

    def _patience(self) -> float:
        if not self._work:
            patience = min(_REPORT_SECONDS, self._replica.tick_seconds / 2)
            return patience if self._is_alarmed else max(0, min(patience, self._executor.alarm_in))
        if self._silent_since is None:
            return 0
        silence = time.monotonic() - self._silent_since
        return min(_QUICKEST_POLL_SECONDS + silence / 80, _SLOWEST_POLL_SECONDS)

    def _receive(self, connection: Connection, message: WireMessage | None) -> None:
        match message:
            case None if connection is self._host:
                raise SystemExit("its host is gone")
            case None | CopiesMade() if self._spawning.awaits(connection):
                copies = message.copies if message else ()
                self._take_copies(self._spawning.receive(connection, copies))
            case None:
                self._channels.ended(connection, self._replica.membership.knows)
            case Hello(sender):
                self._channels.senders[connection] = sender
            case _ if connection in self._channels.senders:
                self._handle(Received(self._channels.senders[connection], message))
            case MoveTo(_, node, may_overbook) if self._replica.is_free:
                self._spawning.may_overbook = may_overbook
                self._handle(Relocate(node))
            case Start():
                self._handle(Received(self._me, message))
            case Drain():
                self._executor.ends.stop()
            case BeginSnapshot(epoch, is_last) if self._executor.ends.reader:
                self._handle(TriggerSnapshot(epoch, is_last))
            case Commit(epoch, is_last):
                self._commit(epoch, is_last)

    def _take_copies(self, copies: tuple[Peer, ...] | None) -> None:
        if copies is not None:
            self._handle(Spawned(copies))

    def _commit(self, epoch: int, is_last: bool) -> None:
        self._executor.make_sure_it_is_current()
        self._executor.ends.commit(epoch)
        # Waiting for the disk would make a sink that gets few records look slow.
        self._accounted = self._busy_clock()
        if is_last:
            self._executor.ends.close()
            processes.flush_inherited_files_too()
            self._reactor.send(self._host, Committed(self._me.id))
            self._reactor.write()
            # After a suspension the others just end, and nothing here may happen any more.
            while not self._host.closed:
                self._reactor.poll(None)
            raise SystemExit

    def _handle(self, event: Event) -> None:
        before = self._replica.phase
        effects = self._replica.handle(event)
        after = self._replica.phase
        self._retired |= after is Phase.CLOSING and not self._replica.membership.has_replacement
        if after is not before and (action := self._replica.action_since(before)):
            self._reactor.send(self._host, ActionReport(self._me, action))
        if before is Phase.SPAWNING and after is not before:
            self._spawning.settle(is_wanted=after is Phase.ANNOUNCING)
        if after is not before and (before is Phase.WAITING or before is Phase.DRAINING):
            if before is Phase.DRAINING:
                # The run may end as soon as this one is known to have.
                processes.flush_inherited_files_too()
            # Before the effects, so that a sibling's copy is never counted ahead of this leaving.
            self._report(last=before is Phase.DRAINING)
            self._reactor.write()
        found = None
        for effect in effects:
            if isinstance(effect, Send):
                self._channels.send(effect)
            elif isinstance(effect, Spawn):
                found = self._spawning.begin(effect)
            else:
                self._work = effect
        self._take_copies(found)

    def _perform(self, work: Work) -> None:
        if type(work) is Snapshot:
            self._report(last=False)
        done = self._executor.perform(work, self._replica.awaits_snapshot)
        now = time.monotonic()
        is_silent = type(work) is Read and not (done and (done.records_in or done.exhausted))
        self._silent_since = (self._silent_since or now) if is_silent else None
        # Encoding, decoding and sending count as work too: a copy would share them.
        accounted, self._accounted = self._accounted, self._busy_clock()
        if done:
            self._work, self._is_alarmed = None, False
            self._busy_seconds += self._accounted - accounted
            self._handle(replace(done, now=now, busy_seconds=self._accounted - accounted))

    def _busy_clock(self) -> float:
        return time.monotonic() - self._reactor.idle_seconds

    def _keep_time(self) -> None:
        now = time.monotonic()
        if not self._is_alarmed and self._executor.alarm_in <= 0:
            self._is_alarmed = True
            self._handle(TimerFired())
        if now >= self._next_tick:
            self._next_tick = now + self._replica.tick_seconds
            self._handle(Tick(now, self._due))
        if now >= self._next_report and not self._host.unsent:
            self._next_report = now + _REPORT_SECONDS
            self._report(last=False)

    def _report(self, last: bool) -> None:
        if self._reported and self._reported.last:
            return
        report = ReplicaReport(
            self._me,
            self._executor.execution.counts,
            self._replica.inbox.backlog + self._due,
            dict(self._replica.notes),
            self._busy_seconds,
            dict(self._channels.sent),
            self._executor.is_copy,
            self._retired,
            last,
        )
        if report != self._reported:
            self._reported = report
            self._reactor.send(self._host, report)
