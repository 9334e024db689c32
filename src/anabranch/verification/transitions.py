"""What one replica can do next, given its state and all that is on its way to it.

A step that sends nothing cannot be seen by any other replica, and nothing that they do can take
it away. So it can wait until just before the replica's next visible step, and for longer if it
makes no difference to that one. Moves that are cut to this pattern reach every state of every
replica that single steps reach, through far fewer states of the whole.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from anabranch.protocol.effects import Read, RequestCopies, Work
from anabranch.protocol.events import (
    CopiesGranted,
    CopiesReady,
    Event,
    Received,
    Relocate,
    Scale,
    TriggerSnapshot,
)
from anabranch.protocol.membership import Phase, ProtocolError
from anabranch.protocol.messages import Join, Peer, Send, Start, WireMessage
from anabranch.protocol.replica import Replica
from anabranch.verification.harness import (
    SUPERVISOR,
    Harness,
    check_reachable,
    standing,
)
from anabranch.verification.state_table import StateTable
from anabranch.verification.steps import StepState, ViolationError

# Besides channels, a replica has one lane for the work that it asked for and one for its copies.
_WORK, _COPIES, _ACTION = -2, -3, -4
UNBORN = -1
_ACTIONS: dict[str, tuple[Event, str]] = {
    "+": (Scale(1), "decides to duplicate"),
    "-": (Scale(-1), "decides to leave"),
    ">": (Relocate(""), "decides to move"),
    "#": (TriggerSnapshot(1), "is told to begin a snapshot"),
}

Choice = tuple[int, int, int]
"""A replica, a lane and the number of the item taken from it, or of the action."""
Delivery = tuple[int, int, int]
"""A receiver, a sender and the number of a message; or of the `Peer` that it is born as."""


class LocalState(NamedTuple):
    id: int
    replica: int
    lanes: tuple[tuple[int, tuple[int, ...]], ...] = ()
    memory: StepState = StepState()


class Transition(NamedTuple):
    situation: int
    posts: tuple[Delivery, ...]
    action: int
    """The bit of the action that it takes, if any."""
    steps: tuple[Choice, ...]


class FailedTransitionError(Exception):
    def __init__(self, violation: Exception, steps: tuple[Choice, ...]) -> None:
        super().__init__(str(violation))
        self.steps = steps


class TransitionSystem:
    def __init__(
        self, harness: Harness, peers: Sequence[Peer], actions: Sequence[str], by_single_steps: bool
    ) -> None:
        """The copy that an action makes is the peer at the same distance from the end."""
        self.all: list[LocalState] = []
        self.moves = cache(self._moves)
        self.after_post = cache(self._after_post)
        self.settled = cache(self._settled)
        self._harness, self._peers, self._actions = harness, peers, actions
        self._by_single_steps = by_single_steps
        self._numbers: dict[LocalState, int] = {}
        self._table = StateTable()
        self._steps = cache(self._new_steps)
        self._react = cache(self._new_reaction)
        self.unseen = cache(self._unseen)

    def replica(self, situation: int) -> Replica:
        replica: Replica = self._table.items[self.all[situation].replica]
        return replica

    def newborn(self, peer: Peer, start: Start | None = None) -> int:
        replica = self._table.number(self._harness.new_replica(peer))
        lanes = ((SUPERVISOR.id, (self._table.number(start),)),) if start else ()
        return self._number(LocalState(peer.id, replica, lanes))

    def deliveries(self, situation: int) -> list[Transition]:
        """The single steps that take a message."""
        return [move for move, _ in self._steps(situation) if move.steps[0][1] > _WORK]

    def describe(self, step: Choice) -> str:
        id, lane, number = step
        who = self._peers[id]
        if lane == _ACTION:
            return f"{who} {_ACTIONS[self._actions[number][0]][1]}"
        if lane == _COPIES:
            return f"{who} gets its copy"
        item = self._table.items[number]
        if not isinstance(item, WireMessage):
            return f"{who} does its {type(item).__name__}"
        named = item.copies if isinstance(item, Join) else getattr(item, "neighbours", ())
        about = f"({', '.join(map(str, named))})" if named else ""
        return f"{who} gets {type(item).__name__}{about} from {self._peers[lane]}"

    def _known_as(self, sender: int, receiver: Replica) -> Peer:
        views = receiver.membership.predecessors | receiver.membership.successors
        return SUPERVISOR if sender < 0 else views.get(sender, self._peers[sender])

    def _number(self, situation: LocalState) -> int:
        number = self._numbers.setdefault(situation, len(self.all))
        if number == len(self.all):
            self.all.append(situation)
        return number

    def _after_post(self, number: int, post: Delivery) -> int:
        _, sender, message = post
        if number == UNBORN:
            return self.newborn(self._table.items[message])
        situation = self.all[number]
        lanes = dict(situation.lanes)
        lanes[sender] = (*lanes.get(sender, ()), message)
        return self._number(situation._replace(lanes=tuple(sorted(lanes.items()))))

    def _moves(self, number: int) -> tuple[Transition, ...]:
        found: dict[tuple[tuple[Delivery, ...], int], dict[int, Transition]] = {}
        for reached, way in self.unseen(number).items():
            for move, is_seen in self._steps(reached):
                if is_seen:
                    alike = found.setdefault((move.posts, move.action), {})
                    alike.setdefault(move.situation, move._replace(steps=way + move.steps))
        kept = []
        for alike in found.values():
            later: set[int] = set()
            for end, move in alike.items() if len(alike) > 1 else ():
                try:
                    later.update(other for other in self.unseen(end) if other != end)
                except FailedTransitionError as error:
                    raise FailedTransitionError(error, move.steps + error.steps) from None
            kept += [move for end, move in alike.items() if end not in later]
        return tuple(kept)

    def _unseen(self, number: int) -> dict[int, tuple[Choice, ...]]:
        """The situations that unseen steps lead to, and by which steps."""
        ways: dict[int, tuple[Choice, ...]] = {number: ()}
        queue = [number]
        for reached in queue:
            try:
                steps = self._steps(reached)
            except FailedTransitionError as error:
                raise FailedTransitionError(error, ways[reached] + error.steps) from None
            for move, is_seen in steps:
                if not is_seen and move.situation not in ways:
                    ways[move.situation] = ways[reached] + move.steps
                    queue.append(move.situation)
        return ways

    def _settled(self, number: int) -> list[int]:
        """Those of them in which nothing is left to do, but for a source to read."""
        return [
            reached
            for reached in self.unseen(number)
            if all(
                lane == _WORK
                and isinstance(self._table.items[items[0]], Read)
                and not self.replica(reached).awaits_snapshot
                for lane, items in self.all[reached].lanes
            )
        ]

    def _new_steps(self, number: int) -> list[tuple[Transition, bool]]:
        """Each single step, and whether another replica or an invariant could tell."""
        steps = []
        for step in self._choices(number):
            try:
                move = self._take(self.all[number], step)
            except (ViolationError, ProtocolError) as error:
                raise FailedTransitionError(error, (step,)) from None
            if move.situation != number:  # A keeper refuses to leave, which is no step.
                phases = self.replica(number).phase, self.replica(move.situation).phase
                is_seen = move.posts or move.action or standing(phases[0]) != standing(phases[1])
                steps.append((move, self._by_single_steps or bool(is_seen)))
        return steps

    def _choices(self, number: int) -> Iterator[Choice]:
        id = self.all[number].id
        for lane, items in self.all[number].lanes:
            yield id, lane, items[0]
        if self.replica(number).phase is Phase.ACTIVE:
            for index, action in enumerate(self._actions):
                if action[1:] == self._peers[id].operator:
                    yield id, _ACTION, index

    def _take(self, situation: LocalState, step: Choice) -> Transition:
        id, lane, item = step
        lanes = dict(situation.lanes)
        if lane != _ACTION and len(items := lanes.pop(lane)) > 1:
            lanes[lane] = items[1:]
        replica, posts, memory = self._react(situation.replica, situation.memory, step)
        for receiver, own_lane, number in posts:
            if receiver == id:
                lanes[own_lane] = (*lanes.get(own_lane, ()), number)
        after = LocalState(id, replica, tuple(sorted(lanes.items())), memory)
        outward = tuple(post for post in posts if post[0] != id)
        return Transition(
            self._number(after), outward, 1 << item if lane == _ACTION else 0, (step,)
        )

    def _new_reaction(
        self, before: int, memory: StepState, step: Choice
    ) -> tuple[int, list[Delivery], StepState]:
        id, lane, number = step
        items, peer = self._table.items, self._peers[id]
        events: list[Event]
        posts: list[Delivery] = []
        if lane == _ACTION:
            events = [_ACTIONS[self._actions[number][0]][0]]
        elif lane == _COPIES:
            if items[before].phase is not Phase.SPAWNING:  # The input has ended meanwhile.
                return before, [], memory
            own = items[before].membership
            copy = own.me.child(number, "", ("", 0), own.is_moving)
            events = [CopiesGranted("", (copy,)), CopiesReady()]
            posts.append((number, id, self._table.number(copy)))
        elif lane == _WORK:
            done, memory = self._harness.perform(peer.operator, items[number], memory)
            events = [done]
        else:
            sender = self._known_as(lane, items[before])
            check_reachable(sender, items[number], peer, items[before])
            events = [Received(sender, items[number])]
        after, effects = self._table.after(before, events)
        for effect in effects:
            if isinstance(effect, Send):
                posts.append((effect.to.id, id, self._table.number(effect.message)))
            elif isinstance(effect, RequestCopies):
                posts.append((id, _COPIES, len(self._peers) - len(self._actions) + number))
            elif isinstance(effect, Work):
                posts.append((id, _WORK, self._table.number(effect)))
        return after, sorted(posts, key=lambda post: post[0]), memory
