"""A placement together with what is known about it."""

from dataclasses import dataclass, field

from anabranch.model.loads import Evaluation, Load, Placement
from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.rates import source_shares


@dataclass(frozen=True)
class Plan:
    """What `plan` returns. Rates are in bits per second, and `math.inf` where unlimited."""

    placement: Placement
    upper_bound_bps: float
    """No placement sustains more than this."""
    optimal: bool
    """Whether it is proved that no placement sustains more."""
    strategy: str
    solve_seconds: float
    pipeline: Pipeline = field(repr=False)
    network: Network = field(repr=False)
    evaluation: Evaluation = field(repr=False)

    @property
    def mst_bps(self) -> float:
        """The maximum sustainable throughput: the total input that overloads nothing."""
        return self.evaluation.mst_bps

    @property
    def bottleneck(self) -> Load | None:
        """The resource that is full at the MST; None if the MST is unlimited."""
        return next(iter(self.evaluation.loads), None)

    @property
    def source_bps(self) -> dict[str, float]:
        """The input that each source gets at the MST."""
        shares = source_shares(self.pipeline)
        return {name: share and share * self.mst_bps for name, share in shares.items()}

    @property
    def nodes_used(self) -> int:
        return len({node for nodes in self.placement.values() for node in nodes})

    @property
    def traffic_bps(self) -> float:
        """The traffic between nodes at the MST."""
        return self.evaluation.traffic and self.evaluation.traffic * self.mst_bps
