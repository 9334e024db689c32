"""Drives one replica's state machine with real time, sockets and user code."""

import math
import time
from dataclasses import dataclass, field
from random import Random

from msgspec.structs import replace

from anabranch.flow.execution.read_timing import ReadTiming
from anabranch.flow.store.sizes import pace_garbage_collection
from anabranch.model.errors import RunError
from anabranch.protocol import effects, events
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.protocol.effects import Work
from anabranch.protocol.messages import Data, Peer, Send, Start, WireMessage
from anabranch.protocol.operator_spec import OperatorSpec
from anabranch.protocol.replica import Replica
from anabranch.runtime import processes
from anabranch.runtime.net import control
from anabranch.runtime.net.reactor import Connection, Reactor
from anabranch.runtime.net.wire import UnreadableRecordError
from anabranch.runtime.node.channels import Channels, Mailboxes
from anabranch.runtime.node.context import RunContext
from anabranch.runtime.node.copies import CopyRequests
from anabranch.runtime.node.executor import WorkExecutor
from anabranch.runtime.node.health.cpu import CpuMeter, UnhinderedClock
from anabranch.runtime.node.health.state_figures import StateFigures

_REPORT_SECONDS = 0.2
# A report waits so much longer for something else to wake the process.
_REPORT_SLACK_SECONDS = 0.3
_QUIET_SHARE = 0.01
_PACING_SECONDS, _CLOSED_SECONDS = 2.0, 60.0


@dataclass
class ProcessLoad:
    """Of all replicas in one process together."""

    busy_seconds: float = 0.0
    cached_entries: dict[int, int] = field(default_factory=dict)
    """Of keyed state, by replica."""


def _extent(work: effects.Process) -> tuple[int, bool]:
    return sum(map(len, work.batches)), work.is_last


