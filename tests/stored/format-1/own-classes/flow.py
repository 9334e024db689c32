"""Suspended with the file's own classes as keys, state, a position and a sink's prepared output."""

import enum
from dataclasses import dataclass, field
from pathlib import Path

from anabranch import Flow, connectors

WAITS = Path("follow").exists()


class Parity(enum.Enum):
    EVEN = 0
    ODD = 1


@dataclass(frozen=True)
class Key:
    parity: Parity
    remainder: int


@dataclass
class Seen:
    numbers: list = field(default_factory=list)


@dataclass
class Position:
    next: int


@dataclass
class Prepared:
    numbers: list


class Numbers(connectors.Source):
    can_replay = True

    def reader(self, context):
        return NumberReader(context.saved or Position(0))


class NumberReader(connectors.Reader):
    def __init__(self, position):
        self.next = position.next

    def read(self, limit):
        numbers = list(range(self.next, 50 if WAITS else 100)[:limit])
        self.next += len(numbers)
        return numbers or ([] if WAITS else None)

    def position(self):
        return Position(self.next)


class Committed(connectors.Sink):
    def writer(self, context):
        return CommittedWriter()


class CommittedWriter(connectors.Writer):
    def __init__(self):
        self.numbers = []

    def write(self, records):
        self.numbers += records

    def prepare(self):
        prepared, self.numbers = Prepared(self.numbers), []
        return prepared

    def commit(self, prepared):
        with Path("committed.txt").open("a") as file:
            file.writelines(f"{number}\n" for number in prepared.numbers)


flow = Flow("own-classes")
numbers = flow.source("read", Numbers())
numbers.sink("commit", Committed())
keyed = numbers.key_by(lambda n: Key(Parity(n % 2), n % 3))
seen = keyed.fold("collect", Seen, lambda seen, n: Seen([*seen.numbers, n]))
rows = seen.map("shape", lambda one: [one[0].parity.name, one[0].remainder, one[1].numbers])
rows.sink("write", connectors.JsonLines("seen.jsonl"))
