"""All that passes between a replica and whatever drives it."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from anabranch.model.history import ActionKind, Decision
from anabranch.protocol.messages import Peer, Send, WireMessage

Batch = Sequence[Any]
"""Records, which a replica only counts and slices. On a keyed route, a `Keyed`."""


class Data(WireMessage, frozen=True):
    records: Batch
    size: int = 0
    """Bytes as received; 0 where the driver does not know."""
    seconds: float = 0.0
    """How long its channel was busy with it and no earlier batch, less the latency."""


class Credit(WireMessage, frozen=True):
    """The sender will take this many more records."""

    records: int
    capacity: float = 0.0
    """Records per second that it can process; 0 if it does not know yet."""


class Marker(WireMessage, frozen=True):
    """A marker, behind all the records that it speaks of."""

    epoch: int = 0
    """The last snapshot that the sender has taken."""
    watermark: float = -math.inf
    """The event time that its input has reached."""
    is_idle: bool = False
    """Its sources are silent, so its watermark should hold nobody back."""


class Resume(WireMessage, frozen=True):
    """To a predecessor: I have taken this snapshot too, so send me what comes after it."""

    epoch: int


class Received(Struct, frozen=True):
    sender: Peer
    message: WireMessage


class Spawned(Struct, frozen=True):
    """Answers `Spawn` once the copies can take messages, unless the input has ended meanwhile."""

    copies: tuple[Peer, ...]


class Done(Struct, frozen=True):
    """Answers each piece of `Work`."""

    now: float
    busy_seconds: float = 0.0
    records_in: int = 0
    """May be only the first of those in a `Process`."""
    outputs: Sequence[Batch] = ()
    """For each route."""
    exhausted: bool = False
    """The source has no more to read."""
    event_time: tuple[float, bool] | None = None
    """A source's new watermark, and whether it is idle."""
    state: tuple[Any, int] = (None, 0)
    """What an `ExportState` packed, and its size in bytes."""


class Tick(Struct, frozen=True):
    """Due every `Replica.tick_seconds`."""

    now: float
    due: int = 0
    """For a source, the records that are known to be waiting."""


class Scale(Struct, frozen=True):
    """A decision made for the replica: how many copies to make, or -1 to leave."""

    change: int


class Relocate(Struct, frozen=True):
    """A decision made for the replica: go to this node."""

    node: str


class TriggerSnapshot(Struct, frozen=True):
    """To a source: begin this snapshot. After the last, read no more."""

    epoch: int
    is_last: bool = False


class TimerFired(Struct, frozen=True):
    """A window in processing time is due."""


Event = Received | Spawned | Done | Tick | Scale | Relocate | TriggerSnapshot | TimerFired


class ScalingAction(Struct, frozen=True, array_like=True):
    """What a replica has done, for those who watch."""

    kind: ActionKind
    targets: tuple[str, ...]
    reason: str

    def by(self, peer: Peer, time: float) -> Decision:
        return Decision(time, peer.operator, self.kind, peer.node, self.targets, self.reason)


class Spawn(Struct, frozen=True):
    """Get copies from `Replica.hosts_to_ask`. End them if `Spawned` leads to no announcement."""

    count: int
    is_replacement: bool = False


class Read(Struct, frozen=True):
    limit: int


class Process(Struct, frozen=True):
    batches: list[Batch]


class AdvanceWatermark(Struct, frozen=True):
    """Close the windows that are due."""

    watermark: float


class Snapshot(Struct, frozen=True):
    """Save the position, the prepared output, and the state of these key groups."""

    epoch: int
    groups: bytes


class ExportState(Struct, frozen=True):
    """Pack the state of these key groups, and forget it."""

    groups: bytes


class ImportState(Struct, frozen=True):
    groups: bytes
    state: Any
    missing_from: int | None
    """An epoch whose snapshot neither owner has put this state in. Add it."""


class Finish(Struct, frozen=True):
    """No more input will come: emit what the steps still hold for these key groups."""

    groups: bytes = b""


Work = Read | Process | AdvanceWatermark | Snapshot | ExportState | ImportState | Finish
Effect = Send | Spawn | Work
