"""What an operator's replicas know of the network, and of where all replicas are placed."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import Placement, crossings, replica_counts, resources_between
from anabranch.model.placement.rates import Rates, StreamRate, rates_of
from anabranch.model.placement.rules import allowances

NodeIndices = tuple[int, int]
"""A sending and a receiving node, by index."""
NetworkResource = tuple[str, int, int, float]
"""A kind, two nodes and bits per second."""
LoadKey = NetworkResource | NodeIndices
"""One resource, or a pair of nodes that stands for the whole route between them."""
Loads = dict[LoadKey, float]
"""Bits for each bit of the pipeline's input."""


@dataclass(frozen=True)
class PlacementView:
    pipeline: Pipeline
    network: Network
    placement: Placement
    """The plan at first, and later what the reporters have counted."""
    operator: str
    allowed_nodes: Mapping[str, Sequence[str]]
    """By operator, where its copies may go; nowhere if they must stay with their parent."""
    movable: Collection[str]
    """The operators whose replicas may move."""
    _routes: dict[NodeIndices, list[NetworkResource]] = field(default_factory=dict, repr=False)

    @cached_property
    def bits_from(self) -> Mapping[str, float]:
        return _summed((s.sender, s.bits) for s in self.remote_streams if s.reader == self.operator)

    @cached_property
    def bits_to(self) -> Mapping[str, float]:
        return _summed((s.reader, s.bits) for s in self.remote_streams if s.sender == self.operator)

    @cached_property
    def background(self) -> Loads:
        """The loads of the streams that do not touch this operator."""
        others = [s for s in self.remote_streams if self.operator not in (s.sender, s.reader)]
        return self.loads_of(others)

    def loads_of(self, streams: list[StreamRate]) -> Loads:
        sizes, loads = replica_counts(self.placement), Loads()
        for receiver, senders in crossings(streams, self.network, self.placement, sizes).items():
            for sender, _, bits in senders:
                self.add(loads, (sender, receiver), bits)
        return loads

    @property
    def round_trip(self) -> float:
        """The longest round trip to a sender, as planned. Credit must last that long."""
        network, inputs = self.network, self.pipeline.operators[self.operator].inputs
        if not network.latencies:
            return 0.0
        senders = {network.index[node] for one in inputs for node in self.placement[one.sender]}
        readers = {network.index[node] for node in self.placement[self.operator]}
        # Credit finds its way back even where records can go one way only.
        routes = (network.route(one, other) for one in senders for other in readers - {one})
        return 2 * max((network.latency(route) for route in routes if route), default=0.0)

    def work_on(self, node: int, operator: str) -> float:
        """How full one bit per second of input would keep a lone replica there."""
        return self._rates.work.get(operator, 0.0) / self.network.nodes[node].speed

    def route(self, pair: NodeIndices) -> list[NetworkResource]:
        if pair not in self._routes:
            self._routes[pair] = list(resources_between(self.network, *pair))
        return self._routes[pair]

    def add(self, loads: Loads, pair: NodeIndices, bits: float) -> None:
        if pair[0] != pair[1] and bits:
            keys: list[LoadKey] = [pair, *self.route(pair)]
            for key in keys:
                loads[key] = loads.get(key, 0.0) + bits

    @cached_property
    def remote_streams(self) -> list[StreamRate]:
        return [stream for stream in self._rates.streams if stream.grouping != "local"]

    @cached_property
    def _rates(self) -> Rates:
        return rates_of(self.pipeline, replica_counts(self.placement))


def placement_views(
    pipeline: Pipeline, network: Network, placement: Placement, anchored: Collection[str]
) -> dict[str, PlacementView]:
    """A view for each operator. Replicas of the `anchored` operators never move."""
    allowed, movable = {}, set()
    for name, allowance in allowances(pipeline, network).items():
        nodes = [node for node, room in allowance.room.items() if room]
        allowed[name] = [] if pipeline.is_local(name) else nodes
        # A broadcast record would reach both a moving replica and its replacement.
        is_broadcast = any(one.grouping == "broadcast" for one in pipeline.operators[name].inputs)
        if len(allowed[name]) > 1 and not (allowance.exact or is_broadcast or name in anchored):
            movable.add(name)
    routes: dict[NodeIndices, list[NetworkResource]] = {}
    return {
        name: PlacementView(pipeline, network, placement, name, allowed, movable, routes)
        for name in allowed
    }


def fullness(key: LoadKey, bits: float, measured: Mapping[NodeIndices, float]) -> float:
    capacity = measured.get(key, math.inf) if len(key) == 2 else key[3]
    return bits / capacity if capacity else math.inf


def _summed(parts: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for name, bits in parts:
        totals[name] += bits
    return totals
