"""Holds the folders of dropped connectors until a snapshot makes the drop final.

dropped-CHECKSUM/old/   folders that belong to the manifest with that checksum
dropped-CHECKSUM/new/   what the connectors wrote in a start that failed, for the next such start
"""

import shutil
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote


class DroppedFolders:
    def __init__(self, connectors: Path, manifest_checksum: int) -> None:
        self._connectors = connectors
        self._root = connectors.with_name(f"dropped-{manifest_checksum:08x}")
        self._old, self._new = self._root / "old", self._root / "new"

    def set_aside(self, steps: Collection[str]) -> None:
        for folder in _of_steps(self._connectors, steps):
            _move(folder, self._old)

    def resume(self, steps: Collection[str]) -> None:
        """In a failed start, a source may have spooled messages that will not come again."""
        for folder in _of_steps(self._new, steps):
            _move(folder, self._connectors)

    def put_back(self) -> None:
        for folder in sorted(self._old.glob("*")):
            if (newer := self._connectors / folder.name).exists():
                _move(newer, self._new)
            _move(folder, self._connectors)
        if not any(path.is_file() for path in self._root.rglob("*")):
            self.discard()
        # A run was killed just after the snapshot that made its drop final.
        for stale in self._root.parent.glob("dropped-*/old"):
            shutil.rmtree(stale, ignore_errors=True)

    def discard(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)


def _of_steps(parent: Path, steps: Collection[str]) -> list[Path]:
    return [one for one in parent.glob("*") if unquote(one.name.rpartition("-")[0]) in steps]


def _move(folder: Path, parent: Path) -> None:
    parent.mkdir(parents=True, exist_ok=True)
    folder.rename(parent / folder.name)
