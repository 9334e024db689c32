"""Starts a run, watches it and ends it. It takes no part in scaling."""

import contextlib
import os
import pickle
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from anabranch.flow.stages import Stage
from anabranch.model.errors import InputError, RunError
from anabranch.model.plan import Plan
from anabranch.runtime import processes
from anabranch.runtime.control import (
    Begin,
    Commit,
    Deployment,
    Drain,
    Failed,
    HostDone,
    HostUp,
    Launch,
    Ready,
    Report,
)
from anabranch.runtime.hub import Connection, Hub, open_listener
from anabranch.runtime.progress import Progress, RunStatus
from anabranch.scaling.messages import Message, Peer, Start

_STATUS_SECONDS = 0.2
_WAIT_FOR_THE_CAUSE_SECONDS = 2.0
_GUARD_SECONDS = 5.0


class Supervisor:
    def __init__(
        self,
        stages: Mapping[str, Stage],
        deployment: Deployment,
        plan: Plan | None,
        on_status: Callable[[RunStatus], None] | None,
    ) -> None:
        self._stages, self._deployment, self._plan = stages, deployment, plan
        self._on_status = on_status or (lambda _: None)
        self._secret = secrets.token_bytes(32)
        self._hub = Hub(self._secret)
        self._progress = Progress(stages, Counter(seat.operator for seat in deployment.seats))
        self._hosts: dict[str, Connection] = {}
        self._hosts_done = 0
        self._first_replicas: list[Peer] = []
        self._unfinished: set[int] = set()
        self._began_at = time.monotonic()
        self._signals = 0
        self._started = self._draining = self._committing = False
        self._consequence: tuple[float, str] | None = None

    def run(self, flow: str | bytes, args: Sequence[str]) -> RunStatus:
        processes.allow_many_sockets()
        listener = open_listener()
        self._hub.listen(listener)
        launch = Launch(
            flow, list(args), sys.path, self._deployment, listener.getsockname(), self._secret
        )
        with self._counting_signals(), self._launched(launch):
            next_status = 0.0
            while self._hosts_done < len(self._deployment.nodes):
                if time.monotonic() >= next_status:
                    next_status = time.monotonic() + _STATUS_SECONDS
                    self._on_status(self._status())
                for connection, message in self._hub.poll(_STATUS_SECONDS / 4):
                    self._receive(connection, message)
                self._advance()
            status = self._status()
        self._on_status(status)
        return status

    def _status(self) -> RunStatus:
        seconds = time.monotonic() - self._began_at
        stopped = self._draining or (bool(self._signals) and self._started and not self._committing)
        return RunStatus(seconds, self._progress.operators(seconds), stopped, self._plan)

    def _receive(self, connection: Connection, message: Message | None) -> None:
        match message:
            case HostUp(node):
                self._hosts[node] = connection
            case Ready(replica):
                self._first_replicas.append(replica)
                self._unfinished.add(replica.id)
            case Report():
                self._progress.note(message)
                if message.last:
                    self._unfinished.discard(message.replica.id)
            case HostDone():
                self._hosts_done += 1
            case Failed(text, is_bad_input, is_consequence=False):
                raise InputError(text) if is_bad_input else RunError(text)
            case Failed(text):
                self._suspect(text)
            case None:
                lost = [node for node, host in self._hosts.items() if host is connection]
                if lost:
                    raise RunError(f"the host of node {lost[0]} died, so records may be lost.")
                self._suspect("the process that launches the hosts died.")

    def _suspect(self, text: str) -> None:
        self._consequence = self._consequence or (
            time.monotonic() + _WAIT_FOR_THE_CAUSE_SECONDS,
            text,
        )

    def _advance(self) -> None:
        if self._consequence:
            if time.monotonic() > self._consequence[0]:
                raise RunError(self._consequence[1])
        elif self._signals > 1 and not self._committing:
            raise RunError("aborted by a second signal. Output files are as they were before.")
        elif self._signals and not self._started:
            raise RunError("stopped before any record was read. Output files are as they were.")
        elif not self._started:
            everyone = len(self._deployment.seats), len(self._deployment.nodes)
            if (len(self._first_replicas), len(self._hosts)) == everyone:
                self._start()
        elif self._committing:
            return
        elif not self._unfinished:
            # A replica outlasts its predecessors, so when the sinks are done, every copy is too.
            self._committing = True
            self._tell_hosts(Commit())
        elif self._signals and not self._draining:
            self._draining = True
            self._tell_hosts(Drain())

    def _start(self) -> None:
        self._started = True
        permits = {(seat.operator, seat.index): seat.permits for seat in self._deployment.seats}
        for replica in self._first_replicas:
            stage = self._stages[replica.operator]
            adjacent = stage.upstream | {outlet.reader.name for outlet in stage.outlets}
            neighbours = tuple(peer for peer in self._first_replicas if peer.operator in adjacent)
            start = Start(neighbours, permits[replica.operator, replica.index])
            self._hub.send(self._hosts[replica.node], Begin(replica.id, start))

    def _tell_hosts(self, message: Message) -> None:
        for host in self._hosts.values():
            self._hub.send(host, message)

    @contextlib.contextmanager
    def _counting_signals(self) -> Iterator[None]:
        def count(*_: object) -> None:
            self._signals += 1

        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        previous = {number: signal.signal(number, count) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def _launched(self, launch: Launch) -> Iterator[None]:
        ours, theirs = socket.socketpair()
        self._hub.send_bytes(self._hub.adopt(ours), pickle.dumps(launch))
        with theirs:
            # -P keeps the working folder from shadowing a module that the launcher imports.
            guard = subprocess.Popen(
                [sys.executable, "-P", "-m", "anabranch.runtime.launcher", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            yield
        finally:
            self._hub.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                guard.wait(_GUARD_SECONDS)
            # The guard has done this already, unless it was itself killed or frozen.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(guard.pid, signal.SIGKILL)
            guard.wait()
