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
    """It is passed on upstream too. One that has turned downstream never is, so none can circle."""


class PlacementUpdate(WireMessage, frozen=True):
    """Where an operator's replicas are now, as counted by the first reporter before it."""

    operator: str
    places: tuple[tuple[str, int], ...]
    version: tuple[int, int]
