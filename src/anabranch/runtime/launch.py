"""What the supervisor works out once, and hands to the processes that it starts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from anabranch.flow.stages import Stage
from anabranch.model.network import Node
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import Placement
from anabranch.protocol.operator_spec import InitialReplica, OperatorSpec
from anabranch.runtime.net.control import Address, StateFolder
from anabranch.runtime.net.credentials import Credentials

StageRewrite = Callable[[Mapping[str, Stage]], Mapping[str, Stage]]
"""Changes a flow after it is loaded. The testbed replaces sources and sinks with it."""


@dataclass(frozen=True)
class Deployment:
    nodes: list[Node]
    """The nodes that get a host."""
    pipeline: Pipeline
    placement: Placement
    specs: Mapping[str, OperatorSpec]

    @property
    def initial_replicas(self) -> list[InitialReplica]:
        return [replica for spec in self.specs.values() for replica in spec.initial_replicas]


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
    rewrite: StageRewrite | None = None
    notes_records: bool = False
    """Until the first snapshot, replicas write each record down, to find one that crashes them."""
