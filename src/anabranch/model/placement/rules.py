"""Where an operator may run on a given network, with its pins and labels resolved."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from anabranch.model.errors import counted, format_counts, listing, suggest
from anabranch.model.network import Network, Node
from anabranch.model.pipeline import Operator, Pipeline
from anabranch.model.placement.loads import Placement
from anabranch.model.units import Amount

# Lets three replicas of 0.1 share a resource of 0.3, though their float sum is a little more.
RESOURCE_TOLERANCE = 1 + 1e-12


@dataclass(frozen=True)
class Allowance:
    """How many replicas one operator may have, and on which nodes."""

    least: int
    most: int
    room: Mapping[str, int]
    """For each allowed node, how many replicas it could hold with no other operator on it."""
    exact: Mapping[str, int]
    """The counts by node where the user gave them, else empty."""


def allowances(pipeline: Pipeline, network: Network) -> dict[str, Allowance]:
    """Raises `InputError` for a node, label or unit that the network does not know."""
    labelled: dict[str, list[Node]] = {}
    for node in network.nodes:
        for label in node.labels:
            labelled.setdefault(label, []).append(node)
    return {
        name: _allowance(pipeline, operator, network, labelled)
        for name, operator in pipeline.operators.items()
    }


def room_on(node: Node, operator: Operator) -> int:
    room = min(node.slots, operator.max_per_node or node.slots)
    for resource, needed in operator.resources.items():
        if needed.value:
            room = min(room, int(amount_on(node, resource) * RESOURCE_TOLERANCE / needed.value))
    return room


def broken_rule(
    pipeline: Pipeline, network: Network, allowed: Mapping[str, Allowance], placement: Placement
) -> str | None:
    """The first rule that a placement breaks. The caller has checked its replica counts."""
    present: dict[str, list[Operator]] = defaultdict(list)
    for name, operator in pipeline.operators.items():
        counts, exact = placement[name], allowed[name].exact
        if exact and counts != exact:
            return f"{name!r} must be on {format_counts(exact)}, and is on {format_counts(counts)}"
        for node, count in counts.items():
            if node not in allowed[name].room:
                return f"{name!r} is on {node}, and its pin allows {listing(allowed[name].room)}"
            present[node] += [operator] * count
        for stream in operator.inputs:
            senders = placement[stream.sender]
            if stream.grouping == "local" and _proportions(counts) != _proportions(senders):
                return (
                    f"{name!r} reads {stream.sender!r} locally, so it must lie in the same "
                    f"proportions; it is on {format_counts(counts)}, and its sender on "
                    f"{format_counts(senders)}"
                )
    reasons = (overfull(network.nodes[network.index[node]], on) for node, on in present.items())
    return next(filter(None, reasons), None)


def _proportions(counts: Mapping[str, int]) -> dict[str, int]:
    divisor = math.gcd(*counts.values())
    return {node: count // divisor for node, count in counts.items()}


def overfull(node: Node, replicas: Sequence[Operator]) -> str | None:
    """Why a node cannot hold these replicas together, if it cannot."""
    if (count := len(replicas)) > node.slots:
        return f"{node.name} has {counted(node.slots, 'slot')} for {counted(count, 'replica')}"
    present = Counter(operator.name for operator in replicas)
    for operator in replicas:
        if present[operator.name] > (operator.max_per_node or node.slots):
            return (
                f"{node.name} has {present[operator.name]} replicas of {operator.name!r}, "
                f"whose max_per_node is {operator.max_per_node}"
            )
    for resource, needed in needs_of((operator, 1) for operator in replicas).items():
        if needed.value > amount_on(node, resource) * RESOURCE_TOLERANCE:
            has = Amount(amount_on(node, resource), needed.is_size)
            return f"{node.name} has {has} of {resource!r}, and its replicas take {needed}"
    return None


def needs_of(replicas: Iterable[tuple[Operator, int]]) -> dict[str, Amount]:
    """The total of each resource that so many replicas of each operator take."""
    needs: dict[str, Amount] = {}
    for operator, count in replicas:
        for resource, amount in operator.resources.items():
            so_far = needs.get(resource, Amount(0)).value
            needs[resource] = Amount(so_far + amount.value * count, amount.is_size)
    return needs


def amount_on(node: Node, resource: str) -> float:
    """A node has none of a resource that it does not list."""
    return node.resources[resource].value if resource in node.resources else 0.0


def _allowance(
    pipeline: Pipeline, operator: Operator, network: Network, labelled: Mapping[str, list[Node]]
) -> Allowance:
    _check_names(pipeline, operator, network, labelled)
    _check_units(pipeline, operator, network)
    exact = operator.pin_counts
    if operator.on_each is not None:
        exact = {node.name: 1 for node in labelled[operator.on_each]}
    nodes = network.nodes
    if exact:
        nodes = tuple(node for node in nodes if node.name in exact)
    elif pins := set(operator.pin):
        nodes = tuple(node for node in nodes if node.name in pins or pins & node.labels)
    least, most = (sum(exact.values()),) * 2 if exact else operator.replicas or (1, 1)
    if operator.resources or operator.max_per_node:
        return Allowance(least, most, {n.name: room_on(n, operator) for n in nodes}, exact)
    return Allowance(least, most, {node.name: node.slots for node in nodes}, exact)


def _check_names(
    pipeline: Pipeline, operator: Operator, network: Network, labelled: Mapping[str, list[Node]]
) -> None:
    if operator.on_each is not None and operator.on_each not in labelled:
        advice = suggest(operator.on_each, sorted(labelled))
        problem = f"no node of the network has the label {operator.on_each!r}. {advice}"
        raise pipeline.error(operator.name, "on_each", problem=problem)
    for name in operator.pin_counts:
        if name not in network.index:
            problem = f"unknown node {name!r}. {suggest(name, network.index)}"
            raise pipeline.error(operator.name, "pin", name, problem=problem)
    for index, name in enumerate(operator.pin):
        if name not in network.index and name not in labelled:
            advice = suggest(name, [*network.index, *sorted(labelled)])
            keys: list[str | int] = ["pin", index] if len(operator.pin) > 1 else ["pin"]
            problem = f"unknown node or label {name!r}. {advice}"
            raise pipeline.error(operator.name, *keys, problem=problem)


def _check_units(pipeline: Pipeline, operator: Operator, network: Network) -> None:
    for resource, needed in operator.resources.items():
        for node in network.nodes:
            has = node.resources.get(resource)
            if has and has.value and needed.value and has.is_size != needed.is_size:
                problem = (
                    f"{needed} cannot be compared with the {has} of node {node.name!r}: "
                    "one has no unit. Give both a unit, or neither."
                )
                raise pipeline.error(operator.name, "resources", resource, problem=problem)
