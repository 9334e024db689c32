"""A replica as a state machine. Its driver supplies the clock, the sockets and the user's code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from anabranch.model.pipeline import Grouping
from anabranch.replica.events import (
    Credit,
    Data,
    Done,
    Effect,
    Event,
    Finish,
    Process,
    Read,
    Received,
    Scale,
    Spawn,
    Spawned,
    Tick,
    Work,
)
from anabranch.replica.inbox import Inbox
from anabranch.replica.limits import Limits
from anabranch.replica.meter import Meter, Pace
from anabranch.replica.outbox import Outbox
from anabranch.scaling.figures import Outlook, Status
from anabranch.scaling.lookahead import Lookahead
from anabranch.scaling.membership import Membership, Phase
from anabranch.scaling.messages import Peer, Permits, Send
from anabranch.scaling.policy import Probabilistic, Scaling
from anabranch.scaling.route import Route

_NOT_WORKING = (Phase.WAITING, Phase.DEPARTING, Phase.GONE)
_SLICES_BY_CHANCE = 6
_NEWS = 0.05


@dataclass(frozen=True)
class Role:
    """What all replicas of an operator have in common."""

    upstream: Mapping[str, Grouping]
    routes: Sequence[Route]
    scaling: Scaling | None = None
    """None where `Scale` events make all decisions."""
    scales: bool = True
    limits: Limits = field(default_factory=Limits)


class Replica:
    """At most one `Read`, `Process` or `Finish` is out at a time, and `Done` answers it."""

    def __init__(
        self, me: Peer, role: Role, seed: int = 0, membership_class: type[Membership] = Membership
    ) -> None:
        self.membership = membership_class(me, role.upstream)
        self.inbox = Inbox(role.limits)
        self.outbox = Outbox(role.routes, me)
        self.tick_seconds = (role.scaling or Scaling).period_seconds
        self._role = role
        self._meter = Meter(role.limits)
        self._pace = Pace(self.tick_seconds)
        self._probabilistic = self._lookahead = None
        if role.scaling and role.scaling.policy == "lookahead":
            self._lookahead = Lookahead(role.scaling, self.membership, role.upstream, role.routes)
            self.tick_seconds = self._lookahead.tick_seconds
        elif role.scaling and role.scales:
            self._probabilistic = Probabilistic(role.scaling, Random(seed))
        self._reading = not role.upstream
        self._work: Work | None = None
        self._finished = False
        self._reported_capacity = 0.0

    @property
    def phase(self) -> Phase:
        return self.membership.phase

    @property
    def notes(self) -> Mapping[str, str]:
        """For each operator after this one that it knows to be held back, why."""
        herald = self._lookahead and self._lookahead.herald
        return herald.notes if herald else {}

    @property
    def capacity(self) -> float:
        return self._pace.capacity

    @property
    def is_behind(self) -> bool:
        role = self._role
        of_a_period = self.capacity * (role.scaling or Scaling).period_seconds
        return self.inbox.backlog > max(of_a_period, _SLICES_BY_CHANCE * self._meter.slice)

    @property
    def is_blocked(self) -> bool:
        return not self._work and (self._reading or self.outbox.waiting > 0)

    @property
    def unsent(self) -> int:
        return self.outbox.waiting

    def has_credit(self, reader: Peer) -> bool:
        return self.outbox.has_credit(reader)

    def shares(self, route: int) -> Mapping[int, float]:
        return self.outbox.shares(route)

    def handle(self, event: Event) -> list[Effect]:
        effects: list[Effect] = []
        # Records and their credit are nearly all events, so they are told apart the quickest way.
        if type(event) is Received and type(event.message) is Data:
            self.inbox.put(event.sender, event.message)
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
        match event:
            case Received(sender, Outlook() | Status() as figures):
                if lookahead:
                    effects += lookahead.receive(sender, figures, self)
                if isinstance(figures, Status):
                    return effects
            case Received(sender, message):
                effects += self.membership.receive(sender, message)  # type: ignore[arg-type]
                if self.phase is before and not isinstance(message, Permits):
                    return effects if before in _NOT_WORKING else effects + self._follow_views()
            case Spawned(copies):
                effects += self.membership.spawned(copies)
                if lookahead:
                    lookahead.got(len(copies))
            case Tick(now, due) if lookahead:
                effects += lookahead.tick(now, due, self)
            case Tick(now) if self._probabilistic:
                load = self._meter.load(now, self.inbox.backlog)
                change = 0 if load is None else self._probabilistic.decide(load)
            case Scale():
                change = event.change
        if self.phase in _NOT_WORKING:
            return effects
        effects += self._follow_views()
        if self.phase is Phase.ACTIVE:
            if lookahead and self._role.scales and not change:
                change = lookahead.decide(self)
            if change:
                effects += self._scale(change)
                effects += self._follow_views()
        return effects + self._report()

    def _complete(self, done: Done) -> list[Send]:
        work, self._work = self._work, None
        self._finished = type(work) is Finish
        self._meter.note(done.records_in, done.busy_seconds)
        self._pace.note(done.records_in, done.busy_seconds, done.now)
        for route, (records, key_groups) in enumerate(done.outputs):
            self.outbox.put(route, records, key_groups)
        if self._lookahead and self._lookahead.herald:
            self._lookahead.note_work(done.records_in, [len(out) for out, _ in done.outputs])
        if done.exhausted:
            self._reading = False
            return self._follow_views()
        if type(work) is not Process:
            return []
        capacity = self._pace.capacity
        sends = self.inbox.consume(done.records_in, done.now, self._meter.slice, capacity)
        if abs(capacity - self._reported_capacity) > _NEWS * capacity:
            self._reported_capacity = capacity
            sends += self._report()
        return sends

    def _report(self) -> list[Send]:
        if not self._lookahead or not self.membership.is_taking_input:
            return []
        return self._lookahead.report(self, self._role.scales)

    def _scale(self, change: int) -> Sequence[Effect]:
        if change < 0:
            return self.membership.retire()
        if not (count := self.membership.duplicate(change)):
            return []
        if self._lookahead:
            self._lookahead.asked_for(count)
        return [Spawn(count)]

    def _follow_views(self) -> list[Send]:
        membership = self.membership
        # Every operator has a keeper that stays to the end, so an empty view is the end of input.
        has_ended = not self._reading and not membership.predecessors
        if has_ended and membership.phase in (Phase.ACTIVE, Phase.SPAWNING):
            membership.end_input()
        changed, membership.changed = membership.changed, {}
        for peer in changed.values():
            if peer.id in membership.successors:
                self.outbox.add(peer)
            elif peer.id not in membership.predecessors:
                self.outbox.remove(peer)
                self.inbox.close(peer)
        if not membership.is_taking_input:
            # A predecessor that has been told of this replica's leaving may itself be gone by now.
            self.inbox.close_all()
            return []
        if self._lookahead and any(peer.herald for peer in changed.values()):
            self._lookahead.follow(membership.predecessors)
        senders = [peer for id, peer in changed.items() if id in membership.predecessors]
        return self.inbox.open(senders, self._meter.slice, self._pace.capacity)

    def _next_work(self) -> Sequence[Effect]:
        if self.inbox.backlog:
            self._work = Process(self.inbox.peek(self._meter.slice))
        elif self._reading:
            limit = self.outbox.room(self._meter.slice)
            self._work = Read(limit) if limit else None
        elif self.membership.phase is Phase.DRAINING:
            if self._finished:
                return self.membership.depart()
            self._work = Finish()
        return (self._work,) if self._work else ()
