"""A replica as a state machine. Its driver supplies the clock, the sockets and the user's code."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from random import Random

from msgspec.structs import replace

from anabranch.protocol.autoscale.lookahead import Lookahead
from anabranch.protocol.autoscale.meter import CapacityEstimator, LoadMeter
from anabranch.protocol.autoscale.policy import Probabilistic, Scaling
from anabranch.protocol.autoscale.reports import (
    Bottleneck,
    CapacityReport,
    DemandReport,
    PlacementUpdate,
)
from anabranch.protocol.channels.inbox import Inbox
from anabranch.protocol.channels.markers import MarkerTracker
from anabranch.protocol.channels.outbox import Outbox
from anabranch.protocol.events import (
    AdvanceWatermark,
    Credit,
    Data,
    Done,
    Effect,
    Event,
    ExportState,
    Finish,
    ImportState,
    Marker,
    Process,
    Read,
    Received,
    Relocate,
    Resume,
    Scale,
    ScalingAction,
    Snapshot,
    Spawn,
    Spawned,
    Tick,
    TimerFired,
    TriggerSnapshot,
    Work,
)
from anabranch.protocol.keys.messages import (
    AppointRebalancer,
    Flush,
    Flushed,
    GroupsPaused,
    Handover,
    MayLeave,
    MigrateGroups,
    OwnGroups,
    PauseGroups,
    WantsToLeave,
)
from anabranch.protocol.keys.migration import KeyGroupMigration, MigrationPhase
from anabranch.protocol.membership import Membership, Phase
from anabranch.protocol.messages import Ack, Join, Leave, Peer, Permits, Send, Start, WireMessage
from anabranch.protocol.operator_spec import OperatorSpec
from anabranch.protocol.placement.link_monitor import Bearings

_NOT_WORKING = (Phase.WAITING, Phase.DEPARTING, Phase.GONE)
_SLICES_BY_CHANCE = 6
_NEWS = 0.05
_DRAINED = -1
"""In the inbox, the sender of the marker behind the last record of groups that are moving."""


class Replica:
    """At most one piece of `Work` is out at a time, and `Done` answers it."""

    def __init__(
        self,
        me: Peer,
        spec: OperatorSpec,
        seed: int = 0,
        parts: Mapping[type, type] | None = None,
    ) -> None:
        """`parts` has classes to use in place of the usual ones, to see a check fail."""
        parts = parts or {}
        self.membership: Membership = parts.get(Membership, Membership)(me, spec.upstream)
        self.inbox = Inbox(spec.limits)
        self.outbox: Outbox = parts.get(Outbox, Outbox)(spec.routes, me)
        self.tick_seconds = (spec.scaling or Scaling).period_seconds
        self._spec = spec
        self._frontier: MarkerTracker = parts.get(MarkerTracker, MarkerTracker)()
        self._migration: KeyGroupMigration | None = None
        if keyed := frozenset(name for name, how in spec.upstream.items() if how == "key"):
            migration = parts.get(KeyGroupMigration, KeyGroupMigration)
            self._migration = migration(self.membership, keyed, spec.limits.first_groups_moved)
        self._meter = LoadMeter(spec.limits)
        self._pace = CapacityEstimator(self.tick_seconds)
        self._probabilistic = self._lookahead = None
        if spec.scaling and spec.scaling.policy == "lookahead":
            self._lookahead = Lookahead(spec.scaling, self.membership, spec.upstream, spec.routes)
            self.tick_seconds = self._lookahead.tick_seconds
        elif spec.scaling and spec.scales:
            self._probabilistic = Probabilistic(spec.scaling, Random(seed))
        period = (spec.scaling or Scaling).period_seconds
        self.bearings = (
            Bearings(spec.placement_view, self.membership, period) if spec.placement_view else None
        )
        self._reading = not spec.upstream
        self._work: Work | None = None
        self._closed_to = self._frontier.reached.watermark
        self._finished = self._retired = self._suspended = self._alarm = False
        self._reported_capacity = 0.0

    @property
    def phase(self) -> Phase:
        return self.membership.phase

    @property
    def notes(self) -> Mapping[str, str]:
        """For each operator after this one that it knows to be held back, why."""
        reporter = self._lookahead and self._lookahead.reporter
        return reporter.notes if reporter else {}

    @property
    def awaits_snapshot(self) -> bool:
        """A source's driver should then answer a `Read`, even with nothing."""
        return self._frontier.reached.epoch > self.outbox.progress.epoch and not self._finished

    @property
    def capacity(self) -> float:
        return self._pace.capacity

    @property
    def is_behind(self) -> bool:
        of_a_period = self.capacity * (self._spec.scaling or Scaling).period_seconds
        return self.inbox.backlog > max(of_a_period, _SLICES_BY_CHANCE * self._meter.slice)

    @property
    def is_blocked(self) -> bool:
        return not self._work and (self._reading or self.outbox.waiting > 0)

    @property
    def is_shedding(self) -> bool:
        return bool(self._migration and self._migration.is_shedding)

    @property
    def is_free(self) -> bool:
        """It has no action under way."""
        return self.phase is Phase.ACTIVE and not self.is_shedding

    @property
    def unsent(self) -> int:
        return self.outbox.waiting

    @property
    def links(self) -> tuple[float, tuple[str, str] | None]:
        return (self.bearings.cost, self.bearings.full_link) if self.bearings else (0.0, None)

    def action_since(self, before: Phase) -> ScalingAction | None:
        """The one that it has committed itself to, if its phase has just changed for that."""
        membership, policy = self.membership, self._lookahead or self._probabilistic
        reason = policy.reason if policy else "a central controller said so"
        if before is Phase.SPAWNING and self.phase is Phase.ANNOUNCING:
            targets = tuple(copy.node for copy in membership.copies)
            if membership.is_moving and self.bearings:
                return ScalingAction("move", targets, self.bearings.reason)
            return ScalingAction("duplication", targets, reason)
        is_leaving = self.phase is Phase.CLOSING and before is not self.phase
        return (
            ScalingAction("deletion", (), reason)
            if is_leaving and not membership.has_replacement
            else None
        )

    def hosts_to_ask(
        self, missing: int, found: Sequence[str], full: Collection[str]
    ) -> Counter[str]:
        """For how many more copies to ask which nodes, given those that have given or refused."""
        if self.bearings:
            return self.bearings.hosts_to_ask(missing, found, full)
        return Counter({} if full else {self.membership.me.node: missing})

    def has_credit(self, reader: Peer) -> bool:
        return self.outbox.has_credit(reader)

    def shares(self, route: int) -> tuple[Mapping[int, float], float]:
        return self.outbox.shares(route)

    def handle(self, event: Event) -> list[Effect]:
        effects: list[Effect] = []
        # Records and their credit are nearly all events, so they are told apart the quickest way.
        if type(event) is Received and type(event.message) is Data:
            self.inbox.put(event.sender, event.message)
            if self.bearings:
                self.bearings.note_batch(event.sender, event.message.size, event.message.seconds)
        elif type(event) is Received and type(event.message) is Credit:
            self.outbox.add_credit(event.sender, event.message)
        elif type(event) is Done:
            effects += self._complete(event)
        else:
            effects += self._control(event)
        if self.membership.phase not in _NOT_WORKING:
            if self.outbox.waiting:
                effects += self.outbox.flush()
            if not self._work and not self.outbox.waiting:
                effects += self._next_work()
        return effects

    def _control(self, event: Event) -> list[Effect]:
        effects: list[Effect] = []
        change, lookahead, before = 0, self._lookahead, self.phase
        is_occasion = True
        match event:
            case Received(sender, message):
                effects += self._receive(sender, message)
                is_occasion = self.phase is not before or isinstance(
                    message, DemandReport | Permits
                )
            case Spawned(copies):
                effects += self._spawned(copies)
            case Tick(now, due) if lookahead:
                effects += lookahead.tick(now, due, self)
            case Tick(now) if self._probabilistic:
                load = self._meter.load(now, self.inbox.backlog)
                change = 0 if load is None else self._probabilistic.decide(load)
            case Scale():
                change = event.change
            case Relocate(node) if self.is_free:
                effects += self._move(node)
            case TriggerSnapshot(epoch, is_last):
                self._suspended = is_last and self._reading
                self._frontier.advance(epoch=epoch)
            case TimerFired():
                self._alarm = True
        if self.phase in _NOT_WORKING:
            return effects
        effects += self._follow_views()
        if type(event) is Tick:
            effects += self.outbox.arrange(not self._finished, self.is_blocked)
            effects += self._take_bearings(event.now)
        if not is_occasion:
            return effects
        if self.is_free:
            if lookahead and self._spec.scales and not change:
                change = lookahead.decide(self)
            if change:
                effects += self._scale(change)
                effects += self._follow_views()
        return effects + self._report()

    def _receive(self, sender: Peer, message: WireMessage) -> list[Send]:
        match message:
            case Join() | Leave() | Ack() | Permits():
                return [*map(self._with_epoch, self.membership.receive(sender, message))]
            case Start(epoch=epoch):
                if epoch:
                    self._frontier.advance(epoch=epoch)
                if self._migration:
                    self._migration.begin(message.groups)
                return self.membership.receive(sender, message)
            case Bottleneck() if self.bearings:
                return self.bearings.hear(message)
            case PlacementUpdate() if self.bearings:
                return self.bearings.learn(message)
            case DemandReport() | CapacityReport() if self._lookahead:
                if self.bearings and type(message) is DemandReport:
                    self.bearings.note_outlook(message)
                return self._lookahead.receive(sender, message, self)
            case Marker():
                self._frontier.is_in_use = True
                self.inbox.mark(sender.id, message)
            case Resume(epoch) if self.phase not in _NOT_WORKING:
                return self.outbox.resume(sender, epoch)
            case Flush():
                return [Send(sender, Flushed())]
            case OwnGroups() | PauseGroups() | AppointRebalancer() | WantsToLeave():
                sends = self.outbox.receive(sender, message)
                is_working = self.phase not in _NOT_WORKING
                return sends + (self.outbox.arrange(not self._finished) if is_working else [])
            case MigrateGroups() | GroupsPaused() | Flushed() | Handover() | MayLeave() if (
                self._migration
            ):
                sends = self._migration.receive(sender, message)
                if (
                    type(message) is GroupsPaused
                    and self._migration.stage is MigrationPhase.DRAINING
                ):
                    self.inbox.mark(_DRAINED, None)
                return sends
        return []

    def _with_epoch(self, send: Send) -> Send:
        """A replacement may get no marker, and would keep a new reader from state that is ahead."""
        if type(send.message) is not Start or not self.membership.is_moving:
            return send
        return Send(send.to, replace(send.message, epoch=self.outbox.progress.epoch))

    def _complete(self, done: Done) -> list[Send]:
        work, self._work = self._work, None
        for route, records in enumerate(done.outputs):
            self.outbox.put(route, records)
        if self._lookahead and self._lookahead.reporter and done.outputs:
            self._lookahead.note_work(done.records_in, [len(out) for out in done.outputs])
        if type(work) is not Process and type(work) is not Read:
            return self._complete_chore(work, done)
        self._meter.note(done.records_in, done.busy_seconds)
        self._pace.note(done.records_in, done.busy_seconds, done.now)
        if type(work) is Read:
            if done.event_time:
                self._frontier.advance(event_time=done.event_time)
            self._reading = not done.exhausted
            return self._follow_views() if done.exhausted else []
        capacity = self._pace.capacity
        sends = self.inbox.consume(done.records_in, done.now, self._meter.slice, capacity)
        if abs(capacity - self._reported_capacity) > _NEWS * capacity:
            self._reported_capacity = capacity
            sends += self._report()
        return sends

    def _complete_chore(self, work: Work | None, done: Done) -> list[Send]:
        migration, announced = self._migration, self.outbox.progress
        match work:
            case Finish():
                self._finished = True
            case Snapshot(epoch):
                sends = self.outbox.announce(Marker(epoch, announced.watermark, announced.is_idle))
                return sends + self._resume(self._frontier.at_epoch(epoch))
            case ExportState() if migration:
                return migration.exported(*done.state, announced.epoch)
            case ImportState() if migration:
                self._alarm = self._spec.lateness is not None  # Some of its windows may be due.
                return migration.imported()
        return []

    def _resume(self, senders: Sequence[int]) -> list[Send]:
        present = self.membership.predecessors if self.membership.is_taking_input else {}
        resume = Resume(self.outbox.progress.epoch)
        return [Send(present[id], resume) for id in senders if id in present]

    def _report(self) -> list[Send]:
        if not self._lookahead or not self.membership.is_taking_input:
            return []
        return self._lookahead.report(self, self._spec.scales)

    def _take_bearings(self, now: float) -> list[Effect]:
        if not self.bearings or not self.membership.is_taking_input:
            return []
        sends = self.bearings.tick(now, self.is_behind)
        moves = self._spec.moves and self.is_free and self.bearings.wants_to_move()
        return [*sends, *(self._move(None) if moves else ())]

    def _move(self, ordered_to: str | None) -> list[Effect]:
        self.membership.move()
        if self.bearings:
            self.bearings.begin_move(ordered_to)
        return [Spawn(1, is_replacement=True)]

    def _spawned(self, copies: tuple[Peer, ...]) -> list[Send]:
        if not self.membership.is_moving and self._lookahead:
            self._lookahead.got(len(copies))
        if not self.bearings:
            return self.membership.spawned(copies)
        if self.membership.is_moving and not self.bearings.still_wants_to_move:
            copies = ()
        return self.bearings.tell(copies) + self.membership.spawned(copies)

    def _scale(self, change: int) -> Sequence[Effect]:
        if change < 0:
            return self._leave()
        if not (count := self.membership.duplicate(change)):
            return []
        if self._lookahead:
            self._lookahead.asked_for(count)
        return [Spawn(count)]

    def _leave(self) -> list[Send]:
        return self._migration.shed() if self._migration else self._retire()

    def _retire(self) -> list[Send]:
        sends = self.membership.retire()
        self._retired = self.phase is not Phase.ACTIVE
        return sends

    def _follow_views(self) -> list[Send]:
        membership, sends = self.membership, []
        # Every operator has a keeper that stays to the end, so an empty view is the end of input.
        has_ended = not self._reading and not membership.predecessors
        if has_ended and membership.phase in (Phase.ACTIVE, Phase.SPAWNING):
            membership.end_input()
        if membership.has_replacement and self._lookahead:
            self._lookahead.resign()
        if membership.has_replacement and self.is_free:
            sends += self._leave()
        if self._migration and self._migration.may_retire and membership.phase is Phase.ACTIVE:
            sends += self._retire()
        changed, membership.changed = membership.changed, {}
        for peer in changed.values():
            if peer.id in membership.successors:
                sends += self.outbox.add(peer)
            elif peer.id in membership.predecessors:
                self._frontier.add(peer.id)
            elif peer.operator not in self._spec.upstream:
                self.outbox.remove(peer)
            else:
                self.inbox.close(peer)
                if self._frontier.is_in_use:
                    self.inbox.mark(peer.id, None)
                else:
                    self._frontier.note(peer.id, None)
        if changed:
            sends += self.outbox.arrange(not self._finished)
        if not membership.is_taking_input:
            # A predecessor that has been told of this replica's leaving may itself be gone by now.
            self.inbox.close_all()
        elif changed:
            if self.bearings:
                self.bearings.note_change()
            if self._lookahead and any(peer.is_reporter for peer in changed.values()):
                self._lookahead.follow(membership.predecessors)
            senders = [peer for id, peer in changed.items() if id in membership.predecessors]
            if self._migration:
                sends += self._migration.greet(senders, self._spec.scales or self._spec.moves)
            sends += self.inbox.open(senders, self._meter.slice, self._pace.capacity)
        return sends

    def _next_work(self) -> list[Effect]:
        """Nothing waits for credit, and no work is out."""
        effects: list[Effect] = []
        if self._migration or self._alarm or self._frontier.is_in_use:
            effects += self._do_chores()
            if self._work or self.awaits_snapshot:
                return [*effects, self._work] if self._work else effects
        if self.outbox.held > self._spec.limits.most_held:
            return effects
        if self.inbox.backlog:
            self._work = Process(self.inbox.peek(self._meter.slice))
        elif self._reading:
            limit = 0 if self._suspended else self.outbox.room(self._meter.slice)
            self._work = Read(limit) if limit else None
        elif self.membership.phase is Phase.DRAINING and not self._suspended:
            if not self._finished:
                self._work = Finish(self._migration.groups if self._migration else b"")
            elif not self.outbox.held and not self.outbox.is_arranging:
                effects += self.membership.depart()
        return [*effects, self._work] if self._work else effects

    def _do_chores(self) -> list[Send]:
        """Markers and hand-overs come before records. It may start a piece of work."""
        sends: list[Send] = []
        migration, frontier, outbox = self._migration, self._frontier, self.outbox
        while not self.awaits_snapshot and (marker := self.inbox.take_marker()):
            sender, progress = marker
            if sender == _DRAINED and migration:
                migration.drained()
            elif not self._retired:  # A leaver's own Leave stands for all the markers to come.
                is_new = progress and frontier.epoch_of(sender) < progress.epoch
                frontier.note(sender, progress)
                if is_new and progress and progress.epoch <= outbox.progress.epoch:
                    sends += self._resume([sender])
        reached, lateness = frontier.reached, self._spec.lateness
        if migration and migration.stage is MigrationPhase.SENDING and not outbox.held:
            sends += migration.flush()
        if migration and (work := migration.next_work(outbox.progress.epoch)):
            self._work = work
        elif self._finished:
            self._alarm = False
        elif lateness is not None and (self._alarm or reached.watermark > self._closed_to):
            self._work = AdvanceWatermark(reached.watermark)
            self._alarm, self._closed_to = False, reached.watermark
        elif not outbox.held:
            watermark = reached.watermark - (lateness or 0)
            progress = Marker(outbox.progress.epoch, watermark, reached.is_idle)
            sends += outbox.announce(progress) if progress != outbox.progress else []
            if self.awaits_snapshot:
                self._work = Snapshot(reached.epoch, migration.groups if migration else b"")
        if migration and migration.is_shedding:
            sends += self._follow_views()
        return sends
