"""What replicas, hosts and the supervisor tell each other."""

from dataclasses import dataclass

from anabranch.model.network import Node
from anabranch.model.pipeline import Operator
from anabranch.scaling.messages import Message, Peer, Start
from anabranch.scaling.policy import Scaling
from anabranch.scaling.seats import Seat

Address = tuple[str, int]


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
    backlog: int
    notes: dict[str, str]
    """Why operators after it are held back."""
    retired: bool = False
    """It deleted itself, as opposed to running out of input."""
    last: bool = False


class Failed(Message, frozen=True):
    text: str
    is_bad_input: bool = False
    is_consequence: bool = False
    """Probably caused by another failure, whose report would tell the user more."""


class Drain(Message, frozen=True):
    """Sources stop reading."""


class Commit(Message, frozen=True):
    """Every replica has finished: sinks put their output in place."""


class HostDone(Message, frozen=True):
    """All of a host's replicas have committed and exited."""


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
    | HostDone
)