class Worker:
    def __init__(
        self,
        context: RunContext,
        me: Peer,
        spec: OperatorSpec,
        reactor: Reactor,
        host: Connection,
        executor: WorkExecutor,
        mailboxes: Mailboxes,
        load: ProcessLoad,
    ) -> None:
        self._me, self._reactor, self._host, self._executor = me, reactor, host, executor
        self._load = load
        self._replica = Replica(me, spec, Random().getrandbits(64))
        self._channels = Channels(reactor, me, context.stages[me.operator], mailboxes)
        self._requests = CopyRequests(reactor, me, context.hosts)
        self._cpu = CpuMeter()
        self._unhindered = UnhinderedClock() if spec.process_shared_with else None
        self._work: Work | None = None
        self._paused: events.Done | None = None
        self._reads = ReadTiming()
        self._declined: tuple[int, bool] | None = None
        """The records that the step has just been shown, if it let them all wait."""
        if calls := executor.chain.first.calls:
            reactor.wake_on(calls.wakeup)
        self._has_started = self._has_exited = self._is_deleted = self._has_timer_fired = False
        self._timers_fired, self._has_news = 0, False
        """Its next report may differ from the last."""
        self._awaits_commit = executor.connectors.has_connectors
        self._period_seconds = (spec.scaling or Scaling).period_seconds
        self._ticked_at = self._paced_at = -math.inf
        self._next_report = self._busy_seconds = self._busy_at_tick = 0.0
        self._accounted_until = self._busy_clock()
        self._reported: control.ReplicaReport | None = None
        self._turn_ended_at, self._has_closed = time.monotonic(), False
        self._figures = StateFigures(executor.chain.first)
        self._note_output_due()
        reactor.send(host, control.Ready(me))
        reactor.write()

    @property
    def is_done(self) -> bool:
        return self._has_exited and not (self._reactor.has_unsent or self._awaits_commit)

    @property
    def due_in_seconds(self) -> float:
        """When it wants its next turn, unless its sockets wake it before."""
        if self._channels.mail:
            return 0
        if self._has_closed:
            return _CLOSED_SECONDS
        # Saving gives a pause between two turns, which must run out while others take theirs.
        saving = self._executor.saving_due_in_seconds - (time.monotonic() - self._turn_ended_at)
        return min(self._poll_seconds(), max(saving, 0))

    def take_turn(self, poll_seconds: float | None, waited_seconds: float = 0.0) -> None:
        """With None it leaves its sockets alone. Its process has `waited_seconds` for them."""
        reactor, mail = self._reactor, self._channels.mail
        reactor.idle_seconds += time.monotonic() - self._turn_ended_at
        try:
            arrivals = () if poll_seconds is None else reactor.poll(poll_seconds, waited_seconds)
            if self._has_closed:
                # After a suspension the neighbours are killed, which must not look like a failure.
                mail.clear()
                if self._host.closed:
                    raise SystemExit
                return
            for connection, message in arrivals:
                if not self._has_closed:
                    self._receive(connection, message)
            while mail and not self._has_closed:
                self._handle(mail.popleft())
            if not self._has_closed:
                self._do_work()
            reactor.write()
            self._turn_ended_at = time.monotonic()
        except UnreadableRecordError as error:
            raise RunError(
                f"step {self._me.operator!r} was sent a record that it cannot unpickle: {error}. "
                "Emit plain data in the step before it."
            ) from None
        except Exception as error:
            # Only internal errors print a traceback, so only they show this note.
            error.add_note(self._replica.describe())
            raise

    def _do_work(self) -> None:
        if self._channels.waiting:
            self._channels.send_waiting()
        elif self._work and not self._is_gathering():
            self._reactor.write()
            began = time.thread_time()
            self._perform(self._work)
            if self._unhindered:
                self._unhindered.computed_seconds += time.thread_time() - began
        if self._executor.saving_due_in_seconds < math.inf:
            self._reactor.write()
            self._save_some()
        if self._has_started:
            self._run_timers()

    def _receive(self, connection: Connection, message: WireMessage | None) -> None:
        if message is not None and (sender := self._channels.senders.get(connection)):
            self._handle(events.Received(sender, message))
            return
        match message:
            case None if connection is self._host:
                raise SystemExit("its host is gone")
            case None | control.CopiesMade() if connection in self._requests.unanswered:
                self._handle(self._requests.answer(connection, message))
            case None:
                self._channels.ended(connection, self._replica.membership.knows)
            case control.Hello(sender):
                self._channels.senders[connection] = sender
            case Start():
                self._handle(events.Received(self._me, message))
            case control.MoveTo(_, node, may_overbook):
                self._handle(events.Relocate(node, may_overbook))
            case control.Drain():
                self._executor.connectors.stop()
                self._reads.hurry()
            case control.ReadLimits(epoch, records, gathering):
                connectors, name = self._executor.connectors, self._me.operator
                self._reads.gather_seconds = gathering.get(name, 0.0)
                if name in records:
                    connectors.limit_reading(epoch, records[name])
                if connectors.is_paused:
                    self._reads.hurry()
            case control.HeldSources(names):
                self._executor.connectors.is_held = self._me.operator in names
                self._reads.hurry()
            case control.BeginSnapshot(epoch, is_last) if self._executor.connectors.reader:
                self._handle(events.TriggerSnapshot(epoch, is_last))
                self._reads.hurry()
            case control.Commit(epoch, is_last):
                self._commit(epoch, is_last)
            case control.Ping():
                self._reactor.send(self._host, message)
            case control.Describe():
                self._reactor.send(self._host, control.Description(self._replica.describe()))

    def _handle(self, event: events.Event) -> None:
        are_copies_ready = False
        for effect in self._replica.handle(event):
            match effect:
                case Send():
                    self._channels.send(effect)
                case _ if isinstance(effect, Work):
                    self._work = effect
                case effects.ShareTable(copy) if table := self._executor.chain.first.table:
                    for rows in table.batches():
                        self._channels.send(Send(copy, Data(rows)))
                case effects.RequestCopies():
                    self._cpu.sample(self._busy_seconds)
                    self._requests.send(effect, self._cpu.share)
                case effects.AwaitCopies():
                    are_copies_ready = True  # A host grants copies only once they are ready.
                case effects.ClaimCopies() | effects.CancelCopies():
                    self._requests.close(keep_copies=type(effect) is effects.ClaimCopies)
                case effects.ScalingAction(kind):
                    self._is_deleted = kind == "deletion"
                    self._reactor.send(self._host, control.ActionReport(self._me, effect))
                case effects.Started():
                    self._has_started = True
                    self._report(is_last=False)
                    self._reactor.write()
                case effects.Drained():
                    # The run may end as soon as the supervisor has the last report.
                    processes.flush_files()
                    self._channels.send_waiting(math.inf)
                    # It goes ahead of the Leave, whose permits may let a sibling start a copy.
                    self._report(is_last=True)
                    self._reactor.write()
                case effects.Exited():
                    self._has_exited = True
        if are_copies_ready:
            self._handle(events.CopiesReady())

    def _perform(self, work: Work) -> None:
        executor = self._executor
        if self._awaits_commit:
            self._check_now_and_then()
        if type(work) is effects.Process:
            count, outputs = executor.chain.process(work.batches, work.is_last)
            done: events.Done | None = events.Done(0, executor.chain.call_seconds, count, outputs)
            self._declined = None if count else _extent(work)
            self._figures.note(work.batches, count)
        elif self._paused:
            done = replace(self._paused, outputs=executor.resume())
        else:
            was_paused = executor.connectors.is_paused
            if type(work) is effects.Snapshot:
                executor.connectors.note_snapshot()
                self._report(is_last=False)
            done = executor.perform(work, self._replica.awaits_snapshot, self._replica.reached)
            if executor.connectors.is_paused and not was_paused:
                self._report(is_last=False)
        now = time.monotonic()
        if type(work) is not effects.Read:
            self._reads.hurry()
        elif done and (done.records_in or done.exhausted):
            self._reads.note_read(done.records_in)
        else:
            self._reads.note_nothing(now)
        self._has_news |= bool(done)
        # Encoding, decoding and sending count as work too, since a copy would take a share of them.
        before, self._accounted_until = self._accounted_until, self._busy_clock()
        if done:
            self._work, self._has_timer_fired = None, False
            self._busy_seconds += self._accounted_until - before
            self._load.busy_seconds += self._accounted_until - before
            busy = done.busy_seconds + self._accounted_until - before
            done = replace(done, now=now, busy_seconds=busy, has_more=executor.has_more)
            self._paused = done if done.has_more else None
            self._handle(done)

    def _check_now_and_then(self) -> None:
        # The wall clock, since the monotonic one stands still while a machine is suspended.
        if time.time() > self._executor.trusted_until:
            self._executor.check_is_current()

    def _note_output_due(self) -> None:
        if self._executor.has_output_due:
            self._handle(events.OutputDue())

    def _save_some(self) -> None:
        """It is not counted as the records' work, or the step's capacity would seem to swing."""
        began = time.monotonic()
        self._executor.save_some()
        self._accounted_until += time.monotonic() - began

    def _commit(self, epoch: int, is_last: bool) -> None:
        self._executor.check_is_current()
        self._executor.connectors.commit(epoch)
        # Waiting for the disk is not counted, or a sink that gets few records would look slow.
        self._accounted_until = self._busy_clock()
        # When the job finishes, the supervisor starts it once more for them.
        if (is_last or self._has_exited) and epoch != control.LAST_EPOCH:
            self._executor.warn_of_dead_letters()
        if is_last:
            self._executor.connectors.close()
            processes.flush_files()
            holds_dead_letters = self._executor.chain.holds_dead_letters
            self._reactor.send(self._host, control.Committed(self._me.id, holds_dead_letters))
            self._has_closed = True
        else:
            self._note_output_due()

    def _run_timers(self) -> None:
        now = time.monotonic()
        if not self._has_timer_fired and self._executor.chain.next_timer_at <= time.time():
            self._has_timer_fired, self._timers_fired = True, self._timers_fired + 1
            self._handle(events.TimerFired())
        if now >= self._next_tick():
            self._ticked_at, self._busy_at_tick, self._has_news = now, self._busy_seconds, True
            self._cpu.sample(self._busy_seconds)
            state = self._executor.chain.first.stored
            if state and state.store.may_be_overfull and not self._executor.has_more:
                state.store.make_room()
            if state and now > self._paced_at + _PACING_SECONDS:
                self._paced_at = now
                self._load.cached_entries[self._me.id] = state.store.cached
                pace_garbage_collection(sum(self._load.cached_entries.values()))
            self._figures.update(now, self._busy_seconds)
            if self._executor.connectors.has_buffers:
                self._check_now_and_then()
                self._executor.connectors.tick()
            self._note_output_due()
            backlog, is_starved = self._source_backlog(), self._cpu.is_starved
            unhindered = self._unhindered.read(self._busy_seconds) if self._unhindered else 0.0
            self._handle(events.Tick(now, backlog, is_starved, self._load.busy_seconds, unhindered))
        if self._has_news and now >= self._next_report and not self._host.unsent:
            self._next_report, self._has_news = now + _REPORT_SECONDS, False
            self._report(is_last=False)
        # A copy would have the same timers, so they are not work that it could take a share of.
        self._accounted_until += time.monotonic() - now

    def _next_tick(self) -> float:
        """A replica with next to nothing to do has only reports to pass on, and needs few ticks."""
        replica = self._replica
        is_quiet = not (
            self._executor.connectors.reader
            or replica.inbox.backlog
            or replica.unsent
            or self._busy_seconds > self._busy_at_tick + _QUIET_SHARE * self._period_seconds
        )
        return self._ticked_at + (self._period_seconds if is_quiet else replica.tick_seconds)

    def _poll_seconds(self) -> float:
        if self._channels.waiting:
            return _REPORT_SECONDS if self._reactor.has_unsent else 0
        is_waiting = type(self._work) is effects.Process and _extent(self._work) == self._declined
        if self._work and not self._reads.due_at and not is_waiting:
            return 0
        if not self._has_started:
            return _REPORT_SECONDS
        now, due_at = time.monotonic(), self._next_tick()
        if is_waiting and (lists := self._executor.chain.first.lists):
            due_at = min(due_at, lists.due_at)
        elif self._work and not is_waiting:
            due_at = min(due_at, self._reads.due_at)
        if self._has_news and not self._host.unsent:
            due_at = min(due_at, self._next_report + _REPORT_SLACK_SECONDS)
        if not self._has_timer_fired:
            due_at = min(due_at, now + self._executor.chain.next_timer_at - time.time())
        return max(0, due_at - now)

    def _is_gathering(self) -> bool:
        is_early = self._reads.is_gathering and time.monotonic() < self._reads.due_at
        return is_early and type(self._work) is effects.Read

    def _busy_clock(self) -> float:
        """A clock that stands still while the process waits for its sockets."""
        return time.monotonic() - self._reactor.idle_seconds

    def _source_backlog(self) -> int:
        reader = self._executor.connectors.reader
        return reader.backlog if reader else 0

    def _report(self, is_last: bool) -> None:
        if self._reported and self._reported.last:
            return
        executor, reached = self._executor, self._replica.reached
        connectors, state = executor.connectors, executor.chain.first.state
        report = control.ReplicaReport(
            replica=self._me,
            counts=executor.chain.counts,
            backlog=self._replica.inbox.backlog + self._source_backlog(),
            notes=dict(self._replica.notes),
            busy_seconds=self._busy_seconds,
            sent=dict(self._channels.sent),
            is_copy=executor.is_copy,
            retired=self._is_deleted,
            last=is_last,
            late_causes=executor.late_causes,
            watermark=reached.watermark,
            is_idle=reached.is_idle,
            is_paused=connectors.is_paused,
            read_before_snapshot=connectors.read_before_snapshot,
            is_loaded=reached.is_loaded,
            awaits_table=self._replica.awaits_table,
            timers_fired=self._timers_fired,
            holds_partials=bool(state and state.holds_partials),
            wants_snapshot=connectors.wants_snapshot,
            slowest_partition=connectors.slowest_partition,
            keys=self._figures.latest,
        )
        if report != self._reported:
            self._reported = report
            self._reactor.send(self._host, report)
