"""Sees a run through, and with a state folder rolls it back to the last snapshot after a crash."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Sequence

from anabranch.model.errors import RunError, listing
from anabranch.model.plan import Plan
from anabranch.runtime import processes
from anabranch.runtime.attempt import Attempt, CrashError, Job
from anabranch.runtime.launching import noting_signals
from anabranch.runtime.progress import Progress, RunStatus
from anabranch.runtime.snapshots import Snapshots, claim, holders_of
from anabranch.runtime.store import Store

_STATUS_SECONDS = 0.2
_MOST_CRASHES_IN_A_ROW = 10


class Supervisor:
    def __init__(
        self, job: Job, plan: Plan | None, on_status: Callable[[RunStatus], None] | None
    ) -> None:
        self._job, self._plan = job, plan
        self._on_status = on_status or (lambda _: None)
        self._progress = Progress(job.stages, Counter(s.operator for s in job.deployment.seats))
        self._began_at = time.monotonic()
        self._next_status = 0.0
        self._attempt: Attempt | None = None
        self._signals: Sequence[int] = ()
        self._crashes: list[str] = []

    def run(
        self, store: Store | None, snapshot_seconds: float, dropped: Collection[str]
    ) -> RunStatus:
        processes.allow_many_sockets()
        holders = holders_of(self._job.stages, self._job.deployment)
        self._show(is_running=True)
        if store:
            claim(store, holders, dropped)
            if store.manifest.finished:
                mend = "Remove the folder to run it again."
                warnings.warn(
                    f"the job in {store.folder} has finished already. {mend}", stacklevel=3
                )
        in_a_row = 0
        with noting_signals() as self._signals:
            while True:
                snapshots = Snapshots(store, holders, snapshot_seconds) if store else None
                self._attempt = Attempt(self._job, self._progress, self._signals, snapshots)
                try:
                    if store:
                        store.sweep()
                    self._attempt.run(store, lambda: self._show(is_running=True))
                    return self._show(is_running=False)
                except CrashError as crash:
                    in_a_row = 1 if snapshots and snapshots.completed else in_a_row + 1
                    self._give_up_unless_recoverable(crash, store is not None, in_a_row)
                    self._crashes.append(str(crash))
                    self._progress.start_over()

    def _give_up_unless_recoverable(
        self, crash: CrashError, has_state: bool, in_a_row: int
    ) -> None:
        if not has_state:
            raise RunError(f"{crash}, so records may be lost. With --state, a run recovers.")
        firsts = (stage.steps[0] for stage in self._job.stages.values())
        if fleeting := [s.name for s in firsts if s.kind == "source" and not s.action.can_replay]:
            raise RunError(
                f"{crash}, and {listing(fleeting)} cannot read again what came after the last "
                "snapshot. The same command goes on from that snapshot without those records."
            )
        if in_a_row >= _MOST_CRASHES_IN_A_ROW:
            raise RunError(
                f"{crash}. That is {in_a_row} crashes with no new snapshot between them."
            )

    def _show(self, is_running: bool) -> RunStatus:
        now = time.monotonic()
        if not is_running or now >= self._next_status:
            self._next_status, seconds = now + _STATUS_SECONDS, now - self._began_at
            is_stopping = bool(self._attempt and self._attempt.is_stopping)
            steps = (step for stage in self._job.stages.values() for step in stage.steps)
            self._status = RunStatus(
                seconds,
                self._progress.operators(seconds),
                is_stopping or (is_running and bool(self._signals)),
                self._progress.snapshots,
                tuple(self._crashes),
                any(step.kind == "sink" and step.action.uses_stdout for step in steps),
                self._plan,
            )
            self._on_status(self._status)
        return self._status
