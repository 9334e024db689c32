"""What every replica of a run is born knowing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from anabranch.flow.connector import Context
from anabranch.flow.execution.connectors import StatePieces
from anabranch.flow.stages import Stage
from anabranch.flow.step import STATEFUL
from anabranch.protocol.channels.route import Route, upstream_of
from anabranch.protocol.limits import ReplicaLimits
from anabranch.protocol.messages import Peer
from anabranch.protocol.operator_spec import OperatorSpec
from anabranch.protocol.placement.view import PlacementView, placement_views
from anabranch.runtime.net.control import Address, Deployment, StateFolder
from anabranch.runtime.net.credentials import Credentials
from anabranch.runtime.snapshots.storage import connector_folder, read_pieces


@dataclass(frozen=True)
class RunContext:
    stages: Mapping[str, Stage]
    deployment: Deployment
    hosts: Mapping[str, Address]
    credentials: Credentials
    state: StateFolder | None

    def spec(self, operator: str) -> OperatorSpec:
        stage, deployment = self.stages[operator], self.deployment
        is_fixed, placement_view = not deployment.scaling, self._placement_views.get(operator)
        routes = [
            Route(out.reader.name, out.grouping, is_fixed, self.stages[out.reader.name].is_local)
            for out in stage.out_edges
        ]
        windowing = stage.steps[0].windowing
        round_trip = placement_view.round_trip if placement_view else 0.0
        return OperatorSpec(
            upstream_of((sender, edge.grouping) for sender, edge in stage.in_edges),
            routes,
            deployment.scaling,
            operator in deployment.scaled,
            ReplicaLimits(window_seconds=ReplicaLimits.window_seconds + round_trip),
            windowing.lateness / 1e6 if windowing else None,
            bool(placement_view and not is_fixed and operator in placement_view.movable),
            None if is_fixed else placement_view,
        )

    def context(self, replica: Peer, step: str) -> Context:
        nodes = [seat.node for seat in self.deployment.seats if seat.operator == replica.operator]
        folder = connector_folder(self.state.path, step, replica.index) if self.state else None
        return Context(replica.index, nodes, folder=folder)

    def saved_for(self, first_replica: Peer) -> dict[str, StatePieces]:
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
    def _placement_views(self) -> dict[str, PlacementView]:
        return _placement_views_of(self.stages, self.deployment)


def moving_operators(stages: Mapping[str, Stage], deployment: Deployment) -> set[str]:
    return {
        name for name, one in _placement_views_of(stages, deployment).items() if name in one.movable
    }


def _placement_views_of(
    stages: Mapping[str, Stage], deployment: Deployment
) -> dict[str, PlacementView]:
    if not deployment.network:
        return {}
    anchored = [name for name, stage in stages.items() if stage.has_connector]
    return placement_views(deployment.pipeline, deployment.network, deployment.placement, anchored)
