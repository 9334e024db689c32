"""Keeps messages on disk for replay, since an MQTT broker drops them once acknowledged."""

import pickle
import struct
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from anabranch.flow.state.stored_names import load_stored
from anabranch.formats.output import sync_file, sync_folder

_HEADER = struct.Struct("!II")


class Spool:
    """Items are numbered from 0. A file holds batches, and is named after its first item."""

    def __init__(self, folder: Path, position: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.position = position
        """The number of the next item to take."""
        self.waiting: deque[Any] = deque()
        self._folder = folder
        self._file: BinaryIO | None = None
        for path in self._files():
            items = [item for batch in _batches(path) for item in batch]
            self.waiting += items[max(0, position + len(self.waiting) - int(path.name)) :]

    def add(self, items: list[Any]) -> None:
        """The items are on disk when this returns."""
        if not self._file:
            self._file = (self._folder / str(self.position + len(self.waiting))).open("wb")
            sync_folder(self._folder)
        batch = pickle.dumps(items)
        self._file.write(_HEADER.pack(len(batch), zlib.crc32(batch)) + batch)
        sync_file(self._file)
        self.waiting += items

    def take(self, limit: int) -> list[Any]:
        items = [self.waiting.popleft() for _ in range(min(limit, len(self.waiting)))]
        self.position += len(items)
        return items

    def forget_before(self, position: int) -> None:
        self.close()
        files = self._files()
        ends = [int(path.name) for path in files[1:]] + [self.position + len(self.waiting)]
        for path, end in zip(files, ends, strict=False):
            if end <= position:
                path.unlink()

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _files(self) -> list[Path]:
        return sorted(self._folder.iterdir(), key=lambda path: int(path.name))


def _batches(path: Path) -> Iterator[list[Any]]:
    """A last batch that a crash cut short was never acknowledged, so the broker sends it again."""
    with path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            size, checksum = _HEADER.unpack(header)
            if not size or zlib.crc32(batch := file.read(size)) != checksum:
                return
            yield load_stored(batch)
