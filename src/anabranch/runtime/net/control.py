"""What replicas, hosts and the supervisor tell each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from anabranch.flow.stages import Stage
from anabranch.model.network import Network, Node
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import Placement
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.protocol.events import ScalingAction
from anabranch.protocol.messages import Peer, Start, WireMessage
from anabranch.protocol.seats import InitialReplica
from anabranch.runtime.net.credentials import Credentials

Address = tuple[str, int]
Fault = Literal["input", "error", "crash", "consequence"]
"""A consequence was probably caused by another failure, whose report would tell the user more."""

StageRewrite = Callable[[Mapping[str, Stage]], Mapping[str, Stage]]
"""Changes a flow after it is loaded."""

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
    """Those that get a host."""
    pipeline: Pipeline
    network: Network | None
    placement: Placement
    seats: list[InitialReplica]
    scaled: set[str]
    """The operators that autoscale."""
    scaling: Scaling | None
    """None keeps all replicas where they are and splits evenly, as a plan assumes."""


@dataclass(frozen=True)
class Launch:
    """All that the launcher needs. It travels by a private socket, since it holds the secret."""

    flow: str | bytes
    """The path of the flow's file, or the pickled `Flow`."""
    args: list[str]
    import_path: list[str]
    deployment: Deployment
    supervisor: Address
    credentials: Credentials
    state: StateFolder | None
    addresses: Mapping[str, str] = field(default_factory=dict)
    """The nodes that this launcher hosts, each with the address to listen on."""
    rework: StageRewrite | None = None


class Hello(WireMessage, frozen=True):
    """Opens a channel between replicas."""

    sender: Peer


class MakeCopies(WireMessage, frozen=True):
    """Replica to host: make up to `count` copies of me."""

    parent: Peer
    count: int
    is_replacement: bool
    may_overbook: bool


class CopiesMade(WireMessage, frozen=True):
    """Host to replica: these are ready."""

    copies: tuple[Peer, ...]


class ClaimCopies(WireMessage, frozen=True):
    """Replica to host: I will start these copies. If it hangs up instead, the host ends them."""


class HostUp(WireMessage, frozen=True):
    node: str
    address: Address


class KeepAlive(WireMessage, frozen=True):
    """Opens a host's second connection, which stays silent so that TCP keeps probing it."""

    node: str


class HostAddresses(WireMessage, frozen=True):
    """Supervisor to host: all hosts are up, so start the first replicas."""

    hosts: dict[str, Address]


class MoveTo(WireMessage, frozen=True):
    replica: int
    node: str
    may_overbook: bool


class Ready(WireMessage, frozen=True):
    """A replica has opened its connectors and run its `setup`."""

    replica: Peer


class StartReplica(WireMessage, frozen=True):
    """Supervisor to host: pass `start` to one of the first replicas."""

    replica: int
    start: Start


class ReplicaReport(WireMessage, frozen=True):
    """A working replica's totals so far. Losing one does no harm, except the last."""

    replica: Peer
    counts: dict[str, list[int]]
    """By step: records in, out, failed and late."""
    backlog: int
    notes: dict[str, str]
    """Why operators after it are held back."""
    busy_seconds: float
    sent: dict[str, int]
    """Bytes of records, by the node that they went to."""
    is_copy: bool = False
    retired: bool = False
    """It deleted itself, as opposed to moving or running out of input."""
    last: bool = False


class ActionReport(WireMessage, frozen=True):
    replica: Peer
    action: ScalingAction


class Failed(WireMessage, frozen=True):
    text: str
    fault: Fault = "error"
    cut: tuple[str, str] | None = None
    """Nodes that cannot reach each other."""


class Drain(WireMessage, frozen=True):
    """Sources stop reading."""


class BeginSnapshot(WireMessage, frozen=True):
    epoch: int
    is_last: bool


class PartSaved(WireMessage, frozen=True):
    epoch: int
    part: PartFile
    is_final: bool
    """The replica has ended, so this is its part of every later snapshot too."""


class Commit(WireMessage, frozen=True):
    """This snapshot is complete, or the input has ended: sinks put their output in place."""

    epoch: int
    is_last: bool


class Committed(WireMessage, frozen=True):
    """A replica has done the last commit, and closed its connectors."""

    replica: int


ControlMessage = (
    Hello
    | MakeCopies
    | CopiesMade
    | ClaimCopies
    | HostUp
    | KeepAlive
    | HostAddresses
    | MoveTo
    | Ready
    | StartReplica
    | ReplicaReport
    | ActionReport
    | Failed
    | Drain
    | Commit
    | Committed
    | BeginSnapshot
    | PartSaved
)
