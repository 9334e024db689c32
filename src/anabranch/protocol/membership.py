"""One replica's part in keeping every list of neighbours true while replicas come and go.

docs/protocol.md gives the protocol and the reason for each rule.
"""

from collections.abc import Collection, Iterable
from enum import Enum

from anabranch.protocol.messages import (
    Ack,
    Join,
    Leave,
    MembershipMessage,
    Peer,
    Permits,
    Send,
    Start,
)


class Phase(Enum):
    WAITING = "waits for its Start"
    ACTIVE = "works, with no action under way"
    SPAWNING = "waits for a host to make its copies"
    ANNOUNCING = "waits for its neighbours to acknowledge the copies"
    CLOSING = "waits for its predecessors to stop sending"
    DRAINING = "works off what it holds"
    DEPARTING = "waits for its successors to acknowledge its last record"
    GONE = "has left"


TRANSITIONS = {
    (Phase.WAITING, "start"): Phase.ACTIVE,
    (Phase.ACTIVE, "duplicate"): Phase.SPAWNING,
    (Phase.SPAWNING, "refused"): Phase.ACTIVE,
    (Phase.SPAWNING, "spawned"): Phase.ANNOUNCING,
    (Phase.ANNOUNCING, "acknowledged"): Phase.ACTIVE,
    (Phase.ACTIVE, "retire"): Phase.CLOSING,
    (Phase.CLOSING, "acknowledged"): Phase.DRAINING,
    (Phase.ACTIVE, "input ended"): Phase.DRAINING,
    (Phase.SPAWNING, "input ended"): Phase.DRAINING,
    (Phase.DRAINING, "drained"): Phase.DEPARTING,
    (Phase.DEPARTING, "acknowledged"): Phase.GONE,
}

_TAKING_INPUT = (Phase.ACTIVE, Phase.SPAWNING, Phase.ANNOUNCING)


class ProtocolError(AssertionError):
    """An invariant of the protocol broke: a fault in Anabranch, not in the user's flow."""


