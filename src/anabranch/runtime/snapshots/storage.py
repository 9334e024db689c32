"""The state folder: a manifest of the last complete snapshot, and the files that it lists.

manifest.json   replaced in one step, which is what completes a snapshot
parts/          the connectors' state, in a file for each replica and snapshot, and the
                segments of the logs of keyed state
stores/         the databases of running replicas; no snapshot needs them
connectors/     each connector's own files
failed/         records that steps have failed on
generation      a token that changes at each restart; a process with an older one writes nothing
replicas.json   how many replicas each operator had on each node; only a hint
lock            held by the supervisor, and by the run's other processes on its machine
"""

import contextlib
import fcntl
import json
import os
import secrets
import shutil
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

import msgspec

from anabranch.flow.state.pieces import StatePieces
from anabranch.formats.output import sync_file, sync_folder, write_atomically
from anabranch.formats.parsing.text import PathLike
from anabranch.model.errors import InputError, RunError
from anabranch.model.key_groups import KEY_GROUPS
from anabranch.model.placement.loads import Placement
from anabranch.runtime.net.control import KeyedPart, PartFile, StateFolder
from anabranch.runtime.snapshots.dropping import DroppedFolders
from anabranch.runtime.snapshots.files import (
    PARTS,
    STORES,
    damaged,
    open_listed,
    unreadable,
    unwritable,
)
from anabranch.runtime.snapshots.retries import retried
from anabranch.runtime.snapshots.segments import file_sizes, read_segment

MANIFEST, _CONNECTORS = "manifest.json", "connectors"
_GENERATION, _REPLICAS = "generation", "replicas.json"
# Format 2 has keyed state in logs. A manifest with none stays in format 1.
_FORMATS = (1, 2)
# The processes of a killed run take a moment to exit and release the lock.
_LOCK_SECONDS = 3.0


class Manifest(msgspec.Struct, frozen=True):
    steps: dict[str, str] = {}
    """The kind of each step that has state, by the step's name."""
    parts: list[PartFile] = []
    finished: bool = False
    keyed: list[KeyedPart] = []
    snapshot: tuple[str, int] | None = None
    """The generation that took it, and its epoch."""

    @property
    def files(self) -> set[str]:
        segments = (segment for part in self.keyed for segment in part.segments)
        return {one.name for one in self.parts} | {one.name for one in segments}


class SnapshotStorage:
    """Locks the state folder for the supervisor, and reads and writes its manifest."""

    def __init__(self, folder: PathLike) -> None:
        self.folder, self._name = Path(folder).resolve(), str(folder)
        try:
            (self.folder / PARTS).mkdir(parents=True, exist_ok=True)
            self.lock = (self.folder / "lock").open("ab")
        except OSError as error:
            raise InputError(f"{folder}: cannot keep state there: {error.strerror}.") from None
        self._stored = Manifest()
        """The manifest on disk. It differs from `manifest` while a drop is not yet final."""
        self._to_drop: set[str] = set()
        self._dropped: DroppedFolders | None = None
        try:
            self._take_lock()
            self.manifest = self._stored = self._read()
            self._dropped_folders().put_back()
        except BaseException:
            self.lock.close()
            raise

    def verify(self) -> None:
        for part in self.manifest.parts:
            _read_part(self.folder, part)
        for keyed in self.manifest.keyed:
            for segment in keyed.segments:
                for _ in read_segment(str(self.folder), segment, range(KEY_GROUPS)):
                    pass

    @contextlib.contextmanager
    def dropping(self, steps: Collection[str]) -> Iterator[None]:
        """In here, the manifest that drops these steps stays in memory, until the next is saved."""
        self._to_drop = self.manifest.steps.keys() & steps
        try:
            yield
        finally:
            self._to_drop = set()
        if self._dropped:
            self._dropped.resume(steps)

    def undo_drop(self) -> None:
        """Does nothing once a snapshot has made the drop final."""
        if self._dropped:
            with contextlib.suppress(OSError):  # The next start does it then.
                self._dropped.put_back()

    def read_replicas(self) -> Placement:
        try:
            content = (self.folder / _REPLICAS).read_bytes()
            return msgspec.json.decode(content, type=dict[str, dict[str, int]])
        except (OSError, ValueError, msgspec.DecodeError):
            return {}

    def save_replicas(self, replicas: Placement) -> None:
        with contextlib.suppress(OSError):
            (self.folder / _REPLICAS).write_text(json.dumps(replicas))

    def save(self, manifest: Manifest) -> None:
        """Complete a snapshot. The previous one stays valid until the manifest is replaced."""
        if self._to_drop and self._to_drop.isdisjoint(manifest.steps):
            self._dropped = self._dropped_folders()
            self._dropped.set_aside(self._to_drop)
            self.manifest, self._to_drop = manifest, set()
            return
        body, version = _body(manifest), _FORMATS[bool(manifest.keyed)]
        text = json.dumps({"format": version, "checksum": _checksum(body), **body})

        def write() -> None:
            sync_folder(self.folder / PARTS)
            write_atomically(self.folder / MANIFEST, text.encode())
            sync_folder(self.folder)

        try:
            retried(self.folder, write)
        except OSError as error:
            raise unwritable(self.folder, error) from None
        old, self.manifest, self._stored = self._stored, manifest, manifest
        if self._dropped:
            self._dropped.discard()
            self._dropped = None
        for name in old.files - manifest.files:
            with contextlib.suppress(OSError):  # The next start removes what is left.
                (self.folder / PARTS / name).unlink()

    def new_generation(self) -> StateFolder:
        """Fence off all earlier replicas, and remove what they have left."""
        generation = secrets.token_hex(4)

        def write() -> None:
            # Overwritten in place, which works even on a full disk.
            descriptor = os.open(self.folder / _GENERATION, os.O_WRONLY | os.O_CREAT, 0o666)
            with os.fdopen(descriptor, "w") as file:
                file.write(generation)
            self.remove_leftovers()

        try:
            retried(self.folder, write)
        except OSError as error:
            raise unwritable(self.folder, error) from None
        return StateFolder(str(self.folder), self.manifest.parts, generation, self.manifest.keyed)

    def remove_leftovers(self) -> None:
        """All that no complete snapshot needs. Call it only when no replica is at work."""
        shutil.rmtree(self.folder / STORES, ignore_errors=True)
        kept = self.manifest.files | self._stored.files
        parts = (*self.manifest.keyed, *self._stored.keyed)
        sizes = file_sizes((one.name, one.size) for part in parts for one in part.segments)
        for path in self._part_files():
            if path.name not in kept:
                path.unlink()
            elif path.name in sizes and path.stat().st_size > sizes[path.name]:
                os.truncate(path, sizes[path.name])

    def _part_files(self) -> list[Path]:
        return [one for one in (self.folder / PARTS).glob("*") if one.suffix in (".part", ".log")]

    def _dropped_folders(self) -> DroppedFolders:
        checksum = _checksum(_body(self._stored))
        return DroppedFolders(self.folder / _CONNECTORS, checksum)

    def _take_lock(self) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)
        raise InputError(f"{self._name}: another run is using this state folder. Stop it first.")

    def _read(self) -> Manifest:
        if not (self.folder / MANIFEST).exists() and not self._part_files():
            self.manifest = Manifest()
            self.save(self.manifest)
        return read_manifest(self.folder)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        body = json.loads(path.read_bytes())
        stated, checksum = body.pop("format"), body.pop("checksum", None)
        if stated in _FORMATS and checksum == _checksum(body):
            return msgspec.convert(body, Manifest)
    except FileNotFoundError as error:
        raise damaged(path, error.strerror) from None
    except OSError as error:
        raise InputError(unreadable(path, error)) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damaged(path, "it cannot be parsed") from None
    if stated not in _FORMATS:
        raise InputError(
            f"{path}: this release reads formats 1 and 2, not {stated}. Upgrade Anabranch."
        )
    raise damaged(path, "its checksum is wrong")


