"""What neighbouring replicas tell each other about who exists."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace


class Peer(Struct, frozen=True, array_like=True):
    """A replica as its neighbours know it. Ids are never used twice within a run."""

    id: int
    operator: str
    node: str = ""
    is_permanent: bool = False
    """A keeper stays until its input ends, so its operator is never without a replica."""
    index: int = 0
    """Its place among the replicas that the operator started with; a copy has its parent's."""
    address: tuple[str, int] = ("", 0)
    is_reporter: bool = False
    """The keeper that passes its pool's figures on."""
    term: int = 0
    """How often it has moved. Of a replica and its replacement, the later term counts."""

    def offspring(
        self, id: int, node: str, address: tuple[str, int], is_replacement: bool
    ) -> "Peer":
        if is_replacement:
            return replace(self, id=id, node=node, address=address, term=self.term + 1)
        return Peer(id, self.operator, node, index=self.index, address=address)


def reporters_among(peers: Iterable[Peer]) -> list[Peer]:
    """Without those whose replacement is there."""
    reporters = sorted((peer for peer in peers if peer.is_reporter), key=lambda peer: peer.term)
    return list({(peer.operator, peer.index): peer for peer in reporters}.values())


class WireMessage(Struct, frozen=True, array_like=True, tag=True):
    """The base of all that travels."""


class Join(WireMessage, frozen=True):
    """The sender has made these copies of itself."""

    copies: tuple[Peer, ...]


class Leave(WireMessage, frozen=True):
    """To a predecessor: send me no more. To a successor: I have sent my last record."""

    permits: int = 0
    """Permits to pass back to the keeper of the sender's operator."""


class Ack(WireMessage, frozen=True):
    """Answers a `Join` or a `Leave`, behind everything sent before it."""

    declined: bool = False
    """The sender is leaving and will have nothing to do with the copies of the `Join`."""


class Start(WireMessage, frozen=True):
    """Gives a new replica its neighbours."""

    neighbours: tuple[Peer, ...]
    permits: int | None = None
    """How many copies it may make; None for no limit."""
    groups: bytes = b""
    """The key groups of a first replica. A copy starts with none."""
    epoch: int = 0
    """For a replacement, the last snapshot that its parent took."""


class Permits(WireMessage, frozen=True):
    """Permits that a departed sibling no longer needs."""

    count: int


MembershipMessage = Join | Leave | Ack | Start | Permits


class Send(Struct, frozen=True):
    """Effect: deliver `message`, after all earlier ones to the same replica."""

    to: Peer
    message: WireMessage
