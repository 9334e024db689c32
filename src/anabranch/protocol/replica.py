"""A replica as a state machine. Its driver supplies the clock, the sockets and the user's code.

`Replica.handle` is the one way to change a replica: it takes an event and returns effects. Inside
are five parts. Several use `Membership` directly, and otherwise they couple only in this file:

    Membership         who the neighbours are, and the phase of this replica's own action
    Scaler             decides on an action, and finds the slots for copies
    KeyGroupMigration  hands key groups and their state to siblings
    QueueSharing       gives copies a share of a long inbox
    MarkerTracker      the snapshot epoch and the watermark that all predecessors have reached

- Membership drives the rest. Each change of neighbours opens or closes a channel of the inbox or
  the outbox, and adds or removes a sender in the marker tracker (`_apply_membership`).
- The scaler starts an action only while the replica `is_free`. A keyed replica leaves in two
  steps: migration gives its groups away, and only then does membership retire it.
- Migration and markers keep their order with records by passing through the inbox: each puts a
  mark behind the records that must be processed first, and goes on when that mark comes out.
- A replica announces a watermark only once its windows have closed up to it, and not at all while
  migration expects windows from a sibling.
- All of them share one piece of work at a time, which begins only when no output waits for credit.
  `_next_work` picks it: state that moves, a watermark, a snapshot, records, and last the end.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from anabranch.protocol import effects, events, messages
from anabranch.protocol.autoscale.meter import CapacityEstimator, LoadMeter
from anabranch.protocol.channels.inbox import Inbox
from anabranch.protocol.channels.markers import MarkerTracker
from anabranch.protocol.channels.outbox import Outbox
from anabranch.protocol.effects import Effect, Process, Read, Work
from anabranch.protocol.event_log import EventLog
from anabranch.protocol.events import Done, Event, Received, Tick
from anabranch.protocol.keys import messages as key_messages
from anabranch.protocol.keys.migration import KeyGroupMigration, MigrationPhase
from anabranch.protocol.membership import Membership, Phase
from anabranch.protocol.messages import Credit, Data, Marker, Peer, Send, Start, WireMessage
from anabranch.protocol.operator_spec import OperatorSpec
from anabranch.protocol.scaler import Scaler
from anabranch.protocol.sharing import LONG_QUEUE, QueueSharing

_NOT_WORKING = (Phase.WAITING, Phase.DEPARTING, Phase.GONE)
_CAPACITY_CHANGE_TO_REPORT = 0.05
_MIGRATION_MARK = -1
"""In the inbox, the sender of the mark behind the last record of the groups that are moving."""


class Replica:
    def __init__(
        self, me: Peer, spec: OperatorSpec, seed: int = 0, mutant: type | None = None
    ) -> None:
        """A `mutant` is a subclass of one of the parts, which verification puts in its place."""

        def part(usual: type) -> type:
            return mutant if mutant and issubclass(mutant, usual) else usual

        self.membership: Membership = part(Membership)(me, spec.upstream)
        self.inbox: Inbox = part(Inbox)(spec.limits, spec.process_shared_with)
        self.outbox: Outbox = part(Outbox)(spec.routes, me)
        self._spec = spec
        self._markers: MarkerTracker = part(MarkerTracker)()
        self._migration: KeyGroupMigration | None = None
        if keyed := frozenset(name for name, how in spec.upstream.items() if how == "key"):
            groups, has_windows = spec.limits.first_groups_moved, spec.lateness is not None
            self._migration = part(KeyGroupMigration)(self.membership, keyed, groups, has_windows)
        self._sharing: QueueSharing = part(QueueSharing)(spec, self.membership, self.inbox)
        self._scaler = Scaler(spec, self.membership, seed)
        self.tick_seconds = self._scaler.tick_seconds
        self._meter = LoadMeter(spec.limits)
        self._estimator = CapacityEstimator(self._scaler.period_seconds)
        self._log = EventLog(spec.limits.logged_events)
        self._work: Work | None = None
        self._paused: Work | None = None
        self._read_per_output = 1.0
        """At a source with fused filters, how many records it lately read for each that it sent."""
        self._windows_closed_to = self._markers.reached.watermark
        self._reported_capacity = 0.0
        self._is_reading = not spec.upstream
        self._has_finished = self.has_retired = self._is_suspended = self._has_timer_due = False
        self._has_output_due = False

    def handle(self, event: Event) -> list[Effect]:
        result: list[Effect] = []
        # Records and their credit are nearly all events, so they are told apart the quickest way.
        if type(event) is Received and type(event.message) is Data:
            if event.sender.operator == self.membership.me.operator:
                self.inbox.inherit(event.sender, event.message)
                return result  # Its Start has yet to come.
            if self.inbox.put(event.sender, event.message):
                result += self.inbox.renew(self._meter.slice, self.capacity)
            if links := self._scaler.links:
                size = event.message.compressed_size or event.message.size
                links.note_batch(event.sender, size, event.message.seconds)
        elif type(event) is Received and type(event.message) is Credit:
            self.outbox.add_credit(event.sender, event.message)
        elif type(event) is Done:
            result += self._complete(event)
        else:
            self._log.add_event(event)
            result += self._logged(self._control(event))
        if self.membership.phase not in _NOT_WORKING:
            if self.outbox.waiting:
                result += self.outbox.flush()
            if not self._work and not self.outbox.waiting:
                result += self._next_work()
        return result

    def describe(self) -> str:
        """Its state and its latest events, for a person who looks into an error or a stall."""
        membership, outbox, me = self.membership, self.outbox, self.membership.me
        state = [
            f"replica {me}{f' on {me.node}' * bool(me.node)} {membership.describe()}",
            f"work under way: {type(self._work).__name__ if self._work else 'none'}",
            f"records: {self.inbox.backlog} to process, {outbox.waiting} wait for credit, "
            f"{outbox.held} wait for a key group's new owner",
            f"snapshot {outbox.announced.epoch} taken, watermark {self._markers.reached.watermark}",
            *([f"key groups: it {self._migration.phase.value}"] if self._migration else ()),
            f"latest events, with the clock now at {self._log.now:.1f} s:",
        ]
        return "\n  ".join([*state, *(f"  {line}" for line in self._log.lines)])

    @property
    def phase(self) -> Phase:
        return self.membership.phase

    @property
    def is_free(self) -> bool:
        """It has no action under way."""
        return self.phase is Phase.ACTIVE and not self.is_releasing_groups

    @property
    def notes(self) -> Mapping[str, str]:
        """By operator, why it is held back. It knows that of its own and of the next ones."""
        is_long = self.capacity and self._sharing.is_queue_long(self._meter.slice, self.capacity)
        return {
            **self._scaler.notes,
            **({self.membership.me.operator: LONG_QUEUE} if is_long else {}),
        }

    @property
    def reached(self) -> Marker:
        """How far all its input has come."""
        return self._markers.reached

    @property
    def awaits_table(self) -> bool:
        return self._markers.awaits_table

    @property
    def awaits_snapshot(self) -> bool:
        """A source's driver should then answer a `Read` at once, even with no records."""
        return self._markers.reached.epoch > self.outbox.announced.epoch and not self._has_finished

    # The next eleven are the `ReplicaMetrics` that the scaling policies read.

    @property
    def capacity(self) -> float:
        return self._estimator.capacity

    @property
    def busy_seconds(self) -> float:
        return self._meter.total_busy_seconds

    @property
    def record_bytes(self) -> float:
        return self.inbox.record_bytes

    @property
    def is_behind(self) -> bool:
        by_chance = self._spec.limits.slices_by_chance * self._meter.slice
        by_chance += 2 * self._spec.limits.lookahead
        return self.inbox.backlog > max(self.capacity * self._scaler.period_seconds, by_chance)

    @property
    def copies_for_queue(self) -> int:
        return self._copies_for_queue_at(self.capacity)

    @property
    def is_blocked(self) -> bool:
        return not self._work and (self._is_reading or self.outbox.waiting > 0)

    @property
    def is_releasing_groups(self) -> bool:
        return bool(self._migration and self._migration.is_releasing_groups)

    @property
    def unsent(self) -> int:
        return self.outbox.waiting

    @property
    def link_status(self) -> tuple[float, tuple[str, str] | None]:
        links = self._scaler.links
        return (links.cost, links.full_link) if links else (0.0, None)

    def has_credit(self, reader: Peer) -> bool:
        return self.outbox.has_credit(reader)

    def shares(self, route: int) -> tuple[Mapping[int, float], float]:
        return self.outbox.shares(route)

    def _copies_for_queue_at(self, capacity: float) -> int:
        return self._sharing.copies_wanted(self._meter.slice, capacity)

    def _logged(self, result: Sequence[Effect]) -> Sequence[Effect]:
        if result:
            self._log.add_effects(result)
        return result

    def _control(self, event: Event) -> list[Effect]:
        result: list[Effect] = []
        scaler, change, before = self._scaler, 0, self.phase
        may_decide = True
        match event:
            case Received(sender, message):
                result += self._receive(sender, message)
                may_decide = scaler.must_act_on(message) or self.phase is not before
            case events.CopiesGranted():
                return scaler.take_grant(event)
            case events.CopiesReady() if before is not Phase.SPAWNING:  # The input has ended.
                return []
            case events.CopiesReady():
                result += self._with_shares(scaler.announce_copies())
            case Tick(now):
                result += scaler.tick(event, self, self._meter)
                change = scaler.decide_on_load(now, self._meter, self.inbox.backlog)
            case events.Scale():
                change = event.change
            case events.Relocate(node, may_overbook) if self.is_free:
                result += scaler.move(node, may_overbook)
            case events.TriggerSnapshot(epoch, is_last):
                self._is_suspended = is_last and self._is_reading
                self._markers.advance(epoch=epoch)
            case events.TimerFired():
                self._has_timer_due = True
            case events.OutputDue():
                self._has_output_due = True
        if self.phase in _NOT_WORKING:
            has_exited = self.phase is Phase.GONE and before is not Phase.GONE
            return [*result, effects.Exited()] if has_exited else result
        result += self._apply_membership()
        if type(event) is Tick:
            result += self.outbox.rebalance(not self._has_finished, self.is_blocked)
            result += scaler.check_links(event.now, self.is_behind, self.busy_seconds, self.is_free)
        if not may_decide:
            return result
        # A lookup does not scale while its table first loads. That work says nothing of the records
        # to come, and each copy would have to load the table too.
        is_loading = self.awaits_table and type(event) is not events.Scale
        if self.is_free and not is_loading:
            change = change or scaler.decide(self)
            if change < 0 or (change and not scaler.refuses_copies()):
                result += self._leave() if change < 0 else scaler.duplicate(change)
                result += self._apply_membership()
            if self.is_free:
                result += scaler.leave_shared_process(self._copies_for_queue_at)
        return [*result, *scaler.report(self)]

    def _receive(self, sender: Peer, message: WireMessage) -> Sequence[Effect]:
        migration, is_working = self._migration, self.phase not in _NOT_WORKING
        if type(message) is Start:
            if message.epoch:
                self._markers.advance(epoch=message.epoch)
            if migration:
                migration.begin(message.groups)
            return [effects.Started(), *self.membership.receive(sender, message)]
        if isinstance(message, messages.MembershipMessage):
            return self._with_shares(self.membership.receive(sender, message))
        if type(message) is Marker:
            self._markers.is_in_use = True
            self.inbox.mark(sender.id, message)
            return []
        if type(message) is messages.Resume:
            return self.outbox.resume(sender, message.epoch) if is_working else []
        if type(message) is key_messages.Flush:
            return [Send(sender, key_messages.Flushed())]
        if type(message) is key_messages.HoldWatermark and migration:
            return migration.hold(sender, message.groups, self._markers.reached.watermark)
        if isinstance(message, key_messages.ToSender):
            sends = self.outbox.receive(sender, message)
            return sends + (self.outbox.rebalance(not self._has_finished) if is_working else [])
        if isinstance(message, key_messages.ToOwner) and migration:
            sends = migration.receive(sender, message)
            is_paused = type(message) is key_messages.GroupsPaused
            if is_paused and migration.phase is MigrationPhase.DRAINING:
                self.inbox.mark(_MIGRATION_MARK, None)
            return sends
        return self._scaler.receive(sender, message, self)

    def _with_shares(self, result: Sequence[Effect]) -> Sequence[Effect]:
        epoch, work = self.outbox.announced.epoch, self._work or self._paused
        return self._sharing.complete_starts(result, epoch, work, self._meter.slice, self.capacity)

    def _complete(self, done: Done) -> Sequence[Effect]:
        work, self._work = self._work, None
        for route, records in enumerate(done.outputs):
            self.outbox.put(route, records)
        if done.outputs and (lookahead := self._scaler.lookahead) and lookahead.reporter:
            lookahead.reporter.counts.add(0 if done.has_more else done.records_in, done.outputs)
        if done.has_more:
            self._paused = work
            return []
        if type(work) is not Process and type(work) is not Read:
            return self._logged(self._complete_state_work(work, done))
        self._meter.note(done.records_in, done.busy_seconds)
        self.inbox.has_long_slices = self._meter.has_long_slices
        # How fast a table loads says nothing of the records to come.
        if not (self._spec.tables and (self.awaits_table or self.inbox.has_leftover_rows)):
            self._estimator.note(done.records_in, done.busy_seconds, done.now)
        if type(work) is Read:
            if done.records_in:
                self._read_per_output = max(1, done.records_in / max([1, *map(len, done.outputs)]))
            if done.event_time or done.is_loaded:
                self._markers.advance(0, done.event_time, done.is_loaded)
            self._is_reading = not done.exhausted
            return self._apply_membership() if done.exhausted else []
        capacity = self._estimator.capacity
        sends = self.inbox.consume(done.records_in, done.now, self._meter.slice, capacity)
        if abs(capacity - self._reported_capacity) > _CAPACITY_CHANGE_TO_REPORT * capacity:
            self._reported_capacity = capacity
            sends += self._scaler.report(self)
        return sends if self.membership.predecessors else [*sends, *self._apply_membership()]

    def _complete_state_work(self, work: Work | None, done: Done) -> list[Send]:
        announced = self.outbox.announced
        if self._migration:
            self._migration.note_turn(work, done.is_partial)
        match work:
            case _ if done.is_partial:
                pass
            case effects.Finish():
                self._has_finished = True
            case effects.Snapshot(epoch):
                sends = self.outbox.announce(replace(announced, epoch=epoch))
                return sends + self._resume(self._markers.at_epoch(epoch))
            case effects.ExportState() if self._migration:
                return self._migration.exported(*done.state, announced.epoch)
            case effects.ImportState() if self._migration:
                # Some of the windows that came with the state may be due already.
                self._has_timer_due = self._spec.lateness is not None
                return self._migration.imported()
        return []

    def _resume(self, senders: Sequence[int]) -> list[Send]:
        present = self.membership.predecessors if self.membership.is_taking_input else {}
        resume = messages.Resume(self.outbox.announced.epoch)
        return [Send(present[id], resume) for id in senders if id in present]

    def _leave(self) -> Sequence[Effect]:
        return self._migration.release_all() if self._migration else self._retire()

    def _retire(self) -> Sequence[Effect]:
        if self.membership.must_stay:
            return []
        self.has_retired = True
        if self.membership.has_replacement:  # It is the second half of a move.
            return self.membership.retire()
        deletion = effects.ScalingAction("deletion", (), self._scaler.reason)
        return [deletion, *self.membership.retire()]

    def _apply_membership(self) -> list[Effect]:
        """Take the steps that the phase now allows, and bring the channels in line with it."""
        membership, migration, result = self.membership, self._migration, list[Effect]()
        # Every operator has a permanent replica, so having no predecessor means the end of input.
        has_ended = not (self._is_reading or membership.predecessors or self._sharing.defers_end)
        if has_ended and membership.phase in (Phase.ACTIVE, Phase.SPAWNING):
            membership.end_input()
            result += self._scaler.cancel()
        if membership.has_replacement and self._scaler.lookahead:
            self._scaler.lookahead.stop_reporting()
        if membership.has_replacement and self.is_free:
            result += self._leave()
        if migration and migration.may_retire and membership.phase is Phase.ACTIVE:
            result += self._retire()
        changed, membership.changed = list(membership.changed.values()), {}
        for peer in changed:
            result += self._apply_neighbour(peer)
        if changed:
            result += self.outbox.rebalance(not self._has_finished)
        if not membership.is_taking_input:
            # A predecessor that has been told of this replica's leaving may itself be gone by now.
            self.inbox.close_all()
        elif changed:
            self._scaler.note_neighbours(changed)
            senders = [peer for peer in changed if peer.id in membership.predecessors]
            if migration:
                result += migration.greet(senders, self._spec.scales or self._spec.moves)
            result += self.inbox.open(senders, self._meter.slice, self._estimator.capacity)
        return result

    def _apply_neighbour(self, peer: Peer) -> list[Send]:
        """The peer has just become a neighbour, or has ceased to be one."""
        if peer.id in self.membership.successors:
            return self.outbox.add(peer)
        if peer.id in self.membership.predecessors:
            pool = None if peer.operator in self._spec.sources else peer.operator
            self._markers.add(peer.id, pool, peer.operator in self._spec.tables)
        elif peer.operator not in self._spec.upstream:
            self.outbox.remove(peer)
        else:
            self.inbox.close(peer)
            if self._markers.is_in_use:  # It holds markers back until its records are processed.
                self.inbox.mark(peer.id, None)
            else:
                self._markers.note(peer.id, None)
        return []

    def _next_work(self) -> list[Effect]:
        """Called when nothing waits for credit, and no work is out."""
        result: list[Effect] = []
        if self._paused:
            if self.outbox.held > self._spec.limits.most_held:
                return []
            self._work, self._paused = self._paused, None
            return [effects.Continue()]
        if self._has_output_due and not self._has_finished:
            self._work, self._has_output_due = effects.Emit(), False
            return [self._work]
        if self._migration or self._has_timer_due or self._markers.is_in_use:
            result += self._logged(self._follow_markers())
            if self._work or self.awaits_snapshot:
                return [*result, *self._logged([self._work] if self._work else [])]
        if self.outbox.held > self._spec.limits.most_held:
            return result
        if self.inbox.backlog and (ahead := self._spec.limits.lookahead):
            most = max(ahead, self._meter.slice)
            batches, is_stopped = self.inbox.look_ahead(most, self.outbox.announced.epoch)
            self._work = Process(batches, is_stopped or not self.membership.predecessors)
        elif self.inbox.backlog:
            self._work = Process(self.inbox.peek(self._meter.slice))
        elif self._is_reading:
            room = 0 if self._is_suspended else self.outbox.room(self._meter.slice)
            limit = min(int(room * self._read_per_output), self._meter.slice)
            self._work = Read(limit) if limit else None
        elif self.phase is Phase.DRAINING and not self._is_suspended:
            return [*result, *self._logged(self._wind_down())]
        return [*result, self._work] if self._work else result

    def _wind_down(self) -> list[Effect]:
        """All input is processed: emit what the steps hold, and then tell the successors."""
        if not self._has_finished:
            self._work = effects.Finish(self._migration.groups if self._migration else b"")
            return [self._work]
        if self.outbox.held or self.outbox.is_rebalancing:
            return []
        leaves = self.membership.depart()
        return [effects.Drained(), *leaves] if leaves else [effects.Drained(), effects.Exited()]

    def _follow_markers(self) -> list[Effect]:
        """Markers and migration go ahead of records. This may choose the next piece of work."""
        result: list[Effect] = []
        migration, markers, outbox = self._migration, self._markers, self.outbox
        while not self.awaits_snapshot and (mark := self.inbox.take_mark()):
            sender, marker = mark
            if sender == _MIGRATION_MARK and migration:
                markers.raise_watermark(migration.drained())
            elif not self.has_retired:  # Its own Leave will stand for all the markers to come.
                is_new = marker and markers.epoch_of(sender) < marker.epoch
                markers.note(sender, marker)
                if is_new and marker and marker.epoch <= outbox.announced.epoch:
                    result += self._resume([sender])
        reached, lateness = markers.reached, self._spec.lateness
        has_advanced = reached.watermark > self._windows_closed_to
        is_due = lateness is not None and (self._has_timer_due or has_advanced)
        if migration and migration.phase is MigrationPhase.SENDING and not (outbox.held or is_due):
            result += migration.flush()
        if migration and (work := migration.next_work(outbox.announced.epoch)):
            is_stopped = self.awaits_snapshot or outbox.held > self._spec.limits.most_held
            self._work = None if migration.yields_turn(self.inbox.backlog, is_stopped) else work
        elif self._has_finished:
            self._has_timer_due = False
        elif is_due and not (migration and migration.has_flushed):
            self._work = effects.AdvanceWatermark(reached.watermark)
            self._has_timer_due, self._windows_closed_to = False, reached.watermark
        elif not outbox.held:
            watermark = reached.watermark - (lateness or 0)
            latest = Marker(outbox.announced.epoch, watermark, reached.is_idle, reached.is_loaded)
            # Windows that are not closed yet, here or on their way here, hold the watermark back.
            if latest != outbox.announced and not (is_due or (migration and migration.expected)):
                result += outbox.announce(latest)
            if self.awaits_snapshot:
                self._work = effects.Snapshot(reached.epoch, migration.groups if migration else b"")
        if migration and migration.is_releasing_groups:
            result += self._apply_membership()
        return result
