"""What every replica of a run is born knowing."""

from dataclasses import dataclass

from anabranch.flow.ends import Pieces
from anabranch.flow.ports import Context
from anabranch.flow.stages import Stage
from anabranch.flow.step import STATEFUL
from anabranch.replica.machine import Role
from anabranch.runtime.control import Address, Deployment, StateFolder
from anabranch.runtime.store import connector_folder, read_pieces
from anabranch.scaling.messages import Peer
from anabranch.scaling.route import Route, upstream_of


@dataclass(frozen=True)
class Site:
    stages: dict[str, Stage]
    deployment: Deployment
    hosts: dict[str, Address]
    secret: bytes
    state: StateFolder | None

    def role(self, operator: str) -> Role:
        stage, deployment = self.stages[operator], self.deployment
        routes = [
            Route(out.reader.name, out.grouping, by_node=self.stages[out.reader.name].is_local)
            for out in stage.outlets
        ]
        windowing = stage.steps[0].windowing
        return Role(
            upstream_of((sender, outlet.grouping) for sender, outlet in stage.inlets),
            routes,
            deployment.scaling,
            operator in deployment.copy_nodes,
            lateness=windowing.lateness / 1e6 if windowing else None,
        )

    def context(self, replica: Peer, step: str) -> Context:
        nodes = [seat.node for seat in self.deployment.seats if seat.operator == replica.operator]
        folder = connector_folder(self.state.path, step, replica.index) if self.state else None
        return Context(replica.index, nodes, folder=folder)

    def saved_for(self, first_replica: Peer) -> dict[str, Pieces]:
        if not self.state:
            return {}
        operator, index = first_replica.operator, first_replica.index
        [seat] = [s for s in self.deployment.seats if (s.operator, s.index) == (operator, index)]
        wanted = {
            step.name: seat.groups if step.kind in STATEFUL else [index]
            for step in self.stages[operator].steps
        }
        return read_pieces(self.state.path, self.state.parts, wanted)