def is_current(state: StateFolder, seconds: float | None = None) -> bool:
    """Whether no later start owns the folder. Raises `RunError` if it stays unreadable."""
    try:
        generation = retried(state.path, Path(state.path, _GENERATION).read_bytes, seconds)
    except OSError as error:
        raise RunError(unreadable(state.path, error)) from None
    return generation == state.generation.encode()


def why_unreadable(state: StateFolder) -> str | None:
    try:
        Path(state.path, _GENERATION).read_bytes()
    except OSError as error:
        return error.strerror
    return None


def write_part(folder: str, name: str, saved: Mapping[str, StatePieces]) -> PartFile:
    content, path = msgspec.msgpack.encode(saved), Path(folder, PARTS, f"{name}.part")

    def write() -> None:
        # A part needs no rename, since nothing reads it until the manifest lists it.
        with path.open("wb") as file:
            file.write(content)
            sync_file(file)

    try:
        retried(folder, write)
    except OSError as error:
        with contextlib.suppress(OSError):
            path.unlink()  # Give a full disk its space back.
        raise unwritable(folder, error) from None
    return PartFile(path.name, zlib.crc32(content), {step: sorted(saved[step]) for step in saved})


def read_pieces(
    folder: str, parts: Iterable[PartFile], wanted: Mapping[str, Collection[int]]
) -> dict[str, StatePieces]:
    found: dict[str, StatePieces] = {step: {} for step in wanted}
    for part in parts:
        own = {
            step: set(has).intersection(wanted.get(step, ())) for step, has in part.pieces.items()
        }
        if any(own.values()):
            saved = msgspec.msgpack.decode(_read_part(Path(folder), part))
            for step in filter(own.get, own):
                found[step] |= {piece: saved[step][piece] for piece in own[step]}
    return found


def connector_folder(folder: str, step: str, index: int) -> Path:
    return Path(folder, _CONNECTORS, f"{quote(step, safe='')}-{index}")


def _read_part(folder: Path, part: PartFile) -> bytes:
    path = folder / PARTS / part.name

    def read() -> bytes:
        with open_listed(path) as file:
            return file.read()

    try:
        content = retried(folder, read)
    except OSError as error:
        raise RunError(unreadable(path, error)) from None
    return checked_part(folder, part, content)


def checked_part(folder: Path, part: PartFile, content: bytes) -> bytes:
    if zlib.crc32(content) != part.checksum:
        raise damaged(folder / PARTS / part.name, "its checksum is wrong")
    return content


def _body(manifest: Manifest) -> dict[str, object]:
    body: dict[str, object] = msgspec.to_builtins(manifest)
    if not manifest.keyed:
        del body["keyed"]
    if not manifest.snapshot:
        del body["snapshot"]
    return body


def _checksum(body: object) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())
