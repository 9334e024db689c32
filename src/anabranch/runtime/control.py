"""What replicas, hosts and the supervisor tell each other."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from anabranch.model.network import Node
from anabranch.model.pipeline import Operator
from anabranch.scaling.messages import Message, Peer, Start
from anabranch.scaling.policy import Scaling
from anabranch.scaling.seats import Seat

Address = tuple[str, int]
Fault = Literal["input", "error", "crash", "consequence"]
"""A consequence was probably caused by another failure, whose report would tell the user more."""

LAST_EPOCH = 2**62
"""That of the snapshot at the end of the input."""


class PartFile(Struct, frozen=True):
    """One replica's part of a snapshot."""

    name: str
    checksum: int
    pieces: dict[str, list[int]]
    """By step: its key groups, or the index of a connector's replica."""


@dataclass(frozen=True)
class StateFolder:
    path: str
    parts: list[PartFile]
    """The snapshot to start from."""
    generation: str
    """In the name of each new part, so that no process of an earlier start can touch one."""


@dataclass(frozen=True)
class Deployment:
    nodes: list[Node]
    operators: dict[str, Operator]
    seats: list[Seat]
    copy_nodes: dict[str, list[str]]
    """For each operator that autoscales, the nodes that may hold its copies."""
    scaling: Scaling


@dataclass(frozen=True)
class Launch:
    """All that the launcher needs. It travels by a private socket, since it holds the secret."""

    flow: str | bytes
    """The path of the flow's file, or the pickled `Flow`."""
    args: list[str]
    import_path: list[str]
    deployment: Deployment
    supervisor: Address
    secret: bytes
    state: StateFolder | None


class Hello(Message, frozen=True):
    """Opens a channel between replicas."""

    sender: Peer


class Duplicate(Message, frozen=True):
    """Replica to host: make up to `count` copies of me."""

    parent: Peer
    count: int


class Copies(Message, frozen=True):
    """Host to replica: these are ready."""

    copies: tuple[Peer, ...]


class Claim(Message, frozen=True):
    """Replica to host: I will start these copies. If it hangs up instead, the host ends them."""


class HostUp(Message, frozen=True):
    node: str


class Ready(Message, frozen=True):
    """A replica has opened its connectors and run its `setup`."""

    replica: Peer


class Begin(Message, frozen=True):
    """Supervisor to host: pass `start` to one of the first replicas."""

    replica: int
    start: Start


class Report(Message, frozen=True):
    """A working replica's totals so far. Losing one does no harm, except the last."""

    replica: Peer
    counts: dict[str, list[int]]
    """By step: records in, out, failed and late."""
    backlog: int
    notes: dict[str, str]
    """Why operators after it are held back."""
    retired: bool = False
    """It deleted itself, as opposed to running out of input."""
    last: bool = False


class Failed(Message, frozen=True):
    text: str
    fault: Fault = "error"


class Drain(Message, frozen=True):
    """Sources stop reading."""


class BeginSnapshot(Message, frozen=True):
    epoch: int
    is_last: bool


class Saved(Message, frozen=True):
    epoch: int
    part: PartFile
    is_final: bool
    """The replica has ended, so this is its part of every later snapshot too."""


class Commit(Message, frozen=True):
    """This snapshot is complete, or the input has ended: sinks put their output in place."""

    epoch: int
    is_last: bool


class Committed(Message, frozen=True):
    """A replica has done the last commit, and closed its connectors."""

    replica: int


ControlMessage = (
    Hello
    | Duplicate
    | Copies
    | Claim
    | HostUp
    | Ready
    | Begin
    | Report
    | Failed
    | Drain
    | Commit
    | Committed
    | BeginSnapshot
    | Saved
)
