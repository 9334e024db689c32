"""Which node leaves the most headroom for a replica, as far as one replica can tell."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from random import Random

from anabranch.protocol.membership import Membership
from anabranch.protocol.messages import Peer
from anabranch.protocol.placement.view import Loads, NodeIndices, PlacementView, fullness

_MOST_OTHER_NODES = 48
# A link gives less than its nominal rate, and a split is never quite even.
_EXPLAINED = 0.7
# While a backlog is worked off, links that are not the limit are full for a while too.
_NEAR_THE_LIMIT = 0.9


class NodeSelector:
    """Compares nodes, given where the neighbours and the pool's replicas are at one moment.

    All loads are linear in the input, so no rate is needed to compare two nodes.
    """

    def __init__(
        self,
        view: PlacementView,
        membership: Membership,
        pool: Mapping[str, int],
        measured: Mapping[NodeIndices, float],
    ) -> None:
        self._view, self._measured, self._me = view, measured, membership.me
        self._index = index = view.network.index
        self._here = index[self._me.node]
        self._pool = Counter({index[node]: count for node, count in pool.items()})
        self._pool |= Counter([self._here])
        self._inflow = self._by_node(view.bits_from, membership.predecessors.values())
        self._outflow = self._by_node(view.bits_to, membership.successors.values())
        self._alone: dict[int, Loads] = {}

    @property
    def cost(self) -> float:
        """How full this replica would keep its worst link if it were the only one."""
        return self._peak(self._alone_on(self._here))

    def for_copies(self, count: int, found: Iterable[str], full: Collection[str]) -> Counter[str]:
        """Place the copies one by one, each on the best node given the copies before it."""
        pool = self._pool + Counter(self._index[node] for node in found)
        size, chosen = pool.total() + count, Counter[str]()
        loads, candidates = self._loads(pool, size), self._candidates(full)
        for _ in range(count if candidates else 0):
            rank, node = min((self._rank(loads, node, size), node) for node in candidates)
            if rank[0] == math.inf:
                break
            _add(loads, self._alone_on(node), 1 / size)
            chosen[self._view.network.nodes[node].name] += 1
        return chosen

    def for_move(self, full: Collection[str]) -> tuple[float, str]:
        """The best other node, and by what factor it would have more headroom than this one."""
        size = self._pool.total()
        loads = self._loads(self._pool - Counter([self._here]), size)
        others = [node for node in self._candidates(full) if node != self._here]
        if not others:
            return 0.0, ""
        rank, node = min((self._rank(loads, node, size), node) for node in others)
        here = self._rank(loads, self._here, size)[0]
        if here < _NEAR_THE_LIMIT * self._peak(loads):
            return 0.0, ""
        return here / rank[0] if rank[0] else math.inf, self._view.network.nodes[node].name

    def capacity_from(self, sender: str, own_bps: float) -> float:
        """The bandwidth of a full route from `sender`, of which this replica gets `own_bps`.

        Infinite if the bandwidths in the network file explain well enough why it is full.
        """
        pair, size = (self._index[sender], self._here), self._pool.total()
        if not self._inflow.get(pair[0]):
            return math.inf
        loads, input_bps = self._loads(self._pool, size), own_bps * size / self._inflow[pair[0]]
        stated = max((fullness(k, loads[k], {}) for k in self._view.route(pair)), default=0.0)
        return math.inf if stated * input_bps > _EXPLAINED else loads[pair] * input_bps

    def _rank(self, loads: Loads, node: int, size: int) -> tuple[float, float, float, bool]:
        own = self._alone_on(node)
        fullest = self._peak({key: loads.get(key, 0.0) + bits / size for key, bits in own.items()})
        traffic = sum(bits for key, bits in own.items() if len(key) == 2)
        work = self._view.work_on(node, self._view.operator) / size
        return max(fullest, work), fullest, traffic, node != self._here

    def _peak(self, loads: Loads) -> float:
        return max((fullness(k, bits, self._measured) for k, bits in loads.items()), default=0.0)

    def _loads(self, pool: Mapping[int, int], size: int) -> Loads:
        loads = dict(self._view.background)
        for node, count in pool.items():
            _add(loads, self._alone_on(node), count / size)
        return loads

    def _alone_on(self, node: int) -> Loads:
        if node not in self._alone:
            loads = self._alone[node] = Loads()
            for sender, bits in self._inflow.items():
                self._view.add(loads, (sender, node), bits)
            for reader, bits in self._outflow.items():
                self._view.add(loads, (node, reader), bits)
        return self._alone[node]

    def _candidates(self, full: Collection[str]) -> list[int]:
        """The nodes of the pool and of the neighbours, and a bounded sample of the others."""
        names = self._view.allowed_nodes[self._view.operator] or [self._me.node]
        allowed = {self._index[node] for node in names if node not in full}
        near = allowed & {*self._pool, *self._inflow, *self._outflow}
        rest = sorted(allowed - near)
        return [*near, *Random(self._me.id).sample(rest, min(len(rest), _MOST_OTHER_NODES))]

    def _by_node(self, bits: Mapping[str, float], peers: Collection[Peer]) -> dict[int, float]:
        sizes, shares = Counter(peer.operator for peer in peers), defaultdict[int, float](float)
        for peer in peers:
            if peer.operator in bits:
                shares[self._index[peer.node]] += bits[peer.operator] / sizes[peer.operator]
        return shares


def _add(loads: Loads, more: Loads, factor: float) -> None:
    for key, bits in more.items():
        loads[key] = loads.get(key, 0.0) + bits * factor
