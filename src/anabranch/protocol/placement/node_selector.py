"""Which node leaves the most headroom for a replica, as far as one replica can tell."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from random import Random

from anabranch.protocol.membership import Membership
from anabranch.protocol.messages import Peer
from anabranch.protocol.placement.view import Loads, NodeIndices, PlacementView, fullness

_MOST_STRANGE_NODES = 48
# A link gives less than its nominal rate, and a split is never quite even.
_EXPLAINED = 0.7
# While a backlog is worked off, links that are not the limit are full for a while too.
_NEAR_THE_LIMIT = 0.9


class NodeSelector:
    """One look at the places of the neighbours and of the pool.

    All loads are linear in the input, so no rate is needed to compare two nodes.
    """

    def __init__(
        self,
        placement_view: PlacementView,
        membership: Membership,
        pool: Mapping[str, int],
        measured: Mapping[NodeIndices, float],
    ) -> None:
        self._placement_view, self._measured, self._me = placement_view, measured, membership.me
        self._index = index = placement_view.network.index
        self._here = index[self._me.node]
        self._pool = Counter({index[node]: count for node, count in pool.items()})
        self._pool |= Counter([self._here])
        self._inflow = self._by_node(placement_view.bits_from, membership.predecessors.values())
        self._outflow = self._by_node(placement_view.bits_to, membership.successors.values())
        self._alone: dict[int, Loads] = {}

    @property
    def cost(self) -> float:
        """How full this replica would keep its worst link if it were the only one."""
        loads = self._alone_on(self._here).items()
        return max((fullness(key, bits, self._measured) for key, bits in loads), default=0.0)

    def for_copies(self, count: int, found: Iterable[str], full: Collection[str]) -> Counter[str]:
        """One after the other, each where it does best beside those before it."""
        pool = self._pool + Counter(self._index[node] for node in found)
        size, chosen = pool.total() + count, Counter[str]()
        loads, candidates = self._loads(pool, size), self._candidates(full)
        for _ in range(count if candidates else 0):
            rank, node = min((self._rank(loads, node, size), node) for node in candidates)
            if rank[0] == math.inf:
                break
            _add(loads, self._alone_on(node), 1 / size)
            chosen[self._placement_view.network.nodes[node].name] += 1
        return chosen

    def for_a_move(self, full: Collection[str]) -> tuple[float, str]:
        """The best other node, and by what factor it would have more headroom than this one."""
        size = self._pool.total()
        loads = self._loads(self._pool - Counter([self._here]), size)
        others = [node for node in self._candidates(full) if node != self._here]
        if not others:
            return 0.0, ""
        rank, node = min((self._rank(loads, node, size), node) for node in others)
        here = self._rank(loads, self._here, size)[0]
        elsewhere = (fullness(key, bits, self._measured) for key, bits in loads.items())
        if here < _NEAR_THE_LIMIT * max(elsewhere, default=0.0):
            return 0.0, ""
        return here / rank[0] if rank[0] else math.inf, self._placement_view.network.nodes[
            node
        ].name

    def capacity_from(self, sender: str, own_bps: float) -> float:
        """What the route from there carries in all, if it is full while this replica gets so much.

        Infinite where the network's own figures explain that well enough.
        """
        pair, size = (self._index[sender], self._here), self._pool.total()
        if not self._inflow.get(pair[0]):
            return math.inf
        loads, input_bps = self._loads(self._pool, size), own_bps * size / self._inflow[pair[0]]
        stated = max(
            (fullness(k, loads[k], {}) for k in self._placement_view.route(pair)), default=0.0
        )
        return math.inf if stated * input_bps > _EXPLAINED else loads[pair] * input_bps

    def _rank(self, loads: Loads, node: int, size: int) -> tuple[float, float, float, bool]:
        own = self._alone_on(node)
        fullest = max(
            (
                fullness(k, loads.get(k, 0.0) + bits / size, self._measured)
                for k, bits in own.items()
            ),
            default=0.0,
        )
        traffic = sum(bits for key, bits in own.items() if len(key) == 2)
        return (
            max(fullest, self._placement_view.work_on(node, self._placement_view.operator) / size),
            fullest,
            traffic,
            node != self._here,
        )

    def _loads(self, pool: Mapping[int, int], size: int) -> Loads:
        loads = dict(self._placement_view.background)
        for node, count in pool.items():
            _add(loads, self._alone_on(node), count / size)
        return loads

    def _alone_on(self, node: int) -> Loads:
        if node not in self._alone:
            loads = self._alone[node] = Loads()
            for sender, bits in self._inflow.items():
                self._placement_view.add(loads, (sender, node), bits)
            for reader, bits in self._outflow.items():
                self._placement_view.add(loads, (node, reader), bits)
        return self._alone[node]

    def _candidates(self, full: Collection[str]) -> list[int]:
        """In a large network: the nodes that it already deals with, and a sample of the rest."""
        allowed = {
            self._index[node]
            for node in self._placement_view.homes[self._placement_view.operator] or [self._me.node]
            if node not in full
        }
        near = allowed & {*self._pool, *self._inflow, *self._outflow}
        rest = sorted(allowed - near)
        return [*near, *Random(self._me.id).sample(rest, min(len(rest), _MOST_STRANGE_NODES))]

    def _by_node(self, bits: Mapping[str, float], peers: Collection[Peer]) -> dict[int, float]:
        sizes, shares = Counter(peer.operator for peer in peers), defaultdict[int, float](float)
        for peer in peers:
            if peer.operator in bits:
                shares[self._index[peer.node]] += bits[peer.operator] / sizes[peer.operator]
        return shares


def _add(loads: Loads, more: Loads, factor: float) -> None:
    for key, bits in more.items():
        loads[key] = loads.get(key, 0.0) + bits * factor
