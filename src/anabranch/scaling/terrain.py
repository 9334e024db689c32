"""What an operator's replicas are born knowing of the network, and of the plan that they serve."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from anabranch.model.loads import Placement, crossings, replica_counts, resources_between
from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.rates import Rates, Stream, rates_of
from anabranch.model.rules import Allowance

Pair = tuple[int, int]
"""A sending and a receiving node, by index."""
Resource = tuple[str, int, int, float]
"""A kind, two nodes and bits per second."""
Loads = dict[Resource | Pair, float]
"""Bits for each bit of the pipeline's input. A pair stands for its whole route."""


@dataclass(frozen=True)
class Terrain:
    pipeline: Pipeline
    network: Network
    placement: Placement
    """The plan at first, and then what the heralds have told."""
    operator: str
    allowance: Allowance
    _routes: dict[Pair, tuple[Resource, ...]] = field(default_factory=dict, repr=False)

    @cached_property
    def nodes(self) -> Sequence[str]:
        """Where its copies may go; none if they must stay with their parent."""
        is_tied = self.pipeline.is_local(self.operator)
        return [node for node, room in self.allowance.room.items() if room and not is_tied]

    @property
    def lets_it_move(self) -> bool:
        """A broadcast would reach both a replica and its heir."""
        inputs = self.pipeline.operators[self.operator].inputs
        has_broadcast = any(stream.grouping == "broadcast" for stream in inputs)
        return len(self.nodes) > 1 and not self.allowance.exact and not has_broadcast

    @cached_property
    def bits_from(self) -> Mapping[str, float]:
        return _summed((s.sender, s.bits) for s in self._crossing if s.reader == self.operator)

    @cached_property
    def bits_to(self) -> Mapping[str, float]:
        return _summed((s.reader, s.bits) for s in self._crossing if s.sender == self.operator)

    @cached_property
    def background(self) -> Loads:
        """The streams that do not touch this operator."""
        streams = [s for s in self._rates.streams if self.operator not in (s.sender, s.reader)]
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

    def work_on(self, node: int) -> float:
        """How full one bit per second of input would keep a lone replica there."""
        return self._rates.work.get(self.operator, 0.0) / self.network.nodes[node].speed

    def route(self, pair: Pair) -> tuple[Resource, ...]:
        if pair not in self._routes:
            self._routes[pair] = tuple(resources_between(self.network, *pair))
        return self._routes[pair]

    def add(self, loads: Loads, pair: Pair, bits: float) -> None:
        if pair[0] != pair[1] and bits:
            keys: list[Resource | Pair] = [pair, *self.route(pair)]
            for key in keys:
                loads[key] = loads.get(key, 0.0) + bits

    @property
    def _crossing(self) -> list[Stream]:
        return [stream for stream in self._rates.streams if stream.grouping != "local"]

    @cached_property
    def _rates(self) -> Rates:
        return rates_of(self.pipeline, replica_counts(self.placement))


def fullness(key: Resource | Pair, bits: float, measured: Mapping[Pair, float]) -> float:
    capacity = measured.get(key, math.inf) if len(key) == 2 else key[3]
    return bits / capacity if capacity else math.inf


def _summed(parts: Iterable[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for name, bits in parts:
        totals[name] += bits
    return totals
