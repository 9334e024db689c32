"""A replica's orders of copies from the hosts."""

from collections.abc import Mapping

from anabranch.replica.events import Spawn
from anabranch.runtime.connection import Connection
from anabranch.runtime.control import Address, Claim, Duplicate
from anabranch.runtime.hub import Hub
from anabranch.scaling.errand import Errand, HostsToAsk
from anabranch.scaling.messages import Peer

Copies = tuple[Peer, ...]


class Spawning:
    """`begin` and `receive` return all the copies once there is nobody more to ask."""

    def __init__(
        self, hub: Hub, me: Peer, hosts: Mapping[str, Address], hosts_to_ask: HostsToAsk
    ) -> None:
        self.may_overbook = False
        self._hub, self._me, self._hosts, self._hosts_to_ask = hub, me, hosts, hosts_to_ask
        self._errand, self._is_heir = Errand(0, hosts_to_ask), False
        self._awaited: dict[Connection, str] = {}
        self._answered: list[Connection] = []

    def awaits(self, connection: Connection) -> bool:
        return connection in self._awaited

    def begin(self, spawn: Spawn) -> Copies | None:
        self._errand, self._is_heir = Errand(spawn.count, self._hosts_to_ask), spawn.is_heir
        return self._ask()

    def receive(self, host: Connection, copies: Copies) -> Copies | None:
        """A host that cannot be reached has given none."""
        self._errand.note(self._awaited.pop(host), copies)
        self._answered.append(host)
        return None if self._awaited else self._ask()

    def settle(self, is_wanted: bool) -> None:
        """A host ends the copies of a replica that hangs up without claiming them."""
        for host in [*self._answered, *self._awaited]:
            if is_wanted:
                self._hub.send(host, Claim())
            else:
                self._hub.disconnect(host)
        self._answered, self._awaited, self.may_overbook = [], {}, False

    def _ask(self) -> Copies | None:
        for node, count in self._errand.next_round().items():
            host = self._hub.connect(self._hosts[node])
            self._hub.send(host, Duplicate(self._me, count, self._is_heir, self.may_overbook))
            self._awaited[host] = node
        return None if self._awaited else self._errand.copies
