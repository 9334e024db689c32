"""What neighbouring replicas tell each other about who exists."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace


class Peer(Struct, frozen=True, array_like=True):
    """A replica as its neighbours know it. Ids are never used twice within a run."""

    id: int
    operator: str
    node: str = ""
    keeper: bool = False
    """A keeper stays until its input ends, so its operator is never without a replica."""
    index: int = 0
    """Its place among the replicas that the operator started with; a copy has its parent's."""
    address: tuple[str, int] = ("", 0)
    herald: bool = False
    """The keeper that passes its pool's figures on."""
    term: int = 0
    """How often it has moved. While a keeper and its heir both exist, the later term counts."""

    def offspring(self, id: int, node: str, address: tuple[str, int], is_heir: bool) -> "Peer":
        if is_heir:
            return replace(self, id=id, node=node, address=address, term=self.term + 1)
        return Peer(id, self.operator, node, index=self.index, address=address)


def heralds_among(peers: Iterable[Peer]) -> list[Peer]:
    """Without those whose heir is there."""
    heralds = sorted((peer for peer in peers if peer.herald), key=lambda peer: peer.term)
    return list({(peer.operator, peer.index): peer for peer in heralds}.values())


class Message(Struct, frozen=True, array_like=True, tag=True):
    """The base of all that travels."""


class Join(Message, frozen=True):
    """The sender has made these copies of itself."""

    copies: tuple[Peer, ...]


class Leave(Message, frozen=True):
    """To a predecessor: send me no more. To a successor: I have sent my last record."""

    permits: int = 0
    """Permits to pass back to the keeper of the sender's operator."""


class Ack(Message, frozen=True):
    """Answers a `Join` or a `Leave`, behind everything sent before it."""

    declined: bool = False
    """The sender is leaving and will have nothing to do with the copies of the `Join`."""


class Start(Message, frozen=True):
    """Gives a new replica its neighbours."""

    neighbours: tuple[Peer, ...]
    permits: int | None = None
    """How many copies it may make; None for no limit."""
    groups: bytes = b""
    """The key groups of a first replica. A copy starts with none."""
    epoch: int = 0
    """For an heir, the last snapshot that its parent took."""


class Permits(Message, frozen=True):
    """Permits that a departed sibling no longer needs."""

    count: int


MembershipMessage = Join | Leave | Ack | Start | Permits


class Send(Struct, frozen=True):
    """Effect: deliver `message`, after all earlier ones to the same replica."""

    to: Peer
    message: Message
