"""An operator, as its replicas need to know it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anabranch.model.pipeline import Grouping
from anabranch.replica.limits import Limits
from anabranch.scaling.policy import Scaling
from anabranch.scaling.route import Route
from anabranch.scaling.terrain import Terrain


@dataclass(frozen=True)
class Role:
    """What all replicas of an operator have in common."""

    upstream: Mapping[str, Grouping]
    routes: Sequence[Route]
    scaling: Scaling | None = None
    """None where `Scale` events make all decisions."""
    scales: bool = True
    limits: Limits = field(default_factory=Limits)
    lateness: float | None = None
    """How long its windows stay open after their end; None if it has none."""
    moves: bool = False
    """Its replicas may go to other nodes, whether or not their number changes."""
    terrain: Terrain | None = None
    """None where copies stay on their parent's node."""
