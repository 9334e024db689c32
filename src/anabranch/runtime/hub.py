"""One process's sockets: non-blocking, always read, and closed to strangers."""

import contextlib
import hmac
import selectors
import socket
import time
from dataclasses import dataclass, field

from anabranch.runtime import wire
from anabranch.runtime.control import Address
from anabranch.scaling.messages import Message

_READ_BYTES = 262_144


def open_listener() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0), backlog=1024)


@dataclass(eq=False)
class Connection:
    socket: socket.socket
    trusted: bool
    closed: bool = False
    unsent: bytearray = field(default_factory=bytearray)
    unread: bytearray = field(default_factory=bytearray)
    lost_output: bool = False
    """It closed while something was still to be sent."""


Arrival = tuple[Connection, Message | None]
"""None stands for the end of the connection."""


class Hub:
    def __init__(self, secret: bytes) -> None:
        self.idle_seconds = 0.0
        self._secret = secret
        self._selector = selectors.DefaultSelector()
        self._to_write: dict[Connection, None] = {}
        self._blocked: set[Connection] = set()

    def listen(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ, "listener")

    def wake_on(self, bell: socket.socket) -> None:
        """End a `poll` whenever this socket gets bytes, which are dropped."""
        self._selector.register(bell, selectors.EVENT_READ, "bell")

    def adopt(self, sock: socket.socket, trusted: bool = True) -> Connection:
        sock.setblocking(False)
        if sock.family == socket.AF_INET:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = Connection(sock, trusted)
        self._selector.register(sock, selectors.EVENT_READ, connection)
        return connection

    def connect(self, address: Address) -> Connection:
        sock = socket.socket()
        try:
            sock.connect(address)
        except OSError:
            sock.close()
            raise
        connection = self.adopt(sock)
        self.send_bytes(connection, self._secret)
        return connection

    def send(self, connection: Connection, message: Message) -> None:
        self.send_bytes(connection, wire.encode(message))

    def send_bytes(self, connection: Connection, frame: bytes) -> None:
        """Queue bytes until the next `write` or `poll`, so that small messages share a packet."""
        if connection.closed:
            connection.lost_output = True
        else:
            connection.unsent += frame
            self._to_write[connection] = None

    @property
    def has_unsent(self) -> bool:
        return bool(self._to_write or self._blocked)

    def write(self) -> None:
        """Send what the system will take now."""
        to_write, self._to_write = self._to_write, {}
        for connection in to_write:
            self._write(connection)

    def poll(self, timeout: float | None) -> list[Arrival]:
        self.write()
        began = time.monotonic()
        ready = self._selector.select(timeout)
        self.idle_seconds += time.monotonic() - began
        arrivals: list[Arrival] = []
        for key, events in ready:
            assert isinstance(key.fileobj, socket.socket)
            if key.data == "listener":
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    self.adopt(key.fileobj.accept()[0], trusted=False)
            elif key.data == "bell":
                key.fileobj.recv(_READ_BYTES)
            else:
                if events & selectors.EVENT_WRITE:
                    self._write(key.data)
                if events & selectors.EVENT_READ:
                    self._read(key.data, arrivals)
        return arrivals

    def disconnect(self, connection: Connection) -> None:
        if not connection.closed:
            connection.closed = True
            connection.lost_output |= bool(connection.unsent)
            self._to_write.pop(connection, None)
            self._blocked.discard(connection)
            self._selector.unregister(connection.socket)
            connection.socket.close()

    def close(self) -> None:
        """Safe in a forked child too: it unregisters nothing from the selector that both share."""
        for key in list(self._selector.get_map().values()):
            assert isinstance(key.fileobj, socket.socket)
            key.fileobj.close()
        self._selector.close()

    def _write(self, connection: Connection) -> None:
        try:
            del connection.unsent[: connection.socket.send(connection.unsent)]
        except BlockingIOError:
            pass
        except OSError:  # The reading side meets the same fault, and reports the end.
            connection.lost_output = True
            connection.unsent.clear()
        if bool(connection.unsent) != (connection in self._blocked):
            self._blocked ^= {connection}
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if connection.unsent else 0)
            self._selector.modify(connection.socket, events, connection)

    def _read(self, connection: Connection, arrivals: list[Arrival]) -> None:
        try:
            chunk = connection.socket.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            chunk = b""
        if not chunk:
            self.disconnect(connection)
            if connection.trusted:
                arrivals.append((connection, None))
            return
        unread = connection.unread
        unread += chunk
        if not connection.trusted and not self._admit(connection):
            return
        while len(unread) >= wire.HEADER.size:
            length, kind = wire.HEADER.unpack_from(unread)
            end = wire.HEADER.size + length
            if len(unread) < end:
                break
            arrivals.append((connection, wire.decode(kind, unread[wire.HEADER.size : end])))
            del unread[:end]

    def _admit(self, connection: Connection) -> bool:
        size = len(self._secret)
        if len(connection.unread) >= size:
            connection.trusted = hmac.compare_digest(connection.unread[:size], self._secret)
            del connection.unread[:size]
            if not connection.trusted:
                self.disconnect(connection)
        return connection.trusted
