"""The lines of one file or pipe, read without ever blocking."""

import codecs
import io
import os
import select
import stat

from anabranch.formats.text import detect_encoding, unreadable
from anabranch.model.errors import InputError

_CHUNK_BYTES = 65_536


class LineStream:
    def __init__(self, path: str, encoding: str | None, errors: str) -> None:
        self.path = path
        self.lines_read = 0
        try:
            self._file = io.FileIO(
                path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
            )
        except OSError as error:
            raise unreadable(path, error) from None
        self.is_pipe = not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        self._encoding, self._errors = encoding, errors
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._unended: list[str] = []

    def read(self) -> list[str] | None:
        """The next lines without their ends: none if a pipe has none ready, None at the end."""
        while not self._file.closed:
            chunk = self._file.read(_CHUNK_BYTES) if self._is_ready() else None
            if chunk is None:
                return []
            *lines, rest = self._decode(chunk).split("\n")
            if lines:
                lines[0] = "".join(self._unended) + lines[0]
                self._unended.clear()
            self._unended.append(rest)
            if not chunk:
                self.close()
                lines += filter(None, ["".join(self._unended)])
            if lines:
                self.lines_read += len(lines)
                return lines
        return None

    def close(self) -> None:
        self._file.close()

    def _is_ready(self) -> bool:
        """A named pipe that no writer has opened yet reads as ended, but does not poll as ready."""
        if not self.is_pipe:
            return True
        poll = select.poll()
        poll.register(self._file, select.POLLIN)
        return bool(poll.poll(0))

    def _decode(self, chunk: bytes) -> str:
        if not self._decoder:
            self._encoding = self._encoding or detect_encoding(chunk)
            decoder = codecs.getincrementaldecoder(self._encoding)(self._errors)
            self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        try:
            return self._decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(error.encoding, "replace")
            line = self.lines_read + before.count("\n") + 1
            self.close()
            raise InputError(
                f"{self.path}:{line}: the byte 0x{error.object[error.start]:02x} is not valid "
                f"{error.encoding.upper()}. Give the connector the file's encoding, as in "
                "encoding='latin-1', or errors='replace'."
            ) from None
