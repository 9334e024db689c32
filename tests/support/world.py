"""Real replicas on FIFO channels, where a seed picks whatever happens next."""

import itertools
import random
from collections import Counter, defaultdict, deque

from anabranch.replica.events import Done, Process, Read, Received, Spawn, Spawned, Tick
from anabranch.replica.inbox import CreditLimits
from anabranch.replica.machine import Replica
from anabranch.replica.outbox import Route
from anabranch.scaling.membership import Phase
from anabranch.scaling.messages import Peer, Send, Start

CHAIN = {"in": ["a"], "a": ["b"], "b": ["c"], "c": ["out"], "out": []}
DIAMOND = {"in": ["a"], "a": ["b", "c"], "b": ["d"], "c": ["d"], "d": ["out"], "out": []}
MERGE = {"in": ["a"], "in2": ["b"], "a": ["b"], "b": ["out"], "out": []}


class Whim:
    def __init__(self, world):
        self.world = world

    def decide(self, load):
        crowded = len(self.world.living()) > 14
        return (
            self.world.rng.choice([-1, -1] if crowded else [-1, -1, 1, 2])
            if self.world.restless
            else 0
        )


class World:
    def __init__(self, graph, seed, records, most=None):
        self.graph, self.most = graph, most
        self.rng = random.Random(seed)
        self.restless = True
        self._unrest = self.rng.choice([0.1, 0.3, 0.9])
        self.replicas, self.channels, self.chores = {}, defaultdict(deque), []
        self.delivered, self.actions = Counter(), Counter()
        self.reading = True
        self._ids, self._clock = itertools.count(), itertools.count(1)
        self._unread = {name: list(range(records)) for name in graph if not self.upstream(name)}
        # Some channels are far slower than others, which is what races need.
        self._speeds = defaultdict(lambda: self.rng.choice([0.02, 1, 1]))
        supervisor = Peer(-1, "")
        first = [self._create(name, keeper=True) for name in graph]
        for peer in first:
            neighbours = tuple(other for other in first if self.adjacent(peer, other))
            self.channels[supervisor, peer].append(Start(neighbours, most and most - 1))

    def upstream(self, name):
        return {sender for sender, readers in self.graph.items() if name in readers}

    def adjacent(self, one, other):
        return (
            other.operator in self.graph[one.operator] or one.operator in self.graph[other.operator]
        )

    def living(self):
        return [peer for peer, replica in self.replicas.items() if replica.phase is not Phase.GONE]

    def step(self):
        """False if nothing can happen."""
        if self.restless and self.living() and self.rng.random() < self._unrest:
            self._handle(self.rng.choice(self.living()), Tick(next(self._clock)))
        chores = [chore for chore in self.chores if self.reading or not isinstance(chore[1], Read)]
        options = [*self.channels, *chores]
        if not options:
            return False
        weights = [self._speeds[pair] for pair in self.channels] + [1] * len(chores)
        [choice] = self.rng.choices(range(len(options)), weights)
        if choice < len(self.channels):
            self._deliver(*options[choice])
        else:
            self.chores.remove(options[choice])
            self._perform(*options[choice])
        return True

    def _create(self, operator, keeper=False):
        peer = Peer(next(self._ids), operator, keeper=keeper)
        scales = self.upstream(operator) and self.graph[operator]
        self.replicas[peer] = Replica(
            peer,
            self.upstream(operator),
            [Route(reader, "shuffle") for reader in self.graph[operator]],
            Whim(self) if scales else None,
            CreditLimits(least_records=1, most_records=1),
        )
        leaving = (Phase.DEPARTING, Phase.GONE)
        size = sum(
            p.operator == operator and r.phase not in leaving for p, r in self.replicas.items()
        )
        assert self.most is None or size <= self.most
        return peer

    def _deliver(self, sender, receiver):
        message = self.channels[sender, receiver].popleft()
        if not self.channels[sender, receiver]:
            del self.channels[sender, receiver]
        assert self.replicas[receiver].phase is not Phase.GONE, f"{message} to the gone {receiver}"
        self._handle(receiver, Received(sender, message))

    def _perform(self, peer, chore):
        if isinstance(chore, Spawn):
            if self.replicas[peer].phase is not Phase.SPAWNING:
                return
            copies = tuple(
                self._create(peer.operator) for _ in range(self.rng.randint(0, chore.count))
            )
            self.actions["duplications"] += len(copies)
            self._handle(peer, Spawned(copies))
            return
        records, exhausted = [], False
        if isinstance(chore, Read):
            unread = self._unread[peer.operator]
            records, exhausted = [(number,) for number in unread[: chore.limit]], not unread
            del unread[: chore.limit]
        elif isinstance(chore, Process):
            records = [record for batch in chore.batches for record in batch]
        records = [(*record, peer.operator) for record in records]
        if not self.graph[peer.operator]:
            self.delivered.update(records)
        outputs = [(records, None)] * len(self.graph[peer.operator])
        self._handle(peer, Done(next(self._clock), 0.001, len(records), outputs, exhausted))

    def _handle(self, peer, event):
        replica = self.replicas[peer]
        before = replica.phase
        for effect in replica.handle(event):
            if isinstance(effect, Send):
                self.channels[peer, effect.to].append(effect.message)
            else:
                self.chores.append((peer, effect))
        self.actions["deletions"] += replica.phase is Phase.CLOSING and before is Phase.ACTIVE

    def paths(self, name):
        onward = [path for reader in self.graph[name] for path in self.paths(reader)]
        return [(name, *path) for path in onward or [()]]

    def expected(self, records):
        paths = [path for source in self._unread for path in self.paths(source)]
        return Counter((number, *path) for number in range(records) for path in paths)
