"""Which replicas a run starts with: at first, after a loss, and under a new plan."""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from anabranch.flow.stages import Stage
from anabranch.formats.placement_file import PlacementSource
from anabranch.model.errors import NoPlacementError, counted, listing
from anabranch.model.key_groups import MOST_OWNERS
from anabranch.model.network import Network, Node
from anabranch.model.pipeline import MAX_REPLICAS, Pipeline
from anabranch.model.placement.loads import Placement, replica_counts
from anabranch.model.placement.plan import Plan
from anabranch.model.placement.rules import allowances
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.protocol.seats import first_seats
from anabranch.runtime.net.control import Deployment

LOCAL_NODE = "local"
_CUT_BPS = 1e-9


class Deployer:
    """Without a network, one host of `slots` slots holds everything."""

    def __init__(
        self,
        stages: Mapping[str, Stage],
        pipeline: Pipeline,
        network: Network | None,
        scaling: Scaling | None,
        slots: int | None = None,
    ) -> None:
        self.plan: Plan | None = None
        self.stages = stages
        self._pipeline, self._network, self._scaling = pipeline, network, scaling
        self._slots = slots

    def deployment(
        self, absent: Collection[str] = (), cut: Collection[tuple[str, str]] = ()
    ) -> Deployment:
        """The plan stands unless it needs an absent node or a cut link."""
        if not self._network:
            return self._on_one_host()
        network = _without(self._network, absent, cut)
        used = (
            {node for nodes in self.plan.placement.values() for node in nodes} if self.plan else ()
        )
        if not self.plan or cut or not set(absent).isdisjoint(used):
            self._refuse_pins_to(absent)
            self.plan = self._planned(network)
        pipeline = self._pipeline
        return self._deploy(
            pipeline, [n for n in network.nodes if n.slots], self.plan.placement, network
        )

    def checked(self, given: PlacementSource) -> Plan:
        """A step that states no size may have any."""
        from anabranch.planning import api as planning

        assert self._network
        operators = {
            name: op if op.replicas or op.on_each else replace(op, replicas=(1, MAX_REPLICAS))
            for name, op in self._pipeline.operators.items()
        }
        return planning.given(replace(self._pipeline, operators=operators), self._network, given)

    def _planned(self, network: Network) -> Plan:
        from anabranch.planning import api as planning

        sizes = {name: (a.least, a.most) for name, a in allowances(self._pipeline, network).items()}
        operators = dict(self._pipeline.operators)
        before = replica_counts(self.plan.placement) if self.plan else {}
        for name, operator in operators.items():
            senders = [stream.sender for stream in operator.inputs if stream.grouping == "local"]
            if name in before and self.stages[name].has_connector:  # Its state is by replica.
                sizes[name] = before[name], before[name]
            elif senders and not operator.replicas and not operator.on_each:
                sizes[name] = sizes[senders[0]]
            else:
                continue
            operators[name] = (
                operator if operator.on_each else replace(operator, replicas=sizes[name])
            )
        return planning.plan(replace(self._pipeline, operators=operators), network)

    def _refuse_pins_to(self, absent: Collection[str]) -> None:
        assert self._network
        for name, allowance in allowances(self._pipeline, self._network).items():
            lost = [node for node in allowance.room if node in absent]
            if lost and (allowance.exact or len(lost) == len(allowance.room)):
                raise NoPlacementError(f"{name!r} is pinned to {listing(lost)}.")

    def _on_one_host(self) -> Deployment:
        """Pins, labels and resources speak of a network's nodes, so they do not apply here."""
        operators = {
            name: replace(operator, resources={}, max_per_node=None)
            for name, operator in self._pipeline.operators.items()
        }
        placement = {
            name: {LOCAL_NODE: (op.replicas or (1, 1))[0]} for name, op in operators.items()
        }
        needed = sum(nodes[LOCAL_NODE] for nodes in placement.values())
        # Steps that wait on something else can use more replicas than there are cores.
        slots = self._slots or needed + max(8, 2 * (os.cpu_count() or 1))
        if slots < needed:
            raise NoPlacementError(
                f"the flow starts with {counted(needed, 'replica')} and has "
                f"{counted(slots, 'slot')}. Give it at least {needed}, or fuse steps."
            )
        pipeline = replace(self._pipeline, operators=operators)
        return self._deploy(pipeline, [Node(LOCAL_NODE, slots)], placement, None)

    def _deploy(
        self, pipeline: Pipeline, nodes: list[Node], placement: Placement, network: Network | None
    ) -> Deployment:
        seats, scaled = [], set()
        for name, stage in self.stages.items():
            operator = pipeline.operators[name]
            least, most = operator.replicas or (1, None)
            if self._scaling and stage.can_scale and least != most and not operator.on_each:
                scaled.add(name)
            places = list(Counter(placement[name]).elements())
            if stage.is_keyed:
                most = min(most or MOST_OWNERS, MOST_OWNERS)
                if len(places) > most:
                    raise stage.steps[0].error(f"a keyed step has at most {MOST_OWNERS} replicas.")
            sizes = (least if name in scaled else len(places), most)
            seats += first_seats(name, places, sizes, not stage.in_edges, stage.is_local)
        # Where it was written is of no use to a worker, and may hold the user's code.
        bare = Pipeline(pipeline.name, pipeline.operators)
        return Deployment(nodes, bare, network, placement, seats, scaled, self._scaling)


def _without(
    network: Network, absent: Collection[str], cut: Collection[tuple[str, str]]
) -> Network:
    """A cut link is kept as a hopeless one, since a missing one would be routed around."""
    if not absent and not cut:
        return network
    bandwidths, size = network.bandwidths[:], len(network.nodes)
    for ends in cut:
        one, other = map(network.index.__getitem__, ends)
        bandwidths[one * size + other] = bandwidths[other * size + one] = _CUT_BPS
    nodes = tuple(replace(node, slots=0) if node.name in absent else node for node in network.nodes)
    return replace(network, nodes=nodes, bandwidths=bandwidths)
