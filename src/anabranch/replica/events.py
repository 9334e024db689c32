"""All that passes between a replica and whatever drives it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anabranch.scaling.messages import MembershipMessage, Message, Peer, Send

Batch = Sequence[Any]
"""Records. A replica only counts and slices them."""


class Data(Message, frozen=True):
    records: Batch
    size: int = 0
    """Bytes as received; 0 where the driver does not know."""


class Credit(Message, frozen=True):
    """The sender will take this many more records."""

    records: int


@dataclass(frozen=True, slots=True)
class Received:
    sender: Peer
    message: MembershipMessage | Data | Credit


@dataclass(frozen=True, slots=True)
class Spawned:
    """Answers `Spawn` once the copies can take messages, unless the input has ended meanwhile."""

    copies: tuple[Peer, ...]


@dataclass(frozen=True, slots=True)
class Done:
    """Answers `Read`, `Process` and `Finish`."""

    now: float
    busy_seconds: float
    records_in: int
    """May be only the first of those in a `Process`."""
    outputs: Sequence[tuple[Batch, Sequence[int] | None]]
    """For each route: its records, and each one's key group if it routes by key."""
    exhausted: bool = False
    """The source has no more to read."""


@dataclass(frozen=True, slots=True)
class Tick:
    """A decision period has passed."""

    now: float


Event = Received | Spawned | Done | Tick


@dataclass(frozen=True, slots=True)
class Spawn:
    count: int


@dataclass(frozen=True, slots=True)
class Read:
    limit: int


@dataclass(frozen=True, slots=True)
class Process:
    batches: list[Batch]


@dataclass(frozen=True, slots=True)
class Finish:
    """No more input will come: emit what the steps still hold."""


Work = Read | Process | Finish
Effect = Send | Spawn | Work
