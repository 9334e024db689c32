"""A network as regions and the resources that carry traffic between them."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import pairwise

import numpy as np

from anabranch.model.network import Network
from anabranch.model.routes import members
from anabranch.planning.problem import FloatArray, IntArray, Layout, Lists, ints

Crossings = frozenset[tuple[int, int]]
"""Pairs of (senders, receivers), each a set of nodes as bits."""

# How many known regions to try as a part of a larger one. More would cost time on a large mesh.
_PARTS_TO_TRY = 32


def layout_of(network: Network, with_latency: bool, contested: Iterable[Container[str]]) -> Layout:
    """`contested` are sets of nodes for which operators compete, such as those of a pin.

    As regions, their slots are counted together. Node by node, proving that eleven replicas do not
    fit into ten slots would take every arrangement of them.
    """
    hosts = [index for index, node in enumerate(network.nodes) if node.slots]
    survey = _Survey(network, hosts, with_latency)
    shared = survey.shared_resources()
    sides = {side for crossings in shared for pair in crossings for side in pair}
    for names in contested:
        sides.add(
            sum(1 << at for at, host in enumerate(hosts) if network.nodes[host].name in names)
        )
    regions = _Regions(len(hosts), sides)
    senders, receivers = np.nonzero(survey.private < math.inf)
    private = np.empty((len(senders), 2), np.intc)
    private[:, 0], private[:, 1] = 2 * senders, 2 * receivers
    ends = [(regions[a], regions[b]) for crossings in shared for a, b in sorted(crossings)]
    lengths = np.ones(len(shared) + len(private), np.intc)
    lengths[: len(shared)] = [len(crossings) for crossings in shared]
    return Layout(
        hosts,
        regions.clusters,
        regions.partitions(),
        np.concatenate([list(shared.values()), survey.private[senders, receivers]]),
        Lists.of(np.concatenate([ints(ends).reshape(-1, 2), private]), lengths),
        survey.latencies,
        _alike(survey.private, shared, survey.latencies),
    )


class _Survey:
    """Follows the route of every pair of hosts and notes who uses what."""

    def __init__(self, network: Network, hosts: list[int], with_latency: bool) -> None:
        self._network, self._hosts = network, hosts
        self._position = {node: position for position, node in enumerate(hosts)}
        size = len(network.nodes)
        self.private: FloatArray = np.frombuffer(network.bandwidths).reshape(size, size)[hosts][
            :, hosts
        ]
        """The capacity of each pair's own link, or infinity; 0 where there is no route."""
        np.fill_diagonal(self.private, math.inf)
        self.latencies = np.zeros(self.private.shape if with_latency else (0, 0))
        if with_latency:
            for (sender, receiver), seconds in network.latencies.items():
                if sender in self._position and receiver in self._position:
                    self.latencies[self._position[sender], self._position[receiver]] = seconds
        # For each link on a longer route, and each receiver, the senders that use it.
        self._users: dict[tuple[int, int], dict[int, int]] = defaultdict(lambda: defaultdict(int))
        if not self.private.all():
            for receiver in range(len(hosts)):
                self._follow_routes_to(receiver)

    def _follow_routes_to(self, receiver: int) -> None:
        column, node = self.private[:, receiver], self._hosts[receiver]
        indirect = np.flatnonzero(column == 0)
        if not len(indirect):
            return
        column[indirect] = self._network.default_bps
        reaching = self._network.routes.senders_to(node)
        if reaching == 1 << node:
            return
        for sender in indirect.tolist():
            if route := self._network.routes.between(self._hosts[sender], node):
                column[sender] = math.inf
                for link in pairwise(route):
                    self._users[link][receiver] |= 1 << sender
                if self.latencies.size:
                    self.latencies[sender, receiver] = self._network.latency(route)

    def shared_resources(self) -> dict[Crossings, float]:
        """Resources that several pairs use; of those with the same users, only the narrowest."""
        resources: dict[Crossings, float] = {}

        def add(users: dict[int, int], capacity: float) -> None:
            if capacity < math.inf and (crossings := _crossings(users)):
                resources[crossings] = min(capacity, resources.get(crossings, math.inf))

        for (here, there), users in self._users.items():
            if here in self._position and there in self._position:
                users[self._position[there]] |= 1 << self._position[here]
                self.private[self._position[here], self._position[there]] = math.inf
            add(users, self._network.bandwidth(here, there))
        for index, node in enumerate(self._network.nodes):
            if node.uplink_bps < math.inf:
                add(self._users_of_node(index, 0), node.uplink_bps)
            if node.downlink_bps < math.inf:
                add(self._users_of_node(index, 1), node.downlink_bps)
        return resources

    def _users_of_node(self, node: int, side: int) -> dict[int, int]:
        """The pairs whose traffic leaves (side 0) or enters (side 1) a node."""
        users: dict[int, int] = defaultdict(int)
        if (own := self._position.get(node)) is not None and len(self._hosts) > 1:
            others = (1 << len(self._hosts)) - 1 - (1 << own)
            users.update({own: others} if side else dict.fromkeys(members(others), 1 << own))
        for link, link_users in self._users.items():
            if link[side] == node:
                for receiver, senders in link_users.items():
                    users[receiver] |= senders
        return users