class Membership:
    def __init__(self, me: Peer, upstream: Collection[str]) -> None:
        self.me = me
        self.phase = Phase.WAITING
        self.predecessors: dict[int, Peer] = {}
        self.successors: dict[int, Peer] = {}
        self.changed: dict[int, Peer] = {}
        """The neighbours that have come or gone. `Replica` clears it once it has acted on them."""
        self.permits: int | None = 0
        self.is_moving = False
        """The copy that this replica has asked for, or has started, is to replace it."""
        self._upstream = upstream
        self._awaited: set[int] = set()
        self.copies: tuple[Peer, ...] = ()
        self._knowing_the_copies: dict[int, Peer] = {}
        self._left_before_start: list[tuple[Peer, int]] = []

    @property
    def is_taking_input(self) -> bool:
        return self.phase in _TAKING_INPUT

    @property
    def has_replacement(self) -> bool:
        return self.is_moving and self.phase not in (Phase.SPAWNING, Phase.ANNOUNCING)

    @property
    def must_stay(self) -> bool:
        return self.me.is_permanent and not self.has_replacement

    def describe(self) -> str:
        awaited = ", ".join(f"#{id}" for id in sorted(self._awaited))
        return f"{self.phase.value} (no Ack yet from {awaited})" if awaited else self.phase.value

    def knows(self, peer: Peer) -> bool:
        return peer.id in self.predecessors or peer.id in self.successors

    def receive(self, sender: Peer, message: MembershipMessage) -> list[Send]:
        match message:
            case Join(copies):
                self._admit(copies)
                if self.phase is Phase.ANNOUNCING:
                    self._knowing_the_copies.update({peer.id: peer for peer in copies})
                return [Send(sender, Ack(declined=not self.knows(copies[0])))]
            case Leave(permits):
                return [*self._forget(sender, permits), Send(sender, Ack())]
            case Ack(declined):
                if sender.id not in self._awaited:
                    raise ProtocolError(f"{self.me} {self.phase.value}, and {sender} sent an Ack")
                self._awaited.remove(sender.id)
                if declined:
                    self._knowing_the_copies.pop(sender.id)
                return self._once_acknowledged()
            case Start(neighbours, permits):
                return self._start(neighbours, permits)
            case Permits(count):
                self.permits = (self.permits or 0) + count
                return []

    def duplicate(self, wanted: int) -> int:
        """Begin a duplication. Returns how many copies to ask a host for, which may be none."""
        count = wanted if self.permits is None else min(wanted, self.permits)
        if count:
            self._step("duplicate")
        return count

    def move(self) -> None:
        """Begin a duplication whose one copy takes over all duties, so this replica can leave."""
        self._step("duplicate")
        self.is_moving = True

    def spawned(self, copies: tuple[Peer, ...]) -> list[Send]:
        """Announce the copies that the hosts made, which are fewer if slots ran out."""
        if not copies:
            self._step("refused")
            self.is_moving = False
            return []
        self._step("spawned")
        self.copies = copies
        self._knowing_the_copies = self.predecessors | self.successors
        return self._ask([Send(peer, Join(copies)) for peer in self._knowing_the_copies.values()])

    def retire(self) -> list[Send]:
        """Begin a deletion. Successors are told later: they must stay while records may follow."""
        if self.must_stay:
            return []
        self._step("retire")
        return self._ask([Send(peer, Leave()) for peer in self.predecessors.values()])

    def end_input(self) -> None:
        self.is_moving = self.has_replacement
        self._step("input ended")

    def depart(self) -> list[Send]:
        """Tell the successors that the last record has been sent."""
        self._step("drained")
        # Siblings do not know each other, so permits go back by way of a successor that stays.
        permits = 0 if self.permits is None else self.permits + 1
        carrier = self._permanent_among(self.successors.values(), "")
        return self._ask(
            [
                Send(peer, Leave(permits if peer is carrier else 0))
                for peer in self.successors.values()
            ]
        )

    def _step(self, event: str) -> None:
        if (self.phase, event) not in TRANSITIONS:
            raise ProtocolError(f"{self.me} {self.phase.value}, so {event!r} cannot happen")
        self.phase = TRANSITIONS[self.phase, event]

    def _ask(self, sends: list[Send]) -> list[Send]:
        self._awaited = {send.to.id for send in sends}
        return sends + self._once_acknowledged()

    def _once_acknowledged(self) -> list[Send]:
        if self._awaited:
            return []
        self._step("acknowledged")
        if self.phase is Phase.DRAINING:
            self._drop(list(self.predecessors.values()))
        return self._start_copies() if self.phase is Phase.ACTIVE else []

    def _start_copies(self) -> list[Send]:
        # This includes a neighbour that has left since, because it will tell the copies so itself.
        neighbours = tuple(peer for _, peer in sorted(self._knowing_the_copies.items()))
        copies, self.copies, self._knowing_the_copies = self.copies, (), {}
        share = None
        if self.permits is not None and self.is_moving:
            share, self.permits = self.permits, -1  # It hands its own permit on too.
        elif self.permits is not None:
            share = (self.permits - len(copies)) // (len(copies) + 1)
            self.permits -= (share + 1) * len(copies)
        return [Send(copy, Start(neighbours, share)) for copy in copies]

    def _start(self, neighbours: Iterable[Peer], permits: int | None) -> list[Send]:
        self._step("start")
        self.permits = None if permits is None else (self.permits or 0) + permits
        self._admit(neighbours)
        # A neighbour's Leave may have overtaken the Start that still lists it.
        departures, self._left_before_start = self._left_before_start, []
        self._drop(peer for peer, _ in departures)
        return [send for peer, count in departures for send in self._return_permits(peer, count)]

    def _admit(self, peers: Iterable[Peer]) -> None:
        """A replica takes no new neighbour on a side that it has told of its leaving."""
        for peer in peers:
            is_successor = peer.operator not in self._upstream
            has_told = self.phase is (Phase.DEPARTING if is_successor else Phase.CLOSING)
            if not has_told and not self.knows(peer):
                (self.successors if is_successor else self.predecessors)[peer.id] = peer
                self.changed[peer.id] = peer

    def _forget(self, leaver: Peer, permits: int) -> list[Send]:
        if self.phase is Phase.WAITING:
            self._left_before_start.append((leaver, permits))
            return []
        self._drop([leaver])
        return self._return_permits(leaver, permits)

    def _drop(self, peers: Iterable[Peer]) -> None:
        for peer in peers:
            self.predecessors.pop(peer.id, None)
            self.successors.pop(peer.id, None)
            self.changed[peer.id] = peer

    def _return_permits(self, leaver: Peer, permits: int) -> list[Send]:
        if not permits:
            return []
        siblings = [peer for peer in self.predecessors.values() if peer.operator == leaver.operator]
        permanent = self._permanent_among(siblings, leaver.node)
        return [Send(permanent, Permits(permits))] if permanent else []

    def _permanent_among(self, peers: Iterable[Peer], node: str) -> Peer | None:
        """The latest term wins, since a permanent replica that was replaced is about to leave."""
        permanent = [peer for peer in peers if peer.is_permanent]
        return max(permanent, key=lambda one: (one.term, one.node == node, -one.id), default=None)
