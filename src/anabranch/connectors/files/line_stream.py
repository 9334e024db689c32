"""The lines of one file or pipe, read without ever blocking."""

import codecs
import io
import os
import select
import stat
import zlib
from pathlib import Path

from anabranch.formats.parsing.text import encoding_of, undecodable, unreadable
from anabranch.model.errors import InputError

_CHUNK_BYTES = 65_536
_GZIP_MAGIC, _GZIP_BITS = b"\x1f\x8b", 31
MAX_LINE_CHARACTERS = 256 * 2**20
_ENCODING_FIX = (
    "Give the connector the file's encoding, as in encoding='latin-1', or errors='replace'."
)


class LineStream:
    def __init__(self, path: str, encoding: str | None, errors: str, follow: bool = False) -> None:
        self.path = path
        self.lines_read = self.bytes_read = self.checksum = 0
        self.unended: list[str] = []
        try:
            self._file = io.FileIO(
                path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
            )
        except OSError as error:
            raise unreadable(path, error) from None
        self.is_pipe = not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        self._encoding, self._errors = encoding, errors
        self._follows = follow and not self.is_pipe
        self._decoder: io.IncrementalNewlineDecoder | None = None
        self._gzip: zlib._Decompress | None = None
        self._compressed = b""
        self._unended_size = 0

    def read(self) -> list[str] | None:
        """The next lines without their ends. An empty list if none is ready; None at the end."""
        while not self._file.closed:
            try:
                chunk = self._next_chunk()
                if chunk is None:
                    return []
                lines = self._lines_of(chunk)
            except BaseException:
                self.close()
                raise
            if lines:
                self.lines_read += len(lines)
                return lines
        return None

    def close(self) -> None:
        self._file.close()

    def _lines_of(self, chunk: bytes) -> list[str]:
        *lines, rest = self._decode(chunk).split("\n")
        if lines:
            lines[0] = "".join(self.unended) + lines[0]
            self.unended, self._unended_size = [], 0
        self.unended.append(rest)
        self._unended_size += len(rest)
        if self._unended_size > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{self.path}:{self.lines_read + 1}: the line is over the limit of "
                f"{MAX_LINE_CHARACTERS >> 20} MiB for a record."
            )
        if not chunk:
            self.close()
            lines += filter(None, ["".join(self.unended)])
            self.unended = []
        return lines

    def _next_chunk(self) -> bytes | None:
        """The next bytes, decompressed. Empty at the end; None if none are ready."""
        while True:
            raw = self._compressed or self._read_raw()
            if raw and self.bytes_read == len(raw) and not self._gzip and raw[:2] == _GZIP_MAGIC:
                self._gzip = zlib.decompressobj(_GZIP_BITS)
            if not self._gzip or raw is None:
                return raw
            if self._gzip.eof and raw:  # Gzip files may be concatenated.
                self._gzip = zlib.decompressobj(_GZIP_BITS)
            try:
                chunk = self._gzip.decompress(raw, _CHUNK_BYTES) if raw else self._gzip.flush()
            except zlib.error as error:
                raise InputError(f"{self.path}: the gzip data is damaged: {error}.") from None
            unused = self._gzip.unused_data if self._gzip.eof else self._gzip.unconsumed_tail
            self._compressed = unused if raw else b""
            if not raw and not self._gzip.eof:
                raise InputError(f"{self.path}: the gzip data is cut short.")
            if chunk or not raw:
                return chunk

    def _read_raw(self) -> bytes | None:
        # Check for a rotation before reading, so that lines written just before it are not lost.
        may_end = not self._follows or self._is_rotated()
        raw: bytes | None = self._file.read(_CHUNK_BYTES) if self._is_ready() else None
        if raw:
            self.bytes_read += len(raw)
            self.checksum = zlib.crc32(raw, self.checksum)
        return raw if raw or may_end else None

    def _is_rotated(self) -> bool:
        try:
            named = Path(self.path).stat()
        except FileNotFoundError:
            return False
        is_same = os.path.samestat(named, os.fstat(self._file.fileno()))
        return not is_same or named.st_size < self.bytes_read

    def _is_ready(self) -> bool:
        """A named pipe that no writer has opened yet reads as ended, but does not poll as ready."""
        if not self.is_pipe:
            return True
        poll = select.poll()
        poll.register(self._file, select.POLLIN)
        return bool(poll.poll(0))

    def _decode(self, chunk: bytes) -> str:
        if not self._decoder:
            decoder = codecs.getincrementaldecoder(self._encoding or encoding_of(chunk))
            self._decoder = io.IncrementalNewlineDecoder(decoder(self._errors), translate=True)
        try:
            return self._decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            raise undecodable(self.path, error, _ENCODING_FIX, self.lines_read + 1) from None


def checksum_of_start(path: str, size: int) -> int | None:
    """The CRC of the first `size` bytes; None if the file is shorter."""
    checksum = 0
    with Path(path).open("rb") as file:
        while size and (raw := file.read(min(size, 16 * _CHUNK_BYTES))):
            checksum, size = zlib.crc32(raw, checksum), size - len(raw)
    return None if size else checksum
