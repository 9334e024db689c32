"""The supervisor's part in snapshots: when one begins, when it is complete, and whose it is."""

import shutil
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from anabranch.flow.stages import Stage
from anabranch.flow.step import STATEFUL
from anabranch.model.errors import InputError, counted, suggest
from anabranch.model.key_groups import KEY_GROUPS
from anabranch.runtime.launch import Deployment
from anabranch.runtime.net.control import LAST_EPOCH, PartFile, PartSaved
from anabranch.runtime.snapshots.storage import Manifest, SnapshotStorage, connector_folder

# A large state takes long to save, and should leave most of the time to the records.
_REST_FACTOR = 4


@dataclass(frozen=True)
class StatefulStep:
    """A step that has something in every snapshot."""

    kind: str
    pieces: int


def stateful_steps(stages: Mapping[str, Stage], deployment: Deployment) -> dict[str, StatefulStep]:
    sizes = Counter(one.operator for one in deployment.initial_replicas)
    holders = {}
    for name, stage in stages.items():
        for step in stage.steps:
            if step.kind in STATEFUL:
                holders[step.name] = StatefulStep(step.kind, KEY_GROUPS)
            elif step.kind in ("source", "sink"):
                size = counted(sizes[name], "replica")
                kind = f"{type(step.action).__name__} {step.kind} with {size}"
                holders[step.name] = StatefulStep(kind, sizes[name])
    return holders


def claim(
    store: SnapshotStorage, holders: Mapping[str, StatefulStep], dropped: Collection[str]
) -> None:
    """Match the saved state to the flow by step name, or raise `InputError`."""
    manifest = store.manifest
    for name in dropped:
        if name not in manifest.steps and name not in holders:
            raise InputError(
                f"no state of {name!r} is there to drop. {suggest(name, manifest.steps)}"
            )
    kept = {name: kind for name, kind in manifest.steps.items() if name not in dropped}
    for name, kind in kept.items():
        fix = f"or give its state up with --drop-state {name}."
        if name not in holders:
            raise InputError(
                f"{store.folder}: it has the state of {name!r}, a {kind}, and no step of the flow "
                f"claims it. Give a step that name, {fix}"
            )
        if holders[name].kind != kind:
            raise InputError(
                f"{store.folder}: {name!r} was a {kind} and is now a {holders[name].kind}. "
                f"Change it back, {fix}"
            )
    store.verify()
    if kept != manifest.steps:
        parts = [
            replace(part, pieces={name: has for name, has in part.pieces.items() if name in kept})
            for part in manifest.parts
        ]
        store.save(Manifest(kept, [part for part in parts if part.pieces]))
    for name in dropped:
        for index in range(holders[name].pieces if name in holders else 0):
            shutil.rmtree(connector_folder(str(store.folder), name, index), ignore_errors=True)


class SnapshotCoordinator:
    """Those of one start of the processes. Epochs count from 1 each time."""

    def __init__(
        self, store: SnapshotStorage, holders: Mapping[str, StatefulStep], seconds: float
    ) -> None:
        self.open: int | None = None
        self.completed = 0
        self._store, self._holders, self._seconds = store, holders, seconds
        self._parts: list[PartSaved] = []
        self._began_at = self._due_at = 0.0

    def wait(self, now: float) -> None:
        self._due_at = now + max(self._seconds, _REST_FACTOR * (now - (self._began_at or now)))

    def is_due(self, now: float) -> bool:
        return self.open is None and now >= self._due_at

    def begin(self, now: float) -> int:
        self.open, self._began_at = self.completed + 1, now
        return self.open

    def note(self, saved: PartSaved) -> None:
        self._parts.append(saved)

    def complete(self, epoch: int, now: float) -> bool:
        """Save the snapshot if all of it has come. A replica that ended is in all later ones."""
        parts: list[PartFile] = [
            saved.part
            for saved in self._parts
            if saved.epoch == epoch or (saved.is_final and saved.epoch < epoch)
        ]
        pieces = Counter[str]()
        for part in parts:
            pieces.update({name: len(has) for name, has in part.pieces.items()})
        if any(pieces[name] < holder.pieces for name, holder in self._holders.items()):
            return False
        assert pieces == {name: holder.pieces for name, holder in self._holders.items()}
        kinds = {name: holder.kind for name, holder in self._holders.items()}
        self._store.save(Manifest(kinds, parts, finished=epoch == LAST_EPOCH))
        self._parts = [saved for saved in self._parts if saved.is_final or saved.epoch > epoch]
        self.open, self.completed = None, epoch
        self.wait(now)
        return True
