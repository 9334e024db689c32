"""All that passes between a replica and whatever drives it."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from anabranch.scaling.figures import Figures
from anabranch.scaling.messages import MembershipMessage, Message, Peer, Send

Batch = Sequence[Any]
"""Records. A replica only counts and slices them."""
KeyGroups = Sequence[int] | int | None
"""Each record's, or one for a whole batch; None on a route that is not keyed."""


class Data(Message, frozen=True):
    records: Batch
    size: int = 0
    """Bytes as received; 0 where the driver does not know."""


class Credit(Message, frozen=True):
    """The sender will take this many more records."""

    records: int
    capacity: float = 0.0
    """Records per second that it can process; 0 if it does not know yet."""


class Received(Struct, frozen=True):
    sender: Peer
    message: MembershipMessage | Figures | Data | Credit


class Spawned(Struct, frozen=True):
    """Answers `Spawn` once the copies can take messages, unless the input has ended meanwhile."""

    copies: tuple[Peer, ...]


class Done(Struct, frozen=True):
    """Answers `Read`, `Process` and `Finish`."""

    now: float
    busy_seconds: float
    records_in: int
    """May be only the first of those in a `Process`."""
    outputs: Sequence[tuple[Batch, KeyGroups]]
    """For each route."""
    exhausted: bool = False
    """The source has no more to read."""


class Tick(Struct, frozen=True):
    """Due every `Replica.tick_seconds`."""

    now: float
    due: int = 0
    """For a source, the records that are known to be waiting."""


class Scale(Struct, frozen=True):
    """A decision made for the replica: how many copies to make, or -1 to leave."""

    change: int


Event = Received | Spawned | Done | Tick | Scale


class Spawn(Struct, frozen=True):
    count: int


class Read(Struct, frozen=True):
    limit: int


class Process(Struct, frozen=True):
    batches: list[Batch]


class Finish(Struct, frozen=True):
    """No more input will come: emit what the steps still hold."""


Work = Read | Process | Finish
Effect = Send | Spawn | Work
