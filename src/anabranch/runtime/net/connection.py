"""One socket's bytes: the handshake, then frames."""

import contextlib
import errno
import socket
from typing import TYPE_CHECKING

from anabranch.runtime.net.control import Address
from anabranch.runtime.net.credentials import Credentials, Handshake
from anabranch.runtime.net.wire import FrameDecoder

if TYPE_CHECKING:
    from anabranch.runtime.net.tls import Tls

SILENCE_SECONDS = 10
"""After which a link counts as cut. Kernels answer the probes, so a busy process is not silent."""
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 3,
    "TCP_KEEPINTVL": 1,
    "TCP_KEEPCNT": SILENCE_SECONDS - 3,
    "TCP_SYNCNT": 3,
}
_CUT = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EHOSTDOWN, errno.ENETDOWN)


class Connection:
    def __init__(self, called: Address | None = None) -> None:
        self.called, self.calls = called, 0
        self.closed = False
        self.lost_output = False
        """It closed while something was still to be sent."""
        self.decoder = FrameDecoder()
        self.held = bytearray()
        """Frames that wait for the other side's proof."""

    def attach(self, sock: socket.socket, credentials: Credentials | None) -> None:
        """Without credentials it is trusted at once, as one end of a socket pair is."""
        sock.setblocking(False)
        self.socket, self.unsent, self.error = sock, bytearray(), 0
        self.decoder.unread.clear()
        self.handshake: Handshake | None = None
        self._tls: Tls | None = None
        if not credentials:
            return
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_OPTIONS.items():
            with contextlib.suppress(AttributeError, OSError):  # Some are Linux's alone.
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        if credentials.certificate:
            from anabranch.runtime.net import tls

            self._tls = tls.Tls(credentials, bool(self.called))
        self.handshake = Handshake(credentials, bool(self.called))
        self._push(self.handshake.opening())

    @property
    def is_cut(self) -> bool:
        """The network ended it, and not the other process."""
        return self.error in _CUT

    def queue(self, frame: bytes) -> None:
        if self.handshake:
            self.held += frame
        else:
            self._push(frame)

    def take(self, chunk: bytes) -> None:
        """Raises `StrangerError`. Once there is no `handshake`, the decoder has frames alone."""
        self.decoder.unread += self._tls.open(chunk) if self._tls else chunk
        if self.handshake:
            self._push(self.handshake.receive(self.decoder.unread))
            if self.handshake.is_done:
                self._push(self.held)
                self.handshake, self.held = None, bytearray()

    def _push(self, plain: bytes | bytearray) -> None:
        self.unsent += self._tls.seal(plain) if self._tls else plain
