"""The few moves that would best relieve the fullest link.

One move often gains nothing until another has made room. All replicas that have heard the same
find the same moves, so each can tell whether the first is its own.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from heapq import nsmallest
from random import Random

from anabranch.model.placement.rules import overfull
from anabranch.protocol.placement.view import (
    Loads,
    NetworkResource,
    NodeIndices,
    PlacementView,
    fullness,
)

_MOST_MOVES, _WAYS_KEPT, _MOST_TARGETS = 4, 6, 24
_MOST_PAIRS = 150_000
"""Looked at in one search, which keeps a replica from its records for about 0.3 s."""
_GAIN, _GAIN_OF_EACH_MORE = 1.1, 1.03
# Ways are compared by a sum of powers, so that easing one of two equally full links counts.
_POWER = 6

_CandidateMove = tuple[str, int, int]
"""An operator, and the nodes from and to."""


@dataclass(frozen=True)
class _Way:
    moves: tuple[_CandidateMove, ...]
    places: Mapping[str, Counter[int]]
    loads: Loads
    strain: float


class MoveSearch:
    def __init__(
        self, placement_view: PlacementView, measured: Mapping[NodeIndices, float]
    ) -> None:
        self._placement_view, self._measured, self._pairs = placement_view, measured, 0
        index = placement_view.network.index
        self._places = {
            name: Counter({index[node]: count for node, count in sorted(nodes.items())})
            for name, nodes in placement_view.placement.items()
        }
        self._sizes = {name: places.total() for name, places in self._places.items()}
        self._loads = placement_view.loads_of(placement_view.crossing)
        self._limit = self._fullest(self._loads)[0]

    def first_move_for(self, node: str) -> str | None:
        """Where this operator's replica on that node should go, if the first move is its own."""
        placement_view, start = self._placement_view, _Way((), self._places, self._loads, 0.0)
        me = placement_view.operator, placement_view.network.index[node]
        if not 0 < self._limit < float("inf") or me not in self._on_the_fullest(start):
            return None
        best, to_beat, ways = None, self._limit / _GAIN, [start]
        for _ in range(_MOST_MOVES):
            ways = self._one_move_on(ways)
            for way in ways:
                if (fullest := self._fullest(way.loads)[0]) < to_beat:
                    best, to_beat = way.moves[0], fullest
            to_beat /= _GAIN_OF_EACH_MORE
        return placement_view.network.nodes[best[2]].name if best and best[:2] == me else None

    def _one_move_on(self, ways: list[_Way]) -> list[_Way]:
        options: dict[tuple[_CandidateMove, ...], tuple[float, _CandidateMove, _Way, Loads]] = {}
        for way in ways:
            for move, change in self._options(way):
                strain = way.strain + sum(
                    self._strain(key, way.loads.get(key, 0.0) + bits)
                    - self._strain(key, way.loads.get(key, 0.0))
                    for key, bits in change.items()
                )
                # The same moves in another order are the same way.
                options.setdefault(tuple(sorted((*way.moves, move))), (strain, move, way, change))
        kept = []
        for strain, move, way, change in nsmallest(_WAYS_KEPT, options.values(), lambda o: o[:2]):
            name, source, target = move
            places = {**way.places, name: way.places[name] - Counter([source]) + Counter([target])}
            changed = {key: way.loads.get(key, 0.0) + bits for key, bits in change.items()}
            kept.append(_Way((*way.moves, move), places, way.loads | changed, strain))
        return kept

    def _options(self, way: _Way) -> Iterator[tuple[_CandidateMove, Loads]]:
        placement_view, nodes = self._placement_view, self._placement_view.network.nodes
        operators = placement_view.pipeline.operators
        for name, source in self._on_the_fullest(way):
            allowed = [placement_view.network.index[node] for node in placement_view.movable[name]]
            if len(allowed) > _MOST_TARGETS:
                allowed = Random(source).sample(allowed, _MOST_TARGETS)
            relieved = self._share(way, name, source, -1, Loads())
            for target in allowed:
                there = [operators[n] for n, at in way.places.items() for _ in range(at[target])]
                work = placement_view.work_on(target, name) / self._sizes[name]
                is_slower = nodes[target].speed < nodes[source].speed and work > self._limit / _GAIN
                if self._pairs > _MOST_PAIRS:
                    return
                if target == source or is_slower or (name, target, source) in way.moves:
                    continue
                if not overfull(nodes[target], [*there, operators[name]]):
                    yield (name, source, target), self._share(way, name, target, 1, dict(relieved))

    def _on_the_fullest(self, way: _Way) -> list[tuple[str, int]]:
        """The replicas that may move and whose traffic crosses it."""
        placement_view, key, found = self._placement_view, self._fullest(way.loads)[1], set()
        for stream in placement_view.crossing:
            for sender in way.places[stream.sender]:
                for reader in way.places[stream.reader].keys() - {sender}:
                    self._pairs += 1
                    if key == (sender, reader) or key in placement_view.route((sender, reader)):
                        found |= {(stream.sender, sender), (stream.reader, reader)}
        return sorted(one for one in found if one[0] in placement_view.movable)

    def _share(self, way: _Way, name: str, node: int, sign: int, loads: Loads) -> Loads:
        """Adds one replica's traffic to `loads`, or takes it off."""
        for stream in self._placement_view.crossing:
            if name in (stream.sender, stream.reader):
                bits = sign * stream.bits / self._sizes[stream.sender] / self._sizes[stream.reader]
                is_sending = name == stream.sender
                for other, count in way.places[
                    stream.reader if is_sending else stream.sender
                ].items():
                    self._pairs += 1
                    pair = (node, other) if is_sending else (other, node)
                    self._placement_view.add(loads, pair, bits * count)
        return loads

    def _fullest(self, loads: Loads) -> tuple[float, NetworkResource | NodeIndices | None]:
        found = ((self._fullness(key, bits), key) for key, bits in loads.items())
        return max(found, key=lambda one: one[0], default=(0.0, None))

    def _fullness(self, key: NetworkResource | NodeIndices, bits: float) -> float:
        """What is left on a link that all have left is rounding."""
        return fullness(key, bits, self._measured) if bits > 1e-12 else 0.0

    def _strain(self, key: NetworkResource | NodeIndices, bits: float) -> float:
        return float(min(self._fullness(key, bits) / self._limit, 1e6) ** _POWER)
