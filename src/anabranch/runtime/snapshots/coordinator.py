"""The supervisor's side of snapshots: starting them, completing them, matching them to steps."""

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
from anabranch.runtime.net.control import LAST_EPOCH, PartSaved
from anabranch.runtime.snapshots.storage import Manifest, SnapshotStorage, connector_folder

# The pause after a snapshot is at least this many times its duration, to leave time for records.
_PAUSE_FACTOR = 4


@dataclass(frozen=True)
class StatefulStep:
    """A keyed step or a connector. A snapshot is complete once it has all `pieces` of each."""

    kind: str
    pieces: int


def stateful_steps(stages: Mapping[str, Stage], deployment: Deployment) -> dict[str, StatefulStep]:
    sizes = Counter(one.operator for one in deployment.initial_replicas)
    steps = {}
    for name, stage in stages.items():
        for step in stage.steps:
            if step.kind in STATEFUL:
                steps[step.name] = StatefulStep(step.kind, KEY_GROUPS)
            elif step.is_connector:
                size = counted(sizes[name], "replica")
                kind = f"{type(step.action).__name__} {step.kind} with {size}"
                steps[step.name] = StatefulStep(kind, sizes[name])
    return steps


def claim(
    storage: SnapshotStorage, steps: Mapping[str, StatefulStep], dropped: Collection[str]
) -> None:
    """Match the saved state to the flow by step name, or raise `InputError`."""
    manifest = storage.manifest
    for name in dropped:
        if name not in manifest.steps and name not in steps:
            hint = suggest(name, manifest.steps)
            raise InputError(f"no state of {name!r} is there to drop. {hint}")
    kept = {name: kind for name, kind in manifest.steps.items() if name not in dropped}
    for name, kind in kept.items():
        fix = f"or give its state up with --drop-state {name}."
        if name not in steps:
            raise InputError(
                f"{storage.folder}: it has the state of {name!r}, a {kind}, and no step of the "
                f"flow claims it. Give a step that name, {fix}"
            )
        if steps[name].kind != kind:
            raise InputError(
                f"{storage.folder}: {name!r} was a {kind} and is now a {steps[name].kind}. "
                f"Change it back, {fix}"
            )
    storage.verify()
    if kept != manifest.steps:
        parts = [
            replace(part, pieces={name: ids for name, ids in part.pieces.items() if name in kept})
            for part in manifest.parts
        ]
        storage.save(Manifest(kept, [part for part in parts if part.pieces]))
    for name in dropped:
        for index in range(steps[name].pieces if name in steps else 0):
            shutil.rmtree(connector_folder(str(storage.folder), name, index), ignore_errors=True)


class SnapshotCoordinator:
    """Coordinates the snapshots of one attempt. Epochs count from 1 again after a recovery."""

    def __init__(
        self, storage: SnapshotStorage, steps: Mapping[str, StatefulStep], seconds: float
    ) -> None:
        self.pending_epoch: int | None = None
        self.completed = 0
        self._storage, self._steps, self._seconds = storage, steps, seconds
        self._parts: list[PartSaved] = []
        self._began_at = self._due_at = 0.0

    def schedule_next(self, now: float) -> None:
        self._due_at = now + max(self._seconds, _PAUSE_FACTOR * (now - (self._began_at or now)))

    def is_due(self, now: float) -> bool:
        return self.pending_epoch is None and now >= self._due_at

    def begin(self, now: float) -> int:
        self.pending_epoch, self._began_at = self.completed + 1, now
        return self.pending_epoch

    def note(self, saved: PartSaved) -> None:
        self._parts.append(saved)

    def complete(self, epoch: int, now: float) -> bool:
        """Save the snapshot if all its parts are in. A final part counts for every later epoch."""
        so_far = (saved for saved in self._parts if saved.epoch <= epoch)
        parts = [saved.part for saved in so_far if saved.epoch == epoch or saved.is_final]
        pieces = Counter[str]()
        for part in parts:
            pieces.update({name: len(ids) for name, ids in part.pieces.items()})
        if any(pieces[name] < step.pieces for name, step in self._steps.items()):
            return False
        assert pieces == {name: step.pieces for name, step in self._steps.items()}
        kinds = {name: step.kind for name, step in self._steps.items()}
        self._storage.save(Manifest(kinds, parts, finished=epoch == LAST_EPOCH))
        self._parts = [saved for saved in self._parts if saved.is_final or saved.epoch > epoch]
        self.pending_epoch, self.completed = None, epoch
        self.schedule_next(now)
        return True
