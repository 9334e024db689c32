"""What a host knows of its run. Each replica inherits it when the host forks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from anabranch.flow.connector import Context
from anabranch.flow.stages import Stage
from anabranch.flow.state.pieces import StatePieces
from anabranch.flow.step import STATEFUL
from anabranch.protocol.messages import Peer
from anabranch.runtime.launch import Deployment
from anabranch.runtime.net.control import Address, StateFolder
from anabranch.runtime.net.credentials import Credentials
from anabranch.runtime.node.generators import InheritedGenerator
from anabranch.runtime.snapshots.storage import connector_folder, read_pieces


@dataclass(frozen=True)
class RunContext:
    stages: Mapping[str, Stage]
    deployment: Deployment
    hosts: Mapping[str, Address]
    credentials: Credentials
    state: StateFolder | None
    notes_records: bool = False
    generators: Sequence[InheritedGenerator] = ()
    has_lost_threads: bool = False
    """Loading the flow started threads, which no fork has."""

    def connector_context(self, replica: Peer, step: str) -> Context:
        nodes = [one.node for one in self.deployment.specs[replica.operator].initial_replicas]
        folder = connector_folder(self.state.path, step, replica.index) if self.state else None
        return Context(replica.index, nodes, folder=folder)

    def saved_state(self, initial: Peer) -> dict[str, StatePieces]:
        """The part of the last snapshot that belongs to one of the initial replicas."""
        if not self.state:
            return {}
        groups = self.deployment.specs[initial.operator].initial_replicas[initial.index].groups
        wanted = {
            step.name: groups if step.kind in STATEFUL else [initial.index]
            for step in self.stages[initial.operator].steps
        }
        return read_pieces(self.state.path, self.state.parts, wanted)
