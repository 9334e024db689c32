"""The process of one replica: drives the state machine with real time and sockets."""

import socket
import time
import traceback
from random import Random

from msgspec.structs import replace

from anabranch.model.errors import AnabranchError, InputError, RunError
from anabranch.replica.events import (
    Alarm,
    Checkpoint,
    Event,
    Read,
    Received,
    Relocate,
    Snapshot,
    Spawn,
    Spawned,
    Tick,
    Work,
)
from anabranch.replica.machine import Replica
from anabranch.runtime import processes
from anabranch.runtime.channels import Channels, NeighbourLostError
from anabranch.runtime.connection import Connection
from anabranch.runtime.control import (
    Acted,
    BeginSnapshot,
    Commit,
    Committed,
    Copies,
    Drain,
    Failed,
    Fault,
    Hello,
    MoveTo,
    Ready,
    Report,
)
from anabranch.runtime.hub import Hub
from anabranch.runtime.labour import Labour
from anabranch.runtime.site import Site
from anabranch.runtime.spawning import Spawning
from anabranch.runtime.wire import UnreadableRecordError
from anabranch.scaling.membership import Phase
from anabranch.scaling.messages import Message, Peer, Send, Start

# Codes that user code is unlikely to exit with, so that the host can tell a crash from an end.
EXIT_FINISHED, EXIT_FAILED = 86, 87

_REPORT_SECONDS = 0.2
# A source that has been silent for longer is asked less often, which keeps an idle one cheap.
_QUICKEST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.004, 0.06


def work(
    site: Site, me: Peer, is_copy: bool, listener: socket.socket, to_host: socket.socket
) -> int:
    """Be the replica `me` until it leaves. Returns the process's exit code."""
    processes.prepare_for_user_code()
    hub = Hub(site.credentials)
    host = hub.adopt(to_host)
    try:
        labour = Labour(site, me, is_copy, lambda saved: hub.send(host, saved))
        hub.listen(listener)
        try:
            _Worker(site, me, hub, host, labour).serve()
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
        hub.send(host, Failed(text.encode(errors="backslashreplace").decode(), fault, cut))
        if not host.closed:
            to_host.setblocking(True)
            hub.write()
        return EXIT_FAILED
    return EXIT_FINISHED


class _Worker:
    def __init__(self, site: Site, me: Peer, hub: Hub, host: Connection, labour: Labour) -> None:
        self._me, self._hub, self._host, self._labour = me, hub, host, labour
        self._replica = Replica(me, site.role(me.operator), Random().getrandbits(64))
        self._channels = Channels(hub, me)
        self._work: Work | None = None
        self._silent_since: float | None = None
        self._retired = self._is_alarmed = False
        self._awaits_commit = labour.ends.has_connectors
        self._next_tick = self._next_report = self._busy_seconds = 0.0
        self._accounted = self._busy_clock()
        self._reported: Report | None = None
        self._spawning = Spawning(hub, me, site.hosts, self._replica.hosts_to_ask)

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
    def _due(self) -> int:
        reader = self._labour.ends.reader
        return reader.backlog if reader and self._awaits_commit else 0

    def _patience(self) -> float:
        if not self._work:
            patience = min(_REPORT_SECONDS, self._replica.tick_seconds / 2)
            return patience if self._is_alarmed else max(0, min(patience, self._labour.alarm_in))
        if self._silent_since is None:
            return 0
        silence = time.monotonic() - self._silent_since
        return min(_QUICKEST_POLL_SECONDS + silence / 80, _SLOWEST_POLL_SECONDS)

    def _receive(self, connection: Connection, message: Message | None) -> None:
        match message:
            case None if connection is self._host:
                raise SystemExit("its host is gone")
            case None | Copies() if self._spawning.awaits(connection):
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
                self._labour.ends.stop()
            case BeginSnapshot(epoch, is_last) if self._labour.ends.reader:
                self._handle(Checkpoint(epoch, is_last))
            case Commit(epoch, is_last):
                self._commit(epoch, is_last)

    def _take_copies(self, copies: tuple[Peer, ...] | None) -> None:
        if copies is not None:
            self._handle(Spawned(copies))

    def _commit(self, epoch: int, is_last: bool) -> None:
        self._labour.make_sure_it_is_current()
        self._labour.ends.commit(epoch)
        # Waiting for the disk would make a sink that gets few records look slow.
        self._accounted = self._busy_clock()
        if is_last:
            self._labour.ends.close()
            processes.flush_inherited_files_too()
            self._hub.send(self._host, Committed(self._me.id))
            self._hub.write()
            # After a suspension the others just end, and nothing here may happen any more.
            while not self._host.closed:
                self._hub.poll(None)
            raise SystemExit

    def _handle(self, event: Event) -> None:
        before = self._replica.phase
        effects = self._replica.handle(event)
        after = self._replica.phase
        self._retired |= after is Phase.CLOSING and not self._replica.membership.has_heir
        if after is not before and (action := self._replica.action_since(before)):
            self._hub.send(self._host, Acted(self._me, action))
        if before is Phase.SPAWNING and after is not before:
            self._spawning.settle(is_wanted=after is Phase.ANNOUNCING)
        if after is not before and (before is Phase.WAITING or before is Phase.DRAINING):
            if before is Phase.DRAINING:
                # The run may end as soon as this one is known to have.
                processes.flush_inherited_files_too()
            # Before the effects, so that a sibling's copy is never counted ahead of this leaving.
            self._report(last=before is Phase.DRAINING)
            self._hub.write()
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
        done = self._labour.perform(work, self._replica.awaits_snapshot)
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
        return time.monotonic() - self._hub.idle_seconds

    def _keep_time(self) -> None:
        now = time.monotonic()
        if not self._is_alarmed and self._labour.alarm_in <= 0:
            self._is_alarmed = True
            self._handle(Alarm())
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
            self._labour.execution.counts,
            self._replica.inbox.backlog + self._due,
            dict(self._replica.notes),
            self._busy_seconds,
            dict(self._channels.sent),
            self._labour.is_copy,
            self._retired,
            last,
        )
        if report != self._reported:
            self._reported = report
            self._hub.send(self._host, report)
