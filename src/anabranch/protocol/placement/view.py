"""What an operator's replicas are born knowing of the network, and of the plan that they serve."""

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
Loads = dict[NetworkResource | NodeIndices, float]
"""Bits for each bit of the pipeline's input. A pair stands for its whole route."""


@dataclass(frozen=True)
class PlacementView:
    pipeline: Pipeline
    network: Network
    placement: Placement
    """The plan at first, and then what the reporters have told."""
    operator: str
    homes: Mapping[str, Sequence[str]]
    """By operator, where its copies may go; nowhere if they must stay with their parent."""
    movable: Mapping[str, Sequence[str]]
    """The same, for the operators whose replicas may move."""
    _routes: dict[NodeIndices, tuple[NetworkResource, ...]] = field(
        default_factory=dict, repr=False
    )

    @cached_property
    def bits_from(self) -> Mapping[str, float]:
        return _summed((s.sender, s.bits) for s in self.crossing if s.reader == self.operator)

    @cached_property
    def bits_to(self) -> Mapping[str, float]:
        return _summed((s.reader, s.bits) for s in self.crossing if s.sender == self.operator)

    @cached_property
    def background(self) -> Loads:
        """The streams that do not touch this operator."""
        return self.loads_of(
            [s for s in self.crossing if self.operator not in (s.sender, s.reader)]
        )

    def loads_of(self, streams: list[StreamRate]) -> Loads:
        sizes, loads = replica_counts(self.placement), Loads()
        for receiver, senders in crossings(streams, self.network, self.placement, sizes).items():
            for sender, _, bits in senders:
                self.add(loads, (sender, receiver), bits)
        return loads

    @property
    def round_trip(self) -> float:
        """The longest between a replica and a sender, as planned. Credit must last that long."""
        network, inputs = self.network, self.pipeline.operators[self.operator].inputs
        if not network.latencies:
            return 0.0
        senders = {
            network.index[node] for stream in inputs for node in self.placement[stream.sender]
        }
        readers = {network.index[node] for node in self.placement[self.operator]}
        # Credit finds its way back even where records can go one way only.
        routes = (network.route(one, other) for one in senders for other in readers - {one})
        return 2 * max((network.latency(route) for route in routes if route), default=0.0)

    def work_on(self, node: int, operator: str) -> float:
        """How full one bit per second of input would keep a lone replica there."""
        return self._rates.work.get(operator, 0.0) / self.network.nodes[node].speed

    def route(self, pair: NodeIndices) -> tuple[NetworkResource, ...]:
        if pair not in self._routes:
            self._routes[pair] = tuple(resources_between(self.network, *pair))
        return self._routes[pair]

    def add(self, loads: Loads, pair: NodeIndices, bits: float) -> None:
        if pair[0] != pair[1] and bits:
            keys: list[NetworkResource | NodeIndices] = [pair, *self.route(pair)]
            for key in keys:
                loads[key] = loads.get(key, 0.0) + bits

    @cached_property
    def crossing(self) -> list[StreamRate]:
        return [stream for stream in self._rates.streams if stream.grouping != "local"]

    @cached_property
    def _rates(self) -> Rates:
        return rates_of(self.pipeline, replica_counts(self.placement))


def placement_views(
    pipeline: Pipeline, network: Network, placement: Placement, anchored: Collection[str]
) -> dict[str, PlacementView]:
    """A reader of a broadcast stays too: a record would reach both it and its replacement."""
    homes, movable = {}, {}
    for name, allowance in allowances(pipeline, network).items():
        is_tied = pipeline.is_local(name)
        homes[name] = [node for node, room in allowance.room.items() if room and not is_tied]
        hears_all = any(one.grouping == "broadcast" for one in pipeline.operators[name].inputs)
        if len(homes[name]) > 1 and not (allowance.exact or hears_all or name in anchored):
            movable[name] = homes[name]
    routes: dict[NodeIndices, tuple[NetworkResource, ...]] = {}
    return {
        name: PlacementView(pipeline, network, placement, name, homes, movable, routes)
        for name in homes
    }


def fullness(
    key: NetworkResource | NodeIndices, bits: float, measured: Mapping[NodeIndices, float]
) -> float:
    capacity = measured.get(key, math.inf) if len(key) == 2 else key[3]
    return bits / capacity if capacity else math.inf


def _summed(parts: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for name, bits in parts:
        totals[name] += bits
    return totals
