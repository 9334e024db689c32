"""How far one file has been read, and how to know that file again under any name."""

import codecs
import copy
import hashlib
import io
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from anabranch.connectors.files.content import CHUNK_BYTES, FINGERPRINT_BYTES, Content, Inode
from anabranch.connectors.files.line_formats import MAX_RECORD_CHARACTERS, LineFormat
from anabranch.formats.parsing.text import encoding_of, undecodable
from anabranch.model.errors import InputError

_ENCODING_FIX = (
    "Give the connector the file's encoding, as in encoding='latin-1', or errors='replace'."
)


class ChangedError(Exception):
    """A file no longer holds what was read from it."""


class Rows(NamedTuple):
    items: list[Any]
    first: int
    """The number of the first in its file, from 0. Replicas share the rows by their numbers."""


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()


@dataclass(eq=False)
class Cursor:
    """Snapshots hold its fields by name, so they keep their names."""

    number: int
    """Its partition. No two files of a reader ever have the same."""
    name: str
    """The path under which the file was written, which a rotation does not change."""
    path: str
    sharers: list[int]
    """The indices of the replicas that read this file."""
    format: LineFormat
    encoding: str | None
    errors: str
    inode: Inode | None = None
    offset: int = 0
    head_digest: bytes = _digest(b"")
    tail_digest: bytes = _digest(b"")
    """Of the first and of the last `FINGERPRINT_BYTES` before `offset`."""
    lines_read: int = 0
    rows_read: int = 0
    unended: list[str] = field(default_factory=list)
    decoder_state: tuple[bytes, int] | None = None
    has_ended: bool = False
    """Whether the last line was given out, even if it had no end."""
    is_in_line: bool = False
    """Whether that line had none, so that whatever is appended continues it."""

    # The rest is only for a file that is followed.
    head: bytes = b""
    size: int = 0
    """The most bytes that it was seen to have."""
    ignored_as: str = ""
    """Why it is not read: it is a "copy" of another, or "history" from before the first start."""
    is_complete: bool = False
    """Whether no writer is expected, although it has not been rotated."""

    def __post_init__(self) -> None:
        self.content: Content | None = None
        self._unended_size = sum(map(len, self.unended))

    def saved(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return fields | {"unended": list(self.unended), "format": copy.copy(self.format)}

    def attach(self, content: Content) -> None:
        if self.content and self.content is not content:
            self.content.close()
        self.content, self.path, self.inode = content, content.path, content.inode

    def close(self) -> None:
        if self.content:
            self.content.close()

    def is_in(self, content: Content) -> bool:
        """Whether this content starts with what has been read."""
        start = max(0, self.offset - FINGERPRINT_BYTES)
        return self.starts_like(content.head()) and self.tail_digest == _digest(
            content.read(start, self.offset - start)
        )

    def starts_like(self, head: bytes) -> bool:
        is_as_seen = head.startswith(self.head) or (bool(head) and self.head.startswith(head))
        return is_as_seen and _digest(head[: self.offset]) == self.head_digest

    def skip_to(self, offset: int) -> None:
        """For a file that is not read, and only has to be known again."""
        assert self.content
        start = max(0, offset - FINGERPRINT_BYTES)
        self.offset, self.head_digest = offset, _digest(self.head[:offset])
        self.tail_digest = _digest(self.content.read(start, offset - start))

    def read(self, most: int = CHUNK_BYTES) -> Rows | None:
        """The rows that the next bytes complete. None if no byte is ready."""
        if not (chunk := self._next_chunk(most)):
            return None
        self.has_ended = False
        lines = self._lines_of(chunk)
        if lines and self.is_in_line:
            self.is_in_line = False
            if not lines[0]:  # Only the end was missing.
                del lines[0]
                self.lines_read, self.rows_read = self.lines_read + 1, self.rows_read + 1
        rows = self._rows_of(lines)
        self.lines_read += len(lines)
        self.rows_read += len(rows.items)
        return rows

    def end(self) -> Rows:
        """The last line, if it has no end.

        It is not counted, so replicas agree on later numbers even if only one saw the file end.
        """
        lines = self._lines_of(b"") if self.offset else []
        self.lines_read += len(lines)
        ended = self._rows_of(lines, self.lines_read - len(lines))
        self.rows_read += len(ended.items)
        last, self.unended, self._unended_size = "".join(self.unended), [], 0
        unended = self._rows_of([last] if last else [])
        self.has_ended, self.is_in_line = True, self.is_in_line or bool(unended.items)
        self.format.end(self.path)
        return Rows(ended.items + unended.items, ended.first)

    def _rows_of(self, lines: list[str], before: int | None = None) -> Rows:
        first = (self.lines_read if before is None else before) + 1
        return Rows(self.format.rows(lines, first, self.path) if lines else [], self.rows_read)

    def _next_chunk(self, most: int) -> bytes:
        content = self.content
        assert content
        if content.is_pipe:
            chunk = content.read(self.offset, most)
            self.offset += len(chunk)
            return chunk
        # The old bytes come in one read with the new, so no truncation can slip in between.
        known = min(self.offset, FINGERPRINT_BYTES)
        both = content.read(self.offset - known, known + most)
        head = content.head()
        if _digest(both[:known]) != self.tail_digest or not self.starts_like(head):
            raise ChangedError
        self.offset += len(both) - known
        self.head_digest = _digest(head[: self.offset])
        self.tail_digest = _digest(both[-FINGERPRINT_BYTES:])
        return both[known:]

    def _lines_of(self, chunk: bytes) -> list[str]:
        *lines, rest = self._decode(chunk).split("\n")
        if lines:
            lines[0] = "".join(self.unended) + lines[0]
            self.unended, self._unended_size = [], 0
        if rest:
            self.unended.append(rest)
            self._unended_size += len(rest)
        if self._unended_size > MAX_RECORD_CHARACTERS:
            raise InputError(
                f"{self.path}:{self.lines_read + 1}: the line is over the limit of "
                f"{MAX_RECORD_CHARACTERS >> 20} MiB for a record."
            )
        return lines

    def _decode(self, chunk: bytes) -> str:
        self.encoding = self.encoding or encoding_of(chunk)
        inner = codecs.getincrementaldecoder(self.encoding)(self.errors)
        decoder = io.IncrementalNewlineDecoder(inner, translate=True)
        if self.decoder_state:
            decoder.setstate(self.decoder_state)
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            raise undecodable(self.path, error, _ENCODING_FIX, self.lines_read + 1) from None
        self.decoder_state = decoder.getstate()
        return text