def _crossings(users: dict[int, int]) -> Crossings:
    receivers: dict[int, int] = defaultdict(int)
    for receiver, senders in users.items():
        receivers[senders] |= 1 << receiver
    return frozenset(receivers.items())


class _Regions:
    """Numbers sets of nodes."""

    def __init__(self, nodes: int, mentioned: set[int]) -> None:
        self._nodes, self._everything = nodes, (1 << nodes) - 1
        smaller = {min(side, self._everything ^ side, key=_by_size) for side in mentioned}
        self.clusters = sorted((side for side in smaller if side.bit_count() > 1), key=_by_size)
        self._numbers = {1 << node: 2 * node for node in range(nodes)}
        self._numbers.update({side: 2 * (nodes + i) for i, side in enumerate(self.clusters)})

    def __getitem__(self, side: int) -> int:
        if side in self._numbers:
            return self._numbers[side]
        return self._numbers[self._everything ^ side] ^ 1

    def partitions(self) -> Lists:
        """Each cluster's outside with its largest known parts, and the same for the whole."""
        containing = [[1 << node] for node in range(self._nodes)]

        def parts_of(side: int) -> list[int]:
            parts = []
            while side:
                known = containing[side.bit_length() - 1]
                recent = reversed(known[-_PARTS_TO_TRY:])
                part = next((part for part in recent if part & side == part), known[0])
                parts.append(self._numbers[part])
                side ^= part
            return parts

        lists = []
        for cluster in self.clusters:
            lists.append([*parts_of(cluster), self._numbers[cluster] ^ 1])
            for node in members(cluster):
                containing[node].append(cluster)
        whole = parts_of(self._everything) if lists else list(range(0, 2 * self._nodes, 2))
        lists.insert(0, whole)
        return Lists.of(
            [part for parts in lists for part in parts], [len(parts) for parts in lists]
        )


def _by_size(side: int) -> tuple[int, int]:
    return side.bit_count(), side


def _alike(
    private: FloatArray, shared: dict[Crossings, float], latencies: FloatArray
) -> list[list[int]]:
    """Sets of nodes in which swapping any two leaves every resource and latency as it is."""
    tables = [private, latencies] if latencies.size else [private]
    candidates: dict[bytes, list[list[int]]] = defaultdict(list)
    for node, row in enumerate(np.sort(private)):
        kinds = candidates[row.tobytes()]
        # Unlike nodes may have equal rows; trying only the latest kinds keeps this linear.
        for kind in kinds[-8:]:
            if _same_resources(shared, kind[0], node) and all(
                _same_entries(table, kind[0], node) for table in tables
            ):
                kind.append(node)
                break
        else:
            kinds.append([node])
    return [kind for kinds in candidates.values() for kind in kinds if len(kind) > 1]


def _same_entries(table: FloatArray, first: int, second: int) -> bool:
    swapped: IntArray = np.arange(len(table), dtype=np.intc)
    swapped[first], swapped[second] = second, first
    rows_match = (table[first] == table[second, swapped]).all()
    return bool(rows_match and (table[:, first] == table[swapped, second]).all())


def _same_resources(shared: dict[Crossings, float], first: int, second: int) -> bool:
    both = 1 << first | 1 << second

    def swap(side: int) -> int:
        return side if side & both in (0, both) else side ^ both

    return all(
        shared.get(frozenset((swap(a), swap(b)) for a, b in crossings)) == capacity
        for crossings, capacity in shared.items()
    )
