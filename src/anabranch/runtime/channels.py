"""A replica's connections to its neighbours: one for each direction of each pair."""

from collections.abc import Callable

from anabranch.replica.events import Data
from anabranch.runtime.control import Hello
from anabranch.runtime.hub import Connection, Hub
from anabranch.runtime.wire import BatchEncoder
from anabranch.scaling.messages import Peer, Send


class NeighbourLostError(Exception):
    """The protocol never sends to a replica that has left, so this one must have died."""

    def __init__(self, peer: Peer) -> None:
        super().__init__(f"the connection to a replica of {peer.operator!r} on {peer.node} broke")


class Channels:
    def __init__(self, hub: Hub, me: Peer) -> None:
        self._hub, self._me = hub, me
        self._encoders: dict[str, BatchEncoder] = {}
        self._outgoing: dict[int, Connection] = {}
        self._receivers: dict[Connection, Peer] = {}
        self.senders: dict[Connection, Peer] = {}

    def send(self, send: Send) -> None:
        connection = self._outgoing.get(send.to.id) or self._open(send.to)
        if connection.closed:
            raise NeighbourLostError(send.to)
        if not isinstance(send.message, Data):
            self._hub.send(connection, send.message)
            return
        if send.to.operator not in self._encoders:
            self._encoders[send.to.operator] = BatchEncoder(self._me.operator)
        for frame in self._encoders[send.to.operator].frames(send.message.records):
            self._hub.send_bytes(connection, frame)

    def ended(self, connection: Connection, is_neighbour: Callable[[Peer], bool]) -> None:
        """Forget a closed connection. One to a present neighbour must not be quietly reopened."""
        self.senders.pop(connection, None)
        if peer := self._receivers.pop(connection, None):
            if connection.lost_output:
                raise NeighbourLostError(peer)
            if not is_neighbour(peer):
                del self._outgoing[peer.id]

    def _open(self, peer: Peer) -> Connection:
        try:
            connection = self._hub.connect(peer.address)
        except ConnectionError:
            raise NeighbourLostError(peer) from None
        self._hub.send(connection, Hello(self._me))
        self._outgoing[peer.id] = connection
        self._receivers[connection] = peer
        return connection
