"""The protocol with one guard taken out at a time, to show that the checks can fail."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from anabranch.scaling.membership import Membership, Phase
from anabranch.scaling.messages import Ack, Join, Leave, MembershipMessage, Peer, Send
from anabranch.simulation.explorer import Scenario
from anabranch.simulation.rig import Rig, chain


class _TellsBothSidesAtOnce(Membership):
    """The slides' deletion, taken literally."""

    has_told_successors = False

    def retire(self) -> list[Send]:
        sends = super().retire()
        if self.phase is Phase.CLOSING:
            self.has_told_successors = True
            self._awaited |= self.successors.keys()
            sends += [Send(peer, Leave()) for peer in self.successors.values()]
        return sends

    def depart(self) -> list[Send]:
        if self.has_told_successors:
            self.successors.clear()
        return super().depart()


class _HasNoKeeper(Membership):
    def __init__(self, me: Peer, upstream: Collection[str]) -> None:
        super().__init__(Peer(me.id, me.operator), upstream)


class _StartsCopiesUnacknowledged(Membership):
    def spawned(self, copies: tuple[Peer, ...]) -> list[Send]:
        return [*super().spawned(copies), *self._start_copies()]

    def receive(self, sender: Peer, message: MembershipMessage) -> list[Send]:
        self._knowing_the_copies.setdefault(sender.id, sender)
        return super().receive(sender, message)


class _OmitsCopiesMadeMeanwhile(Membership):
    def receive(self, sender: Peer, message: MembershipMessage) -> list[Send]:
        before = dict(self._knowing_the_copies)
        sends = super().receive(sender, message)
        if isinstance(message, Join):
            self._knowing_the_copies = before
        return sends


class _StartsCopiesWithItsOwnViews(Membership):
    def _start_copies(self) -> list[Send]:
        self._knowing_the_copies = self.predecessors | self.successors
        return super()._start_copies()


class _IgnoresDeclining(Membership):
    def receive(self, sender: Peer, message: MembershipMessage) -> list[Send]:
        return super().receive(sender, Ack() if isinstance(message, Ack) else message)


class _ForgetsEarlyDepartures(Membership):
    def _start(self, neighbours: Iterable[Peer], permits: int | None) -> list[Send]:
        self._left_before_start.clear()
        return super()._start(neighbours, permits)


class _AdmitsCopiesWhileLeaving(Membership):
    def _admit(self, peers: Iterable[Peer]) -> None:
        phase, self.phase = self.phase, Phase.ACTIVE
        super()._admit(peers)
        self.phase = phase


class _KeepsItsPermits(Membership):
    def _return_permits(self, leaver: Peer, permits: int) -> list[Send]:
        return []


class _GrantsCreditWhileLeaving(Membership):
    @property
    def is_taking_input(self) -> bool:
        return True


@dataclass(frozen=True)
class Guard:
    rule: str
    flaw: type[Membership]
    scenario: Scenario
    """Sound with the guard, and failing without."""

    def taken_out(self) -> Scenario:
        return replace(self.scenario, rig=replace(self.scenario.rig, membership_class=self.flaw))


def _on_two(*actions: str, records: int = 0, most: int | None = None) -> Scenario:
    return Scenario(Rig(chain("a", "b"), records, most), actions)


GUARDS = (
    Guard(
        "successors are told only after the last record",
        _TellsBothSidesAtOnce,
        _on_two("-a", "-b", records=2),
    ),
    Guard("a keeper stays", _HasNoKeeper, replace(_on_two("-a", "-a"), spares=("a",))),
    Guard(
        "copies start only once all have acknowledged",
        _StartsCopiesUnacknowledged,
        _on_two("+a", "-b"),
    ),
    Guard("Start lists the copies made meanwhile", _OmitsCopiesMadeMeanwhile, _on_two("+a", "+b")),
    Guard("Start lists a leaver that knows the copy", _StartsCopiesWithItsOwnViews, _on_two("+b")),
    Guard("Start omits a leaver that declined", _IgnoresDeclining, _on_two("+a", "-b")),
    Guard(
        "a copy applies departures from before its Start",
        _ForgetsEarlyDepartures,
        _on_two("+a", "-b"),
    ),
    Guard("a leaver takes no new neighbour", _AdmitsCopiesWhileLeaving, _on_two("+a", "-b")),
    Guard(
        "a leaver grants no more credit", _GrantsCreditWhileLeaving, _on_two("-a", "-b", records=2)
    ),
    Guard("a leaver's permits return", _KeepsItsPermits, _on_two("-a", most=3)),
)
