"""One node's side of `probe`: it sends test traffic to other nodes, and times what they send."""

import contextlib
import socket
import statistics
import struct
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from anabranch.runtime.net.control import Address
from anabranch.runtime.net.credentials import AuthenticationError, Credentials, Handshake
from anabranch.runtime.net.reactor import MOST_UNAUTHENTICATED, address_of, open_listener

_TIMEOUT_SECONDS = 10.0
_PINGS = 5
_BLOCK = bytes(65_536)
# The start of a transfer is not timed: TCP's slow start and a shaper's burst would distort it.
_SKIPPED_FRACTION = 0.3
_LIMITS = struct.Struct("!dQ")
_RATE = struct.Struct("!d")


class Prober:
    def __init__(self) -> None:
        self._credentials = Credentials()
        self._free_connections = threading.Semaphore(MOST_UNAUTHENTICATED)

    def listen(self, address: str, credentials: Credentials) -> Address:
        self._credentials, listener = credentials, open_listener(address)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()
        return address_of(listener)

    def send(
        self, peers: Sequence[Address], seconds: float, most_bytes: int
    ) -> list[tuple[float, float] | None]:
        """Send to all at once. Each result is bits per second and round trip; None if cut off."""
        with ThreadPoolExecutor(len(peers)) as pool:
            return list(pool.map(partial(self._send, seconds, most_bytes), peers))

    def _send(self, seconds: float, most_bytes: int, peer: Address) -> tuple[float, float] | None:
        try:
            with socket.create_connection(peer, _TIMEOUT_SECONDS) as link:
                self._shake_hands(link, is_caller=True)
                round_trips = []
                for _ in range(_PINGS):
                    began = time.monotonic()
                    link.sendall(b"?")
                    _read_exactly(link, 1)
                    round_trips.append(time.monotonic() - began)
                link.sendall(_LIMITS.pack(seconds, most_bytes))
                threading.Thread(target=_send_bytes, args=[link, most_bytes], daemon=True).start()
                link.settimeout(seconds + _TIMEOUT_SECONDS)
                [bps] = _RATE.unpack(_read_exactly(link, _RATE.size))
                # Close with a reset, so that bytes still queued do not slow the next measurement.
                link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                link.shutdown(socket.SHUT_RDWR)
                return (bps, statistics.median(round_trips)) if bps else None
        except (OSError, AuthenticationError):
            return None

    def _accept(self, listener: socket.socket) -> None:
        while self._free_connections.acquire():
            threading.Thread(target=self._receive, args=[listener.accept()[0]], daemon=True).start()

    def _receive(self, link: socket.socket) -> None:
        with link, contextlib.suppress(OSError, AuthenticationError):
            link.settimeout(_TIMEOUT_SECONDS)
            self._shake_hands(link, is_caller=False)
            for _ in range(_PINGS):
                link.sendall(_read_exactly(link, 1))
            seconds, most_bytes = _LIMITS.unpack(_read_exactly(link, _LIMITS.size))
            link.sendall(_RATE.pack(_received_bps(link, seconds, most_bytes)))
            while link.recv(len(_BLOCK)):
                pass
        self._free_connections.release()

    def _shake_hands(self, link: socket.socket, is_caller: bool) -> None:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        handshake, unread = Handshake(self._credentials, is_caller), bytearray()
        link.sendall(handshake.opening())
        while not handshake.is_done:
            unread += _read_exactly(link, 1)
            link.sendall(handshake.receive(unread))


def _send_bytes(link: socket.socket, most_bytes: int) -> None:
    with contextlib.suppress(OSError):
        for sent in range(0, most_bytes, len(_BLOCK)):
            link.sendall(_BLOCK[: most_bytes - sent])


def _received_bps(link: socket.socket, seconds: float, most_bytes: int) -> float:
    began, total, arrivals = time.monotonic(), 0, list[tuple[float, int]]()
    # A very slow link gets longer, since a rate takes several packets to tell.
    while total < most_bytes and (time.monotonic() < began + seconds or len(arrivals) < 8):
        if not (chunk := link.recv(2**20)):
            return 0.0
        total += len(chunk)
        arrivals.append((time.monotonic(), total))
    ended = arrivals[-1][0]
    cutoff = began + _SKIPPED_FRACTION * (ended - began)
    since, before = next((one for one in arrivals[:-1] if one[0] >= cutoff), (began, 0))
    return 8 * (total - before) / (ended - since)


def _read_exactly(link: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := link.recv(size - len(data))):
            raise ConnectionError
        data += chunk
    return data
