"""One life of a run's processes, as the supervisor sees it. It takes no part in scaling."""

import secrets
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from anabranch.flow.stages import Stage
from anabranch.model.errors import InputError, RunError
from anabranch.runtime.control import (
    LAST_EPOCH,
    Begin,
    BeginSnapshot,
    Commit,
    Committed,
    Deployment,
    Drain,
    Failed,
    HostUp,
    Launch,
    Ready,
    Report,
    Saved,
    StateFolder,
)
from anabranch.runtime.hub import Connection, Hub, open_listener
from anabranch.runtime.launching import launched
from anabranch.runtime.progress import Progress
from anabranch.runtime.snapshots import Snapshots
from anabranch.runtime.store import Store
from anabranch.scaling.messages import Message, Peer

_POLL_SECONDS = 0.05
_WAIT_FOR_THE_CAUSE_SECONDS = 2.0


class CrashError(RunError):
    """A process died, through no error that it could report."""


@dataclass(frozen=True)
class Job:
    flow: str | bytes
    args: Sequence[str]
    stages: Mapping[str, Stage]
    deployment: Deployment


class Attempt:
    def __init__(
        self, job: Job, progress: Progress, signals: Sequence[int], snapshots: Snapshots | None
    ) -> None:
        self.is_stopping = False
        """The sources were told to stop before their input ended."""
        self._job, self._progress, self._signals = job, progress, signals
        self._snapshots = snapshots
        self._secret = secrets.token_bytes(32)
        self._hub = Hub(self._secret)
        self._hosts: dict[str, Connection] = {}
        self._first_replicas: list[Peer] = []
        self._unfinished: set[int] = set()
        self._uncommitted: set[int] = set()
        self._started = self._closing = False
        self._consequence: tuple[float, str] | None = None

    def run(self, store: Store | None, on_turn: Callable[[], object]) -> None:
        job, listener = self._job, open_listener()
        self._hub.listen(listener)
        generation = secrets.token_hex(4)
        state = StateFolder(str(store.folder), store.manifest.parts, generation) if store else None
        address = listener.getsockname()
        launch = Launch(
            job.flow, list(job.args), sys.path, job.deployment, address, self._secret, state
        )
        with launched(self._hub, launch, [store.lock.fileno()] if store else []):
            while not self._closing or self._uncommitted:
                on_turn()
                for connection, message in self._hub.poll(_POLL_SECONDS):
                    self._receive(connection, message)
                self._advance()

    def _receive(self, connection: Connection, message: Message | None) -> None:
        match message:
            case HostUp(node):
                self._hosts[node] = connection
            case Ready(replica):
                self._first_replicas.append(replica)
                self._unfinished.add(replica.id)
                if self._job.stages[replica.operator].has_connector:
                    self._uncommitted.add(replica.id)
            case Report():
                self._progress.note(message)
                if message.last:
                    self._unfinished.discard(message.replica.id)
            case Saved() if self._snapshots:
                self._snapshots.note(message)
            case Committed(replica):
                self._uncommitted.discard(replica)
            case Failed(text, "input"):
                raise InputError(text)
            case Failed(text, "error"):
                raise RunError(text)
            case Failed(text, "crash"):
                raise CrashError(text)
            case Failed(text):
                self._suspect(text)
            case None:
                lost = [node for node, host in self._hosts.items() if host is connection]
                if lost:
                    raise CrashError(f"the host of node {lost[0]} died")
                self._suspect("the process that launches the hosts died")

    def _suspect(self, text: str) -> None:
        deadline = time.monotonic() + _WAIT_FOR_THE_CAUSE_SECONDS
        self._consequence = self._consequence or (deadline, text)

    def _advance(self) -> None:
        deployment = self._job.deployment
        kept = (
            "The last snapshot is intact."
            if self._snapshots
            else "Output files are as they were before."
        )
        if self._consequence:
            if time.monotonic() > self._consequence[0]:
                raise CrashError(self._consequence[1])
        elif len(self._signals) > 1 + self._closing:
            raise RunError(f"aborted by a second signal. {kept}")
        elif self._signals and not self._started:
            raise RunError(f"stopped before any record was read. {kept}")
        elif not self._started:
            everyone = len(deployment.seats), len(deployment.nodes)
            if (len(self._first_replicas), len(self._hosts)) == everyone:
                self._start()
        elif self._closing:
            return
        elif not self._unfinished:
            # A replica outlasts its predecessors, so when the sinks are done, every copy is too.
            if not self._snapshots or self._snapshots.complete(LAST_EPOCH, time.monotonic()):
                self._commit(LAST_EPOCH, is_last=True)
        elif self._snapshots:
            self._take_snapshots(self._snapshots, time.monotonic())
        elif self._signals and not self.is_stopping:
            self.is_stopping = True
            self._tell_hosts(Drain())

    def _take_snapshots(self, snapshots: Snapshots, now: float) -> None:
        if (epoch := snapshots.open) and snapshots.complete(epoch, now):
            self._progress.note_snapshot()
            self._commit(epoch, is_last=self.is_stopping)
        elif not snapshots.open and (self._signals or snapshots.is_due(now)):
            self.is_stopping = bool(self._signals)
            self._tell_hosts(BeginSnapshot(snapshots.begin(now), self.is_stopping))

    def _commit(self, epoch: int, is_last: bool) -> None:
        self._closing = is_last
        self._tell_hosts(Commit(epoch, is_last))

    def _start(self) -> None:
        self._started = True
        if self._snapshots:
            self._snapshots.wait(time.monotonic())
        seats = {(seat.operator, seat.index): seat for seat in self._job.deployment.seats}
        for replica in self._first_replicas:
            stage = self._job.stages[replica.operator]
            adjacent = stage.upstream | {outlet.reader.name for outlet in stage.outlets}
            neighbours = tuple(peer for peer in self._first_replicas if peer.operator in adjacent)
            start = seats[replica.operator, replica.index].start(neighbours)
            self._hub.send(self._hosts[replica.node], Begin(replica.id, start))

    def _tell_hosts(self, message: Message) -> None:
        for host in self._hosts.values():
            self._hub.send(host, message)
