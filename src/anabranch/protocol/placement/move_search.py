"""The few moves that would take the most load off the fullest link.

One move often gains nothing until another has made room. All replicas that have the same view
find the same moves, so each can tell whether the first is its own.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from heapq import nsmallest
from random import Random

from anabranch.model.placement.rules import overfull
from anabranch.protocol.placement.view import LoadKey, Loads, NodeIndices, PlacementView, fullness

_MOST_MOVES, _BEAM_WIDTH, _MOST_TARGETS = 4, 6, 24
_MOST_PAIRS = 150_000
"""Pairs of nodes in one search. So many keep a replica from its records for about 0.3 s."""
_GAIN, _GAIN_OF_EACH_MORE = 1.1, 1.03
# Paths are scored by a sum of powers, so that easing one of two equally full links counts.
_POWER = 6

_CandidateMove = tuple[str, int, int]
"""An operator, and the nodes from and to."""


@dataclass(frozen=True)
class _MovePath:
    """A sequence of moves, with the replica counts and the loads that it leads to."""

    moves: tuple[_CandidateMove, ...]
    counts: Mapping[str, Counter[int]]
    loads: Loads
    score: float


class MoveSearch:
    def __init__(self, view: PlacementView, measured: Mapping[NodeIndices, float]) -> None:
        self._view, self._measured, self._pairs = view, measured, 0
        index = view.network.index
        self._counts = {
            name: Counter({index[node]: count for node, count in sorted(nodes.items())})
            for name, nodes in view.placement.items()
        }
        self._sizes = {name: counts.total() for name, counts in self._counts.items()}
        self._loads = view.loads_of(view.remote_streams)
        self._limit = self._fullest(self._loads)[0]

    def first_move_for(self, node: str) -> str | None:
        """Where this operator's replica on that node should go, if the first move is its own."""
        view, start = self._view, _MovePath((), self._counts, self._loads, 0.0)
        me = view.operator, view.network.index[node]
        if not 0 < self._limit < float("inf") or me not in self._on_fullest_link(start):
            return None
        best, to_beat, paths = None, self._limit / _GAIN, [start]
        for _ in range(_MOST_MOVES):
            paths = self._extend(paths)
            for path in paths:
                if (fullest := self._fullest(path.loads)[0]) < to_beat:
                    best, to_beat = path.moves[0], fullest
            to_beat /= _GAIN_OF_EACH_MORE
        return view.network.nodes[best[2]].name if best and best[:2] == me else None

    def _extend(self, paths: list[_MovePath]) -> list[_MovePath]:
        options: dict[object, tuple[float, _CandidateMove, _MovePath, Loads]] = {}
        for path in paths:
            for move, change in self._options(path):
                score = path.score + sum(
                    self._score(key, path.loads.get(key, 0.0) + bits)
                    - self._score(key, path.loads.get(key, 0.0))
                    for key, bits in change.items()
                )
                # The same moves in another order count as the same path.
                options.setdefault(tuple(sorted((*path.moves, move))), (score, move, path, change))
        kept = []
        for score, move, path, change in nsmallest(_BEAM_WIDTH, options.values(), lambda o: o[:2]):
            name, source, target = move
            moved = path.counts[name] - Counter([source]) + Counter([target])
            counts = {**path.counts, name: moved}
            changed = {key: path.loads.get(key, 0.0) + bits for key, bits in change.items()}
            kept.append(_MovePath((*path.moves, move), counts, path.loads | changed, score))
        return kept

    def _options(self, path: _MovePath) -> Iterator[tuple[_CandidateMove, Loads]]:
        view, nodes = self._view, self._view.network.nodes
        operators = view.pipeline.operators
        for name, source in self._on_fullest_link(path):
            allowed = [view.network.index[node] for node in view.allowed_nodes[name]]
            if len(allowed) > _MOST_TARGETS:
                allowed = Random(source).sample(allowed, _MOST_TARGETS)
            removed = self._add_traffic(path, name, source, -1, Loads())
            for target in allowed:
                there = [operators[n] for n, at in path.counts.items() for _ in range(at[target])]
                work = view.work_on(target, name) / self._sizes[name]
                is_slower = nodes[target].speed < nodes[source].speed and work > self._limit / _GAIN
                if self._pairs > _MOST_PAIRS:
                    return
                if target == source or is_slower or (name, target, source) in path.moves:
                    continue
                if not overfull(nodes[target], [*there, operators[name]]):
                    change = self._add_traffic(path, name, target, 1, dict(removed))
                    yield (name, source, target), change

    def _on_fullest_link(self, path: _MovePath) -> list[tuple[str, int]]:
        """The replicas that may move and whose traffic crosses the fullest link."""
        view, key, found = self._view, self._fullest(path.loads)[1], set()
        for stream in view.remote_streams:
            for sender in path.counts[stream.sender]:
                for reader in path.counts[stream.reader].keys() - {sender}:
                    self._pairs += 1
                    if key == (sender, reader) or key in view.route((sender, reader)):
                        found |= {(stream.sender, sender), (stream.reader, reader)}
        return sorted(one for one in found if one[0] in view.movable)

    def _add_traffic(self, path: _MovePath, name: str, node: int, sign: int, loads: Loads) -> Loads:
        """Adds one replica's traffic to `loads`, or takes it off."""
        for stream in self._view.remote_streams:
            if name in (stream.sender, stream.reader):
                bits = sign * stream.bits / self._sizes[stream.sender] / self._sizes[stream.reader]
                is_sending = name == stream.sender
                others = path.counts[stream.reader if is_sending else stream.sender]
                for other, count in others.items():
                    self._pairs += 1
                    pair = (node, other) if is_sending else (other, node)
                    self._view.add(loads, pair, bits * count)
        return loads

    def _fullest(self, loads: Loads) -> tuple[float, LoadKey | None]:
        found = ((self._fullness(key, bits), key) for key, bits in loads.items())
        return max(found, key=lambda one: one[0], default=(0.0, None))

    def _fullness(self, key: LoadKey, bits: float) -> float:
        """A link that all traffic has left keeps a rounding error, which counts as no load."""
        return fullness(key, bits, self._measured) if bits > 1e-12 else 0.0

    def _score(self, key: LoadKey, bits: float) -> float:
        return float(min(self._fullness(key, bits) / self._limit, 1e6) ** _POWER)
