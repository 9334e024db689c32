"""What neighbours tell each other about the network, and about where replicas are."""

from anabranch.protocol.messages import WireMessage


class Bottleneck(WireMessage, frozen=True):
    """The route between these nodes is full, or was lately."""

    sender: str
    receiver: str
    bps: float
    """What the route carries. Infinite if that is about what the network file states."""
    is_current: bool
    """The replica that gets this message is sending over the route."""
    goes_upstream: bool = False
    """Pass it on upstream too. This is cleared when it goes downstream, so it cannot circle."""


class PlacementUpdate(WireMessage, frozen=True):
    """Where an operator's replicas are now, as counted by the first reporter before it."""

    operator: str
    by_node: tuple[tuple[str, int], ...]
    version: tuple[int, int]
