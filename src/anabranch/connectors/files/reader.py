"""Reads one replica's share of some files, and can resume from a saved position."""

import errno
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from anabranch.connectors.files.line_formats import LineFormat
from anabranch.connectors.files.line_stream import LineStream, checksum_of_start
from anabranch.flow.connector import Context, Reader
from anabranch.formats.parsing.text import unreadable
from anabranch.model.errors import InputError


class FileReader(Reader):
    def __init__(
        self,
        paths: Sequence[tuple[str, list[int]]],
        open_stream: Callable[[str], LineStream],
        new_format: Callable[[], LineFormat],
        follow: bool,
        context: Context,
    ) -> None:
        """Each path comes with the indices of the replicas that share it."""
        self._paths, self._open_stream, self._new_format = deque(paths), open_stream, new_format
        self._follow, self._context = follow, context
        self._stream: LineStream | None = None
        self._format, self._path, self._sharers = new_format(), "", [context.index]
        self._rows: list[Any] = []
        self._first = self._next = 0
        """Row numbers in the current file: of `_rows[0]`, and of the next row to read or skip."""
        self._done: list[tuple[str, int, int]] = []
        """The path, size and checksum of each file that was read to its end."""
        self._resumed: dict[str, Any] | None = None
        # A wrong name should end the run before any work is done, not when its offset comes.
        for path, _ in paths:
            try:
                Path(path).stat()
                if Path(path).is_dir():
                    raise OSError(errno.EISDIR, "it is a folder")
            except OSError as error:
                raise unreadable(path, error) from None
        if context.saved:
            self._resume(context.saved)

    def read(self, limit: int) -> list[Any] | None:
        try:
            return self._read(limit)
        except InputError:
            self.close()
            raise

    def _read(self, limit: int) -> list[Any] | None:
        step, offset = len(self._sharers), self._sharers.index(self._context.index)
        start = self._next + (offset - self._next) % step
        if start >= self._first + len(self._rows):
            if (has_rows := self._fill()) is None:
                return None
            return self._read(limit) if has_rows else []
        numbers = range(start, self._first + len(self._rows), step)[:limit]
        self._next = numbers[-1] + 1
        rows = self._rows[start - self._first : self._next - self._first : step]
        counted_from_one = range(start + 1, self._next + 1, step)
        return self._format.parse(rows, counted_from_one, self._path, self._context.reject)

    def position(self) -> Any:
        stream, current = self._stream, self._resumed
        if stream and stream.is_pipe:
            rows = self._rows[self._next - self._first :]
            current = {"path": self._path, "unread": (rows, list(stream.unended), self._format)}
        elif stream:
            if not current or stream.bytes_read >= current.get("bytes", 0):
                current = {"bytes": stream.bytes_read, "checksum": stream.checksum}
            current = current | {"path": self._path, "next": self._next}
        return {"done": list(self._done), "current": current}

    def stop(self) -> bool:
        self._paths.clear()
        self._follow = False
        self.close()
        return bool(self._stream and self._stream.is_pipe)

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def _fill(self) -> bool | None:
        """Read until `_rows` has new rows. False if none is ready; None at the end."""
        while self._stream or self._open_next():
            assert self._stream
            if self._first + len(self._rows) >= self._next + len(self._sharers):
                return True
            lines = self._stream.read()
            if lines is None:
                self._end_file(self._stream)
            elif not lines:
                return False
            else:
                self._first += len(self._rows)
                first_line = self._stream.lines_read - len(lines) + 1
                self._rows = self._format.rows(lines, first_line, self._path)
                self._next = max(self._next, self._first)
                if self._first + len(self._rows) > self._next:
                    return True
        return None

    def _open_next(self) -> bool:
        if not self._paths:
            return False
        self._path, self._sharers = self._paths.popleft()
        self._stream, self._format = self._open_stream(self._path), self._new_format()
        if self._stream.is_pipe and len(self._sharers) > 1:
            self.close()
            raise InputError(
                f"{self._path}: replicas cannot share a pipe. Give the source one replica."
            )
        resumed = self._resumed or {}
        self._next = resumed.get("next", 0)
        if "unread" in resumed:
            self._rows, self._stream.unended, self._format = resumed["unread"]
        return True

    def _end_file(self, stream: LineStream) -> None:
        self._format.end(self._path)
        self._stream = self._resumed = None
        self._rows, self._first, self._next = [], 0, 0
        if self._follow and not self._paths and not stream.is_pipe:
            self._paths.append((self._path, self._sharers))  # It was rotated.
        elif not stream.is_pipe:
            self._done.append((self._path, stream.bytes_read, stream.checksum))

    def _resume(self, saved: dict[str, Any]) -> None:
        current, left = saved["current"], list(self._paths)
        self._done, self._resumed = saved["done"], current
        for path, size, checksum in self._done:
            # A file that was read to its end may since have been deleted.
            if entry := next((entry for entry in left if entry[0] == path), None):
                left.remove(entry)
                _expect_unchanged(path, size, checksum)
        if current:
            entry = next((entry for entry in left if entry[0] == current["path"]), None)
            if not entry:
                raise _mismatch(
                    current["path"], "was being read, and is no longer among the inputs"
                )
            left.insert(0, left.pop(left.index(entry)))
            if "unread" not in current:
                _expect_unchanged(current["path"], current["bytes"], current["checksum"])
        self._paths = deque(left)


def _expect_unchanged(path: str, size: int, checksum: int) -> None:
    if checksum_of_start(path, size) != checksum:
        raise _mismatch(path, f"has changed in the {size:,} bytes that were read before")


def _mismatch(path: str, problem: str) -> InputError:
    return InputError(
        f"{path}: it {problem}, so it no longer matches the saved state. Put it back; or have it "
        "read from its start, with --drop-state and the source's name."
    )
