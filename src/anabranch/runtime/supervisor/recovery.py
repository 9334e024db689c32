"""Runs a flow to its end. With a state folder, it restarts from the last snapshot after a crash."""

import signal
import time
import warnings
from collections.abc import Callable, Collection, Sequence

from anabranch.flow.stages import writes_to_stdout
from anabranch.model.errors import NoPlacementError, RunError, listing, warn_always
from anabranch.runtime import processes
from anabranch.runtime.launch import Deployment
from anabranch.runtime.snapshots.coordinator import (
    SnapshotCoordinator,
    StatefulStep,
    claim,
    stateful_steps,
)
from anabranch.runtime.snapshots.storage import SnapshotStorage
from anabranch.runtime.supervisor.attempt import Attempt, CrashError, Job
from anabranch.runtime.supervisor.deployment import Deployer
from anabranch.runtime.supervisor.history import RunHistory
from anabranch.runtime.supervisor.status import RunStatus, StatusCollector

_STATUS_SECONDS, _RETRY_SECONDS = 0.2, 60.0
_MOST_CRASHES_IN_A_ROW = 10


class Supervisor:
    def __init__(
        self, job: Job, deployer: Deployer, on_status: Callable[[RunStatus], None] | None
    ) -> None:
        self._job, self._deployer = job, deployer
        self._on_status = on_status or (lambda _: None)
        self._collector = StatusCollector(job.stages)
        self._history = RunHistory(job.stages)
        self._began_at = time.monotonic()
        self._next_status = 0.0
        self._attempt: Attempt | None = None
        self._signals: Sequence[int] = ()
        self._describe_requests: list[int] = []
        self._crashes: list[str] = []
        self._waiting: str | None = None

    def run(
        self, store: SnapshotStorage | None, snapshot_seconds: float, dropped: Collection[str]
    ) -> RunStatus:
        processes.allow_many_sockets()
        deployment = self._deployer.deployment()
        steps = stateful_steps(self._job.stages, deployment)
        self._began_at = time.monotonic()
        self._show(is_running=True)
        if store:
            _claim(store, steps, dropped)
        in_a_row, cut = 0, list[tuple[str, str]]()
        # A program that calls `run` keeps a SIGUSR1 handler of its own.
        on_request = [signal.SIGUSR1] * (signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL)
        with (
            processes.noting_signals(signal.SIGINT, signal.SIGTERM) as self._signals,
            processes.noting_signals(*on_request) as self._describe_requests,
        ):
            while True:
                deployment = self._once_deployable(cut, None if self._crashes else deployment)
                snapshots = SnapshotCoordinator(store, steps, snapshot_seconds) if store else None
                self._collector.start_over(deployment.initial_replicas)
                self._attempt = Attempt(self._job, deployment, self._collector, snapshots)
                try:
                    self._attempt.run(store, self._signals, self._on_turn)
                    return self._show(is_running=False)
                except CrashError as crash:
                    has_advanced = snapshots and snapshots.completed
                    # A link may be down for long, so a cut does not count as a crash of the flow.
                    in_a_row = 1 if has_advanced else in_a_row + (not crash.cut)
                    cut = [*([] if has_advanced else cut), *filter(None, [crash.cut])]
                    self._give_up_unless_recoverable(crash, store is not None, in_a_row)
                    self._crashes.append(str(crash))
                    self._collector.start_over(())

    def _on_turn(self) -> None:
        self._show(is_running=True)
        if self._describe_requests and self._attempt:
            self._describe_requests.clear()
            self._attempt.describe_replicas()

    def _once_deployable(
        self, cut: Collection[tuple[str, str]], first: Deployment | None
    ) -> Deployment:
        """Wait until enough nodes are there. The `first` deployment stands if all of them are."""
        tried, retry_at = None, 0.0
        while True:
            absent = self._job.cluster.absent()
            if first and absent == {} and tried is None:
                return first
            if absent is not None and (absent != tried or time.monotonic() > retry_at):
                tried, why = absent, "; ".join(f"{node} {fate}" for node, fate in absent.items())
                try:
                    deployment = self._deployer.deployment(absent, cut)
                except NoPlacementError as error:
                    if not absent:
                        raise
                    self._waiting = f"{why}, and {error}"
                    # A search that ran out of time may do better when the machine is calmer.
                    retry_at = time.monotonic() + _RETRY_SECONDS
                else:
                    if absent:
                        warn_always(f"{why}. The flow runs on the other nodes.")
                    self._waiting = None
                    return deployment
            if self._signals:
                raise RunError("stopped while waiting for its nodes. Nothing was changed.")
            self._show(is_running=True)
            time.sleep(_STATUS_SECONDS / 2)

    def _give_up_unless_recoverable(
        self, crash: CrashError, has_state: bool, in_a_row: int
    ) -> None:
        if not has_state:
            raise RunError(f"{crash}, so records may be lost. With --state, a run recovers.")
        firsts = (stage.steps[0] for stage in self._job.stages.values())
        if no_replay := [s.name for s in firsts if s.kind == "source" and not s.action.can_replay]:
            raise RunError(
                f"{crash}, and {listing(no_replay)} cannot read again what came after the last "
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
            collector, history = self._collector, self._history
            operators, actions, collector.actions = (
                collector.operators(seconds),
                collector.actions,
                [],
            )
            history.add(seconds, operators, actions)
            self._status = RunStatus(
                seconds,
                operators,
                is_stopping or (is_running and bool(self._signals)),
                collector.snapshots,
                None if collector.snapshot_at is None else now - collector.snapshot_at,
                tuple(self._crashes),
                self._waiting,
                writes_to_stdout(self._job.stages),
                self._deployer.plan,
                collector.link_bytes,
                history.decisions,
                history.notes,
                history.timeline,
            )
            self._on_status(self._status)
        return self._status


def _claim(
    store: SnapshotStorage, steps: dict[str, StatefulStep], dropped: Collection[str]
) -> None:
    claim(store, steps, dropped)
    if store.manifest.finished:
        fix = "Remove the folder to run it again."
        warnings.warn(f"the job in {store.folder} has finished already. {fix}", stacklevel=4)
