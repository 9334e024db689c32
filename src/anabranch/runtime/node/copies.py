"""A replica's orders of copies from the hosts."""

from collections.abc import Mapping

from anabranch.protocol.events import Spawn
from anabranch.protocol.messages import Peer
from anabranch.protocol.placement.slot_search import HostsToAsk, SlotSearch
from anabranch.runtime.net.connection import Connection
from anabranch.runtime.net.control import Address, ClaimCopies, MakeCopies
from anabranch.runtime.net.reactor import Reactor

Copies = tuple[Peer, ...]


class Spawning:
    """`begin` and `receive` return all the copies once there is nobody more to ask."""

    def __init__(
        self, reactor: Reactor, me: Peer, hosts: Mapping[str, Address], hosts_to_ask: HostsToAsk
    ) -> None:
        self.may_overbook = False
        self._reactor, self._me, self._hosts, self._hosts_to_ask = reactor, me, hosts, hosts_to_ask
        self._search, self._is_replacement = SlotSearch(0, hosts_to_ask), False
        self._awaited: dict[Connection, str] = {}
        self._answered: list[Connection] = []

    def awaits(self, connection: Connection) -> bool:
        return connection in self._awaited

    def begin(self, spawn: Spawn) -> Copies | None:
        self._search, self._is_replacement = (
            SlotSearch(spawn.count, self._hosts_to_ask),
            spawn.is_replacement,
        )
        return self._ask()

    def receive(self, host: Connection, copies: Copies) -> Copies | None:
        """A host that cannot be reached has given none."""
        self._search.note(self._awaited.pop(host), copies)
        self._answered.append(host)
        return None if self._awaited else self._ask()

    def settle(self, is_wanted: bool) -> None:
        """A host ends the copies of a replica that hangs up without claiming them."""
        for host in [*self._answered, *self._awaited]:
            if is_wanted:
                self._reactor.send(host, ClaimCopies())
            else:
                self._reactor.disconnect(host)
        self._answered, self._awaited, self.may_overbook = [], {}, False

    def _ask(self) -> Copies | None:
        for node, count in self._search.next_round().items():
            host = self._reactor.connect(self._hosts[node])
            self._reactor.send(
                host, MakeCopies(self._me, count, self._is_replacement, self.may_overbook)
            )
            self._awaited[host] = node
        return None if self._awaited else self._search.copies
