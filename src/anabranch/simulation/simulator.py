"""Virtual time around the real replicas: it carries their messages, and plays hosts and sources."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from random import Random
from typing import Any

from msgspec.structs import replace

from anabranch.model.history import Decision
from anabranch.model.key_groups import KeyedBatch
from anabranch.model.network import Node
from anabranch.model.pipeline import Operator
from anabranch.model.placement.rules import overfull
from anabranch.protocol import effects
from anabranch.protocol.effects import Effect
from anabranch.protocol.events import CopiesGranted, CopiesReady, Done, Event, Received, Tick
from anabranch.protocol.messages import Batch, Credit, Data, Peer, Send
from anabranch.protocol.replica import Replica
from anabranch.simulation.links import Links
from anabranch.simulation.operators import SimulatedOperator
from anabranch.simulation.record_tracker import RecordTracker
from anabranch.simulation.replica import SimulatedReplica

_LEAST_LAG_SECONDS, _MOST_LAG_SECONDS = 0.0005, 0.0015


@dataclass
class Counters:
    records_in: int = 0
    records_out: int = 0
    control_messages: int = 0
    batches: int = 0
    duplications: Counter[str] = field(default_factory=Counter)
    deletions: Counter[str] = field(default_factory=Counter)
    moves: Counter[str] = field(default_factory=Counter)
    decisions: list[Decision] = field(default_factory=list)
    delays: list[tuple[float, int]] = field(default_factory=list)
    """Seconds from offer to sink, each with its number of records."""


class Simulator:
    def __init__(
        self,
        parts: Mapping[str, SimulatedOperator],
        nodes: Sequence[Node],
        links: Links | None,
        batch_seconds: float,
        seed: int,
    ) -> None:
        self.now = 0.0
        self.parts, self.nodes = parts, {node.name: node for node in nodes}
        self.tracker, self.counters = RecordTracker(), Counters()
        self.actors: dict[str, dict[int, SimulatedReplica]] = {name: {} for name in parts}
        """Those that exist, from the moment that they get a slot."""
        self.cores: dict[str, int] = {}
        """For nodes whose replicas must share them."""
        self.links, self._batch_seconds, self._random = links, batch_seconds, Random(seed)
        self._by_id: dict[int, SimulatedReplica] = {}
        self._on_node: dict[str, dict[int, SimulatedReplica]] = {node.name: {} for node in nodes}
        self._agenda: list[tuple[float, int, SimulatedReplica | None, Any]] = []
        self._order, self._ids = itertools.count(), itertools.count()
        self._paused_until = 0.0
        initial = [one for part in parts.values() for one in part.spec.initial_replicas]
        first = [(one, self._create(one.peer(next(self._ids)))) for one in initial]
        self.sources = [actor for _, actor in first if actor.part.trace]
        self._open_sources = len(self.sources)
        for one, actor in first:
            names = actor.part.spec.neighbours
            start = one.start(other.peer for name in names for other in self.actors[name].values())
            self._post(0.0, actor, Received(actor.peer, start))

    @property
    def input_is_open(self) -> bool:
        return self._open_sources > 0

    def at(self, time: float, action: Callable[[], object]) -> None:
        heappush(self._agenda, (time, next(self._order), None, action))

    def every(self, seconds: float, action: Callable[[], object], first: int = 1) -> None:
        """At each multiple of `seconds`, for as long as the input is open."""

        def repeat() -> None:
            if self.input_is_open:
                action()
                self.every(seconds, action, first + 1)

        self.at(first * seconds, repeat)

    def run(self) -> None:
        agenda = self._agenda
        while agenda and self._by_id:
            self.now, _, actor, event = heappop(agenda)
            if actor is None:
                event()
            else:
                self.handle(actor, event)

    def pause(self, seconds: float) -> None:
        """No work is done for this long, as while a job restarts."""
        self._paused_until = self.now + seconds

    def stall(self, actor: SimulatedReplica, seconds: float) -> None:
        """The replica hangs in its step, and does not even answer."""

        def wake() -> None:
            held, actor.held = actor.held or [], None
            for event in held:
                if isinstance(event, Done):
                    event = replace(event, now=self.now, busy_seconds=event.busy_seconds + seconds)
                self.handle(actor, replace(event, now=self.now) if type(event) is Tick else event)

        actor.held = []
        self.at(self.now + seconds, wake)

    def handle(self, actor: SimulatedReplica, event: Event) -> list[Effect]:
        """Give the replica an event, and carry out its effects. Returns those."""
        if actor.held is not None:
            actor.held.append(event)
            return []
        if self.now < self._paused_until and type(event) is Done:
            self._post(self._paused_until, actor, replace(event, now=self._paused_until))
            return []
        result = actor.replica.handle(event)
        for effect in result:
            if type(effect) is Send:
                self._send(actor, effect)
            elif type(effect) is effects.Process:
                self._process(actor, effect)
            elif type(effect) is effects.Read:
                self._await_input(actor, effect.limit)
            elif isinstance(effect, effects.Work):  # Simulated steps hold no state to save or move.
                self._post(self.now, actor, Done(self.now))
            elif type(effect) is effects.RequestCopies:
                self._grant(actor, effect)
            elif type(effect) is effects.AwaitCopies:
                self._start_up(actor, effect.copies)
            elif type(effect) is effects.ScalingAction:
                self.counters.decisions.append(effect.by(actor.peer, self.now))
                self.counters.deletions[actor.peer.operator] += effect.kind == "deletion"
            elif type(effect) is effects.Started:
                self._note_start(actor)
            elif type(effect) is effects.Exited:
                self._remove(actor)
        if type(event) is Tick:
            self._tick_later(actor, actor.replica.tick_seconds)
        return result

    def _post(self, time: float, actor: SimulatedReplica, event: Event) -> None:
        heappush(self._agenda, (time, next(self._order), actor, event))

    def _send(self, actor: SimulatedReplica, send: Send) -> None:
        me, to, message = actor.peer, send.to, send.message
        kind, arrival = type(message), self.now
        if kind is Data:
            self.counters.batches += 1
        elif kind is not Credit and self._open_sources:
            self.counters.control_messages += 1
        if self.links and me.node != to.node and me.node and to.node:
            bits = (
                self.tracker.bits_of(_identities(message.records)) if type(message) is Data else 0
            )
            arrival, seconds = self.links.carry(arrival, (me.id, to.id), (me.node, to.node), bits)
            if type(message) is Data and bits > 0:
                message = Data(message.records, round(bits / 8), seconds)
        # What is sent to a replica that is gone goes nowhere, and the tracker will miss it.
        if receiver := self._by_id.get(to.id):
            event = Received(me, message)
            heappush(self._agenda, (arrival + actor.lag, next(self._order), receiver, event))

    def _process(self, actor: SimulatedReplica, work: effects.Process) -> None:
        records, bits, born = 0, 0.0, 0.0
        for batch in work.batches:
            issue, count = self.tracker.take(_identities(batch), actor.peer.id), len(batch)
            records += count
            bits += issue.bits_each * count if issue else 0
            born += (issue.born if issue else self.now) * count
        self._work(actor, records, bits, born / records)

    def _work(self, actor: SimulatedReplica, records: int, bits: float, born: float) -> None:
        speed, now = actor.speed, self.now
        if self.cores and (cores := self.cores.get(actor.peer.node)):
            busy = sum(other.busy_until > now for other in self._on_node[actor.peer.node].values())
            speed *= min(1, cores / (busy + 1))
        done = actor.work(now, records, bits, born, speed, self.tracker)
        if actor.part.is_sink:
            self.counters.records_out += records
            self.counters.delays.append((max(done.now, self._paused_until) - born, records))
        self._post(done.now, actor, done)

    def _await_input(self, actor: SimulatedReplica, limit: int) -> None:
        """Read once `limit` records are due, or after a batch's time with what there is."""
        assert actor.part.trace
        patience = max(actor.offered_at(1), actor.read_at + self._batch_seconds)
        time = min(actor.offered_at(limit), patience, actor.part.trace.seconds)
        if time <= self.now:
            self._read(actor, limit)
        else:
            self.at(time, lambda: self._read(actor, limit))

    def _read(self, actor: SimulatedReplica, limit: int) -> None:
        assert actor.part.trace
        count = min(limit, actor.due(self.now))
        if not count and self.now >= actor.part.trace.seconds:
            self._open_sources -= 1
            self._post(self.now, actor, Done(self.now, 0.0, 0, (), exhausted=True))
            return
        count = count or 1  # It is due within the rounding of its time.
        born = min(self.now, actor.offered_at((count + 1) / 2))
        actor.read, actor.read_at = actor.read + count, self.now
        self.counters.records_in += count
        self._work(actor, count, math.nan, born)

    def _tick_later(self, actor: SimulatedReplica, seconds: float) -> None:
        if not actor.part.spec.scaling or actor.peer.id not in self._by_id:
            return
        time = self.now + seconds
        if actor.part.trace:
            self.at(time, lambda: self.handle(actor, Tick(time, actor.due(time))))
        else:
            self._post(time, actor, Tick(time))

    def _note_start(self, actor: SimulatedReplica) -> None:
        # Replicas share no clock, so each decides at its own moment of the period.
        self._tick_later(actor, self._random.random() * actor.replica.tick_seconds)
        kind = self.counters.moves if actor.peer.term else self.counters.duplications
        kind[actor.peer.operator] += self.now > 0

    def _grant(self, parent: SimulatedReplica, request: effects.RequestCopies) -> None:
        """A host answers at once, so a copy takes up its slot while it starts."""
        node, made = request.node, list[Peer]()
        while len(made) < request.count and self._has_room(self.nodes[node], parent.part.operator):
            made.append(parent.peer.child(next(self._ids), node, ("", 0), request.is_replacement))
            self._create(made[-1])
        self.handle(parent, CopiesGranted(node, tuple(made)))

    def _start_up(self, parent: SimulatedReplica, copies: Sequence[Peer]) -> None:
        def deliver() -> None:
            if parent.held is not None:
                self.at(self.now + self._batch_seconds, deliver)
            elif effects.ClaimCopies() not in self.handle(parent, CopiesReady()):
                for copy in copies:
                    self._remove(self._by_id[copy.id])

        seconds = parent.part.operator.startup_seconds if copies else 0
        self.at(self.now + seconds + parent.lag, deliver)

    def _has_room(self, node: Node, operator: Operator) -> bool:
        present = self._on_node[node.name].values()
        if not operator.resources and not operator.max_per_node:
            return len(present) < node.slots
        return not overfull(node, [*(actor.part.operator for actor in present), operator])

    def _create(self, peer: Peer) -> SimulatedReplica:
        part, random = self.parts[peer.operator], self._random
        actor = SimulatedReplica(
            peer,
            part,
            Replica(peer, part.spec, random.getrandbits(64)),
            1.0 if part.is_outside else self.nodes[peer.node].speed,
            random.uniform(_LEAST_LAG_SECONDS, _MOST_LAG_SECONDS),
        )
        self._by_id[peer.id] = self.actors[peer.operator][peer.id] = actor
        if not part.is_outside:
            self._on_node[peer.node][peer.id] = actor
        return actor

    def _remove(self, actor: SimulatedReplica) -> None:
        peer = actor.peer
        del self._by_id[peer.id], self.actors[peer.operator][peer.id]
        self._on_node.get(peer.node, {}).pop(peer.id, None)


def _identities(batch: Batch) -> range:
    records = batch.records if type(batch) is KeyedBatch else batch
    assert type(records) is range
    return records
