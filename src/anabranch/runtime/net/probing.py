"""One node's side of `probe`: it takes bytes from other nodes, and sends them some."""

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
from anabranch.runtime.net.reactor import MOST_UNAUTHENTICATED, open_listener

_SILENCE_SECONDS = 10.0
_PINGS = 5
_BLOCK = bytes(65_536)
# Slow start and a shaper's saved-up tokens both show at the beginning.
_SKIPPED = 0.3
_ORDER = struct.Struct("!dQ")
_RATE = struct.Struct("!d")


class Prober:
    def __init__(self) -> None:
        self._credentials = Credentials()
        self._room = threading.Semaphore(MOST_UNAUTHENTICATED)

    def listen(self, address: str, credentials: Credentials) -> Address:
        self._credentials, listener = credentials, open_listener(address)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()
        bound: Address = listener.getsockname()
        return bound

    def send(
        self, peers: Sequence[Address], seconds: float, most_bytes: int
    ) -> list[tuple[float, float] | None]:
        """To all at once. For each, bits per second and the round trip; None if it is cut off."""
        with ThreadPoolExecutor(len(peers)) as pool:
            return list(pool.map(partial(self._send, seconds, most_bytes), peers))

    def _send(self, seconds: float, most_bytes: int, peer: Address) -> tuple[float, float] | None:
        try:
            with socket.create_connection(peer, _SILENCE_SECONDS) as link:
                self._shake_hands(link, is_caller=True)
                round_trips = []
                for _ in range(_PINGS):
                    began = time.monotonic()
                    link.sendall(b"?")
                    _exactly(link, 1)
                    round_trips.append(time.monotonic() - began)
                link.sendall(_ORDER.pack(seconds, most_bytes))
                threading.Thread(target=_pour, args=[link, most_bytes], daemon=True).start()
                link.settimeout(seconds + _SILENCE_SECONDS)
                [bps] = _RATE.unpack(_exactly(link, _RATE.size))
                # A reset, or what is still queued would slow the next measurement down.
                link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                link.shutdown(socket.SHUT_RDWR)
                return (bps, statistics.median(round_trips)) if bps else None
        except (OSError, AuthenticationError):
            return None

    def _accept(self, listener: socket.socket) -> None:
        while self._room.acquire():
            threading.Thread(target=self._take, args=[listener.accept()[0]], daemon=True).start()

    def _take(self, link: socket.socket) -> None:
        with link, contextlib.suppress(OSError, AuthenticationError):
            link.settimeout(_SILENCE_SECONDS)
            self._shake_hands(link, is_caller=False)
            for _ in range(_PINGS):
                link.sendall(_exactly(link, 1))
            link.sendall(
                _RATE.pack(_received_bps(link, *_ORDER.unpack(_exactly(link, _ORDER.size))))
            )
            while link.recv(len(_BLOCK)):
                pass
        self._room.release()

    def _shake_hands(self, link: socket.socket, is_caller: bool) -> None:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        handshake, unread = Handshake(self._credentials, is_caller), bytearray()
        link.sendall(handshake.opening())
        while not handshake.is_done:
            unread += _exactly(link, 1)
            link.sendall(handshake.receive(unread))


def _pour(link: socket.socket, most_bytes: int) -> None:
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
    cutoff = began + _SKIPPED * (ended - began)
    since, before = next((one for one in arrivals[:-1] if one[0] >= cutoff), (began, 0))
    return 8 * (total - before) / (ended - since)


def _exactly(link: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (chunk := link.recv(size - len(data))):
            raise ConnectionError
        data += chunk
    return data
