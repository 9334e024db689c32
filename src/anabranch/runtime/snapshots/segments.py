"""The files of a change log: records that are appended in a thread, each with its checksum."""

import os
import struct
import zlib
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import BinaryIO

from anabranch.flow.store.changes import TableChange
from anabranch.formats.output import sync_file
from anabranch.model.errors import RunError
from anabranch.model.key_groups import KEY_GROUPS
from anabranch.runtime.net.control import LogSegment
from anabranch.runtime.snapshots.files import PARTS, damaged, open_listed, unreadable, unwritable
from anabranch.runtime.snapshots.retries import retried

# A record's key group, kind, interval and length; and the checksum of those and of its content.
_HEAD, _CHECKSUM = struct.Struct(">BBII"), struct.Struct(">I")
_BUFFER_BYTES, _MOST_BUFFERS = 2**20, 16


def mask_of(groups: set[int]) -> bytes:
    return sum(1 << group for group in groups).to_bytes(KEY_GROUPS // 8)


def groups_in(mask: bytes) -> set[int]:
    bits = int.from_bytes(mask)
    return {group for group in range(KEY_GROUPS) if bits >> group & 1}


def record_size(change: TableChange) -> int:
    return _HEAD.size + _CHECKSUM.size + len(change[1])


def file_sizes(listed: Iterable[tuple[str, int]]) -> dict[str, int]:
    """The largest of each name. Groups that join a snapshot in turns list a file as it grows."""
    return dict(sorted(listed))


class SegmentWriter:
    def __init__(self, folder: str) -> None:
        self._folder, self._thread = folder, ThreadPoolExecutor(1, "snapshots")
        self._under_way: deque[Future[None]] = deque()
        self._name, self._offset, self._buffer = "", 0, bytearray()
        self._unsynced: set[str] = set()
        self._abandoned: set[str] = set()

    @property
    def is_behind(self) -> bool:
        """Work that can wait should, or `append` would soon wait for the disk."""
        return sum(not one.done() for one in self._under_way) > _MOST_BUFFERS // 2

    def append(self, name: str, group: int, change: TableChange, interval: int) -> None:
        """A new name begins a new file."""
        if name != self._name:
            self._flush()
            self._name, self._offset = name, 0
        kind, content = change
        head = _HEAD.pack(group, kind, interval, len(content))
        self._buffer += head + _CHECKSUM.pack(zlib.crc32(content, zlib.crc32(head)))
        self._buffer += content
        if len(self._buffer) >= _BUFFER_BYTES:
            self._flush()

    def sync(self) -> Future[None]:
        """Once it is done and `check` has passed, all that was appended is durable."""
        self._flush()
        names, self._unsynced = self._unsynced, set()

        def sync_all() -> None:
            for name in names - self._abandoned:  # Those may never have been written.
                # Only the opening is tried again. A sync that failed may have lost the data.
                with retried(self._folder, partial(self._open, name)) as file:
                    sync_file(file)

        return self._submit(sync_all)

    def abandon(self, name: str, is_listed: bool) -> None:
        """The supervisor deletes a file that a snapshot has listed, which it may do at any time."""
        self._flush()
        self._unsynced.discard(name)
        self._abandoned.add(name)

        def forget() -> None:
            self._abandoned.discard(name)
            if not is_listed:
                self._path(name).unlink(missing_ok=True)

        self._submit(forget)

    def check(self, most_under_way: int = _MOST_BUFFERS) -> None:
        """Raise any error of the thread. It waits while the disk is behind."""
        under_way = self._under_way
        while under_way and (under_way[0].done() or len(under_way) > most_under_way):
            try:
                under_way.popleft().result()
            except OSError as error:
                raise unwritable(self._folder, error) from None

    def close(self) -> None:
        self._thread.shutdown()

    def _flush(self) -> None:
        if not self._buffer:
            return
        path, offset, content = self._path(self._name), self._offset, self._buffer
        self._offset, self._buffer = offset + len(content), bytearray()
        self._unsynced.add(self._name)

        def write() -> None:
            if path.name not in self._abandoned:
                with path.open("r+b" if offset else "wb") as file:
                    file.seek(offset)
                    file.write(content)

        self._submit(lambda: retried(self._folder, write))

    def _submit(self, work: Callable[[], None]) -> Future[None]:
        self.check()
        self._under_way.append(self._thread.submit(work))
        return self._under_way[-1]

    def _open(self, name: str) -> BinaryIO:
        return self._path(name).open("r+b")

    def _path(self, name: str) -> Path:
        return Path(self._folder, PARTS, name)


def read_segment(
    folder: str, segment: LogSegment, groups: Container[int]
) -> Iterator[tuple[int, TableChange, int]]:
    """The group, change and interval of each record that the snapshot has of these groups."""
    path = Path(folder, PARTS, segment.name)
    try:
        with retried(folder, partial(open_listed, path)) as file:
            yield from records_in(file, segment, groups)
    except OSError as error:
        raise RunError(unreadable(path, error)) from None


def records_in(
    file: BinaryIO, segment: LogSegment, groups: Container[int]
) -> Iterator[tuple[int, TableChange, int]]:
    offset = 0
    if os.fstat(file.fileno()).st_size < segment.size:
        raise damaged(Path(file.name), "it is cut short")
    while offset + _HEAD.size + _CHECKSUM.size <= segment.size:
        file.seek(offset)
        head, checksum = file.read(_HEAD.size), file.read(_CHECKSUM.size)
        group, kind, interval, size = _HEAD.unpack(head)
        offset += len(head) + len(checksum) + size
        if group in groups and offset <= segment.size:
            content = file.read(size)
            if checksum != _CHECKSUM.pack(zlib.crc32(content, zlib.crc32(head))):
                break
            if interval <= segment.interval:
                yield group, (kind, content), interval
    else:
        if offset == segment.size:
            return
    raise damaged(Path(file.name), "its checksum is wrong")
