"""A replica as a state machine. Its driver supplies the clock, the sockets and the user's code."""

from collections.abc import Collection, Sequence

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
    Spawn,
    Spawned,
    Tick,
    Work,
)
from anabranch.replica.inbox import CreditLimits, Inbox
from anabranch.replica.meter import Meter
from anabranch.replica.outbox import Outbox, Route
from anabranch.scaling.membership import Membership, Phase
from anabranch.scaling.messages import Peer, Send
from anabranch.scaling.policy import Probabilistic

_TAKING_INPUT = (Phase.ACTIVE, Phase.SPAWNING, Phase.ANNOUNCING)


class Replica:
    """At most one `Read`, `Process` or `Finish` is out at a time, and `Done` answers it."""

    def __init__(
        self,
        me: Peer,
        upstream: Collection[str],
        routes: Sequence[Route],
        policy: Probabilistic | None,
        limits: CreditLimits = CreditLimits(),  # noqa: B008
    ) -> None:
        self.membership = Membership(me, upstream)
        self.inbox = Inbox(limits)
        self.outbox = Outbox(routes, me.node)
        self._policy = policy
        self._meter = Meter()
        self._reading = not upstream
        self._work: Work | None = None
        self._finished = False
        self._followed = (0, False)

    @property
    def phase(self) -> Phase:
        return self.membership.phase

    def handle(self, event: Event) -> list[Effect]:
        effects: list[Effect] = []
        match event:
            case Received(sender, Data() as data):
                self.inbox.put(sender, data)
            case Received(sender, Credit(records)):
                self.outbox.add_credit(sender, records)
            case Received(sender, message):
                assert not isinstance(message, Data | Credit)
                effects += self.membership.receive(sender, message)
            case Spawned(copies):
                effects += self.membership.spawned(copies)
            case Done():
                effects += self._complete(event)
            case Tick(now):
                effects += self._decide(now)
        if self.phase in (Phase.WAITING, Phase.DEPARTING, Phase.GONE):
            return effects
        effects += self._follow_views()
        effects += self.outbox.flush()
        return effects + self._advance()

    def _complete(self, done: Done) -> list[Send]:
        self._finished = isinstance(self._work, Finish)
        consumed = done.records_in if isinstance(self._work, Process) else 0
        self._work = None
        self._reading &= not done.exhausted
        self._meter.note(done.records_in, done.busy_seconds)
        for route, (records, key_groups) in enumerate(done.outputs):
            self.outbox.put(route, records, key_groups)
        return self.inbox.consume(consumed, done.now)

    def _decide(self, now: float) -> Sequence[Effect]:
        load = self._meter.load(now, self.inbox.backlog)
        if load is None or self._policy is None or self.phase is not Phase.ACTIVE:
            return []
        change = self._policy.decide(load)
        if change < 0:
            return self.membership.retire()
        count = self.membership.duplicate(change)
        return [Spawn(count)] if count else []

    def _follow_views(self) -> list[Send]:
        taking_input = self.phase in _TAKING_INPUT
        if self._followed == (self.membership.version, taking_input):
            return []
        self._followed = (self.membership.version, taking_input)
        self.outbox.follow(self.membership.successors)
        # A predecessor that has been told of this replica's leaving may itself be gone by now.
        return self.inbox.follow(self.membership.predecessors if taking_input else {})

    def _advance(self) -> list[Effect]:
        # Every operator has a keeper that stays to the end, so an empty view is the end of input.
        ended = not self._reading and not self.membership.predecessors
        if ended and self.phase in (Phase.ACTIVE, Phase.SPAWNING):
            self.membership.end_input()
        if self._work or self.outbox.waiting:
            return []
        if self.inbox.backlog:
            self._work = Process(self.inbox.peek(self._meter.slice))
        elif self._reading:
            limit = min(self._meter.slice, self.outbox.room())
            self._work = Read(limit) if limit else None
        elif self.phase is Phase.DRAINING:
            if self._finished:
                return list(self.membership.depart())
            self._work = Finish()
        return [self._work] if self._work else []
