"""What `simulate` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anabranch.model.plan import Plan


@dataclass(frozen=True, slots=True)
class Moment:
    """A point of the timeline. Rates are means over the second before it."""

    time: float
    replicas: Mapping[str, int]
    """Those that work, which leaves out those that are still starting."""
    backlog: int
    """Records that have been offered to a source or emitted, and wait to be processed."""
    load: Mapping[str, float]
    """For each operator, how many replicas of speed 1 the offered input would keep busy."""
    offered: float
    """Records per second, to all sources."""
    throughput: float
    """Records per second, into all sinks."""
    control_messages: int


@dataclass(frozen=True)
class Note:
    """From this time on, something held an operator back."""

    time: float
    operator: str
    cause: str


@dataclass(frozen=True)
class OperatorSummary:
    peak_replicas: int
    mean_replicas: float
    duplications: int
    deletions: int
    moves: int


@dataclass(frozen=True)
class Simulation:
    """A finished simulation. docs/simulation.md defines each figure."""

    policy: str
    seed: int
    seconds: float
    records_in: int
    records_out: int
    lost: int
    duplicated: int
    control_messages: int
    replica_seconds: float
    median_delay_seconds: float
    p99_delay_seconds: float
    underprovisioned_seconds: float
    overprovisioned_seconds: float
    batch_seconds: float
    operators: Mapping[str, OperatorSummary]
    notes: Sequence[Note]
    timeline: Sequence[Moment] = field(repr=False)
    plan: Plan | None = field(repr=False)

    @property
    def actions(self) -> int:
        """Replicas made and deleted."""
        return sum(one.duplications + one.deletions for one in self.operators.values())
