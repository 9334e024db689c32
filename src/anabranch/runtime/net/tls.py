"""TLS over buffers, so that sockets stay non-blocking and only the reactor touches them."""

import contextlib
import ssl

from anabranch.runtime.net.credentials import AuthenticationError, Credentials


class Tls:
    def __init__(self, credentials: Credentials, is_caller: bool) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        context = credentials.tls_contexts[is_caller]
        self._session = context.wrap_bio(self._incoming, self._outgoing, not is_caller)
        self._waiting = bytearray()

    def encrypt(self, plain: bytes | bytearray) -> bytes:
        """Encrypt, and return what is ready to send. `plain` waits until the TLS handshake ends."""
        self._waiting += plain
        with contextlib.suppress(ssl.SSLWantReadError):
            self._session.do_handshake()
            while self._waiting:
                del self._waiting[: self._session.write(self._waiting)]
        return self._outgoing.read()

    def decrypt(self, sealed: bytes) -> bytes:
        self._incoming.write(sealed)
        parts = []
        try:
            while part := self._session.read(65_536):
                parts.append(part)
        except ssl.SSLWantReadError:
            return b"".join(parts)
        except ssl.SSLError:
            pass
        raise AuthenticationError
