"""The evaluator: what a placement puts on each link and replica, and the MST that follows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.rates import Rates, StreamRate, rates_of

Placement = Mapping[str, Mapping[str, int]]
"""Replica counts by operator, then by node."""

ResourceKind = Literal["link", "uplink", "downlink", "replica", "no_route"]


@dataclass(slots=True)
class Load:
    """One resource, and what each bit per second of the pipeline's input puts on it."""

    kind: ResourceKind
    names: tuple[str, ...]
    """`(from, to)` for a link or missing route, `(operator, node)` for a replica, or `(node,)`."""
    capacity: float
    """Bits per second; for a replica, its node's speed."""
    per_input: float = 0.0
    streams: dict[tuple[str, str], float] = field(default_factory=dict)
    """The parts of `per_input`, by sender and reader."""

    @property
    def mst_bps(self) -> float:
        """The input rate that fills this resource."""
        return self.capacity / self.per_input

    def utilisation(self, input_bps: float) -> float:
        return input_bps / self.mst_bps if self.capacity else math.inf

    def exceeding_bps(self, input_bps: float) -> float:
        """By how much the traffic at `input_bps` exceeds a link, uplink or downlink."""
        return max(0.0, self.per_input * input_bps - self.capacity)

    def describe(self) -> str:
        if self.kind == "replica":
            return f"a replica of {self.names[0]} on {self.names[1]}"
        if self.kind in ("uplink", "downlink"):
            return f"the {self.kind} of {self.names[0]}"
        noun = "link" if self.kind == "link" else "missing route"
        return f"the {noun} {self.names[0]} -> {self.names[1]}"


@dataclass(frozen=True)
class Evaluation:
    loads: list[Load]
    """Every limited resource in use, the one that fills first at the front."""
    traffic: float
    """Bits between nodes per bit of input, counted once however many hops they take."""

    @property
    def mst_bps(self) -> float:
        return self.loads[0].mst_bps if self.loads else math.inf


def replica_counts(placement: Placement) -> dict[str, int]:
    return {operator: sum(nodes.values()) for operator, nodes in placement.items()}


def evaluate(pipeline: Pipeline, network: Network, placement: Placement) -> Evaluation:
    """The loads of a placement. It assumes that the placement keeps the rules."""
    replicas = replica_counts(placement)
    rates = rates_of(pipeline, replicas)
    on_network: dict[tuple[ResourceKind, int, int], Load] = {}
    traffic = 0.0
    for receiver, senders in crossings(rates.streams, network, placement, replicas).items():
        for sender, stream, bits in senders:
            traffic += bits
            for kind, first, second, capacity in resources_between(network, sender, receiver):
                load = on_network.get((kind, first, second))
                if load is None:
                    ends = (first,) if first == second else (first, second)
                    names = tuple([network.nodes[end].name for end in ends])
                    load = on_network[kind, first, second] = Load(kind, names, capacity)
                load.per_input += bits
                load.streams[stream] = load.streams.get(stream, 0.0) + bits
    loads = [*on_network.values(), *_replica_loads(rates, network, placement, replicas)]
    loads.sort(key=lambda load: load.capacity / load.per_input)
    return Evaluation(loads, traffic)


def crossings(
    streams: list[StreamRate], network: Network, placement: Placement, replicas: Mapping[str, int]
) -> dict[int, list[tuple[int, tuple[str, str], float]]]:
    """For each receiving node: the sending node, the stream and the bits."""
    found: dict[int, list[tuple[int, tuple[str, str], float]]] = defaultdict(list)
    for stream in streams:
        if stream.grouping == "local" or not stream.bits:
            continue
        ends = (stream.sender, stream.reader)
        per_pair = stream.bits / (replicas[stream.sender] * replicas[stream.reader])
        senders = [(network.index[node], n) for node, n in placement[stream.sender].items()]
        for node, readers in placement[stream.reader].items():
            receiver = network.index[node]
            found[receiver] += [
                (sender, ends, per_pair * count * readers)
                for sender, count in senders
                if sender != receiver
            ]
    return found


def resources_between(
    network: Network, sender: int, receiver: int
) -> Iterator[tuple[ResourceKind, int, int, float]]:
    route = network.route(sender, receiver)
    if route is None:
        yield "no_route", sender, receiver, 0.0
        return
    for here, there in pairwise(route):
        if (bandwidth := network.bandwidth(here, there)) < math.inf:
            yield "link", here, there, bandwidth
        if (uplink := network.nodes[here].uplink_bps) < math.inf:
            yield "uplink", here, here, uplink
        if (downlink := network.nodes[there].downlink_bps) < math.inf:
            yield "downlink", there, there, downlink


def _replica_loads(
    rates: Rates, network: Network, placement: Placement, replicas: Mapping[str, int]
) -> Iterator[Load]:
    for operator, work in rates.work.items():
        if work:
            for node in placement[operator]:
                speed = network.nodes[network.index[node]].speed
                yield Load("replica", (operator, node), speed, work / replicas[operator])
