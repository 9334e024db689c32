"""A placement's figures besides its rate: nodes used, latency, and the moves to reach it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import zip_longest

from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import Placement


@dataclass(frozen=True)
class Move:
    """One replica's change of node. It is new if `source` is None, and removed if `target` is."""

    operator: str
    source: str | None
    target: str | None


def nodes_used(placement: Placement) -> int:
    return len({node for nodes in placement.values() for node in nodes})


def moves_between(before: Placement, after: Placement) -> tuple[Move, ...]:
    moves: list[Move] = []
    for operator, nodes in after.items():
        old, new = Counter(before.get(operator, {})), Counter(nodes)
        ends = zip_longest((old - new).elements(), (new - old).elements())
        moves += [Move(operator, source, target) for source, target in ends]
    return tuple(moves)


def path_latency(pipeline: Pipeline, network: Network, placement: Placement) -> float:
    """The most link latency, in seconds, along any path through the replicas."""
    if not network.latencies:
        return 0.0
    longest: dict[tuple[str, str], float] = defaultdict(float)
    for name, operator in pipeline.operators.items():
        for there in placement[name]:
            for stream in operator.inputs:
                for here in [there] if stream.grouping == "local" else placement[stream.sender]:
                    ends = network.index[here], network.index[there]
                    route = here != there and network.route(*ends)
                    total = longest[stream.sender, here] + (network.latency(route) if route else 0)
                    longest[name, there] = max(longest[name, there], total)
    return max(longest.values(), default=0.0)
