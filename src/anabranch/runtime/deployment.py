"""Which replicas a run starts with, and where their copies may go."""

import os
from collections.abc import Mapping
from dataclasses import replace

from anabranch.flow.stages import Stage
from anabranch.model.errors import NoPlacementError, counted
from anabranch.model.key_groups import MOST_OWNERS
from anabranch.model.loads import Placement
from anabranch.model.network import Network, Node
from anabranch.model.pipeline import Operator, Pipeline
from anabranch.model.plan import Plan
from anabranch.model.rules import allowances
from anabranch.runtime.control import Deployment
from anabranch.scaling.policy import Scaling
from anabranch.scaling.seats import first_seats

LOCAL_NODE = "local"


def on_one_host(
    stages: Mapping[str, Stage], pipeline: Pipeline, slots: int | None, scaling: Scaling
) -> Deployment:
    """Pins, labels and resources speak of a network's nodes, so they do not apply here."""
    operators = {
        name: replace(operator, resources={}, max_per_node=None)
        for name, operator in pipeline.operators.items()
    }
    placement = {name: {LOCAL_NODE: (op.replicas or (1, 1))[0]} for name, op in operators.items()}
    needed = sum(nodes[LOCAL_NODE] for nodes in placement.values())
    if slots is None:
        # Steps that wait on something else can use more replicas than there are cores.
        slots = needed + max(8, 2 * (os.cpu_count() or 1))
    if slots < needed:
        raise NoPlacementError(
            f"the flow starts with {counted(needed, 'replica')} and has {counted(slots, 'slot')}. "
            f"Give it at least {needed}, or fuse steps."
        )
    allowed = {name: [LOCAL_NODE] for name in operators}
    return _deploy(stages, operators, [Node(LOCAL_NODE, slots)], placement, allowed, scaling)


def from_plan(
    stages: Mapping[str, Stage], pipeline: Pipeline, plan: Plan, scaling: Scaling
) -> Deployment:
    allowed = {
        name: [node for node, room in allowance.room.items() if room]
        for name, allowance in allowances(pipeline, plan.network).items()
    }
    nodes = [node for node in plan.network.nodes if node.slots]
    return _deploy(stages, dict(pipeline.operators), nodes, plan.placement, allowed, scaling)


def with_starting_sizes(pipeline: Pipeline, network: Network) -> Pipeline:
    """A step that states no size starts with one replica, or behind `local` one for each sender."""
    sizes = {name: (a.least, a.most) for name, a in allowances(pipeline, network).items()}
    operators = dict(pipeline.operators)
    for name, operator in operators.items():
        senders = [stream.sender for stream in operator.inputs if stream.grouping == "local"]
        if senders and not operator.replicas and not operator.on_each:
            sizes[name] = sizes[senders[0]]
            operators[name] = replace(operator, replicas=sizes[name])
    return replace(pipeline, operators=operators)


def _deploy(
    stages: Mapping[str, Stage],
    operators: dict[str, Operator],
    nodes: list[Node],
    placement: Placement,
    allowed: Mapping[str, list[str]],
    scaling: Scaling,
) -> Deployment:
    seats, copy_nodes = [], {}
    for name, stage in stages.items():
        operator = operators[name]
        least, most = operator.replicas or (1, None)
        scales = stage.can_scale and least != most and not operator.on_each
        if scales:
            copy_nodes[name] = [] if stage.is_local else allowed[name]
        places = [node for node, count in placement[name].items() for _ in range(count)]
        if stage.is_keyed:
            most = min(most or MOST_OWNERS, MOST_OWNERS)
            if len(places) > most:
                raise stage.steps[0].error(f"a keyed step has at most {MOST_OWNERS} replicas.")
        sizes = (least if scales else len(places), most)
        seats += first_seats(name, places, sizes, not stage.inlets, stage.is_local)
    return Deployment(nodes, operators, seats, copy_nodes, scaling)
