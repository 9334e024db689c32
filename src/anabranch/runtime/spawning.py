"""A replica's search for slots for its copies, from host to host."""

from collections import deque
from collections.abc import Mapping, Sequence
from random import Random

from anabranch.runtime.control import Address, Claim, Duplicate
from anabranch.runtime.hub import Connection, Hub
from anabranch.scaling.messages import Peer
from anabranch.scaling.seats import HOSTS_TO_ASK


class Spawning:
    def __init__(
        self, hub: Hub, me: Peer, hosts: Mapping[str, Address], nodes: Sequence[str], random: Random
    ) -> None:
        self._hub, self._me, self._hosts, self._random = hub, me, hosts, random
        self._other_nodes = [node for node in nodes if node != me.node]
        self._to_ask: deque[str] = deque()
        self._asked: list[Connection] = []
        self._wanted = 0
        self._copies: tuple[Peer, ...] = ()

    def begin(self, count: int) -> None:
        """Ask this node's host first, since traffic inside a node is free."""
        others = self._random.sample(
            self._other_nodes, min(len(self._other_nodes), HOSTS_TO_ASK - 1)
        )
        self._wanted, self._to_ask = count, deque([self._me.node, *others])
        self._ask_next()

    def receive(self, copies: tuple[Peer, ...]) -> tuple[Peer, ...] | None:
        """Take one host's answer. Returns all the copies once there is nobody more to ask."""
        self._copies += copies
        if len(self._copies) < self._wanted and self._to_ask:
            self._ask_next()
            return None
        for host in self._asked:
            self._hub.send(host, Claim())
        found, self._copies, self._asked = self._copies, (), []
        return found

    def _ask_next(self) -> None:
        self._asked.append(self._hub.connect(self._hosts[self._to_ask.popleft()]))
        self._hub.send(self._asked[-1], Duplicate(self._me, self._wanted - len(self._copies)))
