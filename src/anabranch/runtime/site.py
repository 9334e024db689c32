"""What every replica of a run is born knowing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from anabranch.flow.ends import Pieces
from anabranch.flow.ports import Context
from anabranch.flow.stages import Stage
from anabranch.flow.step import STATEFUL
from anabranch.replica.limits import Limits
from anabranch.replica.role import Role
from anabranch.runtime.control import Address, Deployment, StateFolder
from anabranch.runtime.credentials import Credentials
from anabranch.runtime.store import connector_folder, read_pieces
from anabranch.scaling.messages import Peer
from anabranch.scaling.route import Route, upstream_of
from anabranch.scaling.terrain import Terrain, terrains_of


@dataclass(frozen=True)
class Site:
    stages: Mapping[str, Stage]
    deployment: Deployment
    hosts: Mapping[str, Address]
    credentials: Credentials
    state: StateFolder | None

    def role(self, operator: str) -> Role:
        stage, deployment = self.stages[operator], self.deployment
        is_fixed, terrain = not deployment.scaling, self._terrains.get(operator)
        routes = [
            Route(out.reader.name, out.grouping, is_fixed, self.stages[out.reader.name].is_local)
            for out in stage.outlets
        ]
        windowing = stage.steps[0].windowing
        round_trip = terrain.round_trip if terrain else 0.0
        return Role(
            upstream_of((sender, outlet.grouping) for sender, outlet in stage.inlets),
            routes,
            deployment.scaling,
            operator in deployment.scaled,
            Limits(window_seconds=Limits.window_seconds + round_trip),
            windowing.lateness / 1e6 if windowing else None,
            bool(terrain and not is_fixed and operator in terrain.movable),
            None if is_fixed else terrain,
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

    @cached_property
    def _terrains(self) -> dict[str, Terrain]:
        return _terrains_of(self.stages, self.deployment)


def moving_operators(stages: Mapping[str, Stage], deployment: Deployment) -> set[str]:
    return {name for name, one in _terrains_of(stages, deployment).items() if name in one.movable}


def _terrains_of(stages: Mapping[str, Stage], deployment: Deployment) -> dict[str, Terrain]:
    if not deployment.network:
        return {}
    anchored = [name for name, stage in stages.items() if stage.has_connector]
    return terrains_of(deployment.pipeline, deployment.network, deployment.placement, anchored)
