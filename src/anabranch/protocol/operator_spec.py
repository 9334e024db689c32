"""An operator, as its replicas need to know it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anabranch.model.pipeline import Grouping
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.protocol.channels.route import Route
from anabranch.protocol.limits import ReplicaLimits
from anabranch.protocol.placement.view import PlacementView


@dataclass(frozen=True)
class OperatorSpec:
    """What all replicas of an operator have in common."""

    upstream: Mapping[str, Grouping]
    routes: Sequence[Route]
    scaling: Scaling | None = None
    """None where `Scale` events make all decisions."""
    scales: bool = True
    limits: ReplicaLimits = field(default_factory=ReplicaLimits)
    lateness: float | None = None
    """How long its windows stay open after their end; None if it has none."""
    moves: bool = False
    """Its replicas may go to other nodes, whether or not their number changes."""
    placement_view: PlacementView | None = None
    """None where copies stay on their parent's node."""
