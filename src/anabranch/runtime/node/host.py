"""One node's host: hands out its slots, forks replicas, and passes on their reports.

It has the flow loaded, so a new replica costs one fork. It decides nothing about scaling.
"""

import contextlib
import itertools
import os
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from anabranch.model.network import Node
from anabranch.model.placement.rules import overfull
from anabranch.protocol.messages import Peer, WireMessage
from anabranch.runtime import processes
from anabranch.runtime.net import control
from anabranch.runtime.net.reactor import Connection, Reactor, open_listener
from anabranch.runtime.node import worker
from anabranch.runtime.node.context import RunContext
from anabranch.runtime.snapshots.storage import is_current

_MOST_UNSENT_BYTES = 2**20


@dataclass
class _CopyRequest:
    """Copies that a replica has asked for and not yet claimed."""

    parent: Connection
    unready: int = 0
    copies: list[Peer] = field(default_factory=list)


@dataclass
class _Child:
    replica: Peer
    connection: Connection


class Host:
    def __init__(
        self, context: RunContext, node: Node, address: str, supervisor: control.Address
    ) -> None:
        self._context, self._node, self._address = context, node, address
        self._reactor, listener = Reactor(context.credentials), open_listener(address)
        self._reactor.listen(listener)
        self._supervisor, self._keep_alive = (
            self._reactor.connect(supervisor),
            self._reactor.connect(supervisor),
        )
        self._reactor.send(self._supervisor, control.HostUp(node.name, listener.getsockname()))
        self._reactor.send(self._keep_alive, control.KeepAlive(node.name))
        self._children: dict[int, _Child] = {}
        self._requests: dict[Connection, _CopyRequest] = {}
        self._initial_replicas: list[Peer] = []
        self._reports: dict[int, control.ReplicaReport] = {}
        # Of n hosts, each takes every n-th number, so ids are unique without any agreement.
        nodes = context.deployment.nodes
        self._ids = itertools.count(nodes.index(node), len(nodes))
        wakeup, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._reactor.wake_on(wakeup)

    def serve(self) -> None:
        """Runs until the supervisor hangs up, dies or is cut off."""
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        try:
            while not self._supervisor.closed and not self._keep_alive.closed:
                for connection, message in self._reactor.poll(None):
                    self._receive(connection, message)
                self._reap()
                self._reactor.write()
                self._pass_reports_on(is_urgent=False)
        finally:
            self._clear_up()

    def _start_initial_replicas(self) -> None:
        if (state := self._context.state) and not is_current(state):
            text = (
                f"{state.path}: node {self._node.name} does not see this folder. All nodes must "
                "share it under the same path, as by NFS."
            )
            self._reactor.send(self._supervisor, control.Failed(text, "input"))
            return
        try:
            for initial in self._context.deployment.initial_replicas:
                if initial.node == self._node.name:
                    self._initial_replicas.append(self._spawn(initial.peer))
        except OSError as error:
            text = f"cannot start a replica on {self._node.name}: {error}"
            self._reactor.send(self._supervisor, control.Failed(text))

    def _receive(self, connection: Connection, message: WireMessage | None) -> None:
        match message:
            case control.HostAddresses(hosts):
                self._context = replace(self._context, hosts=hosts)
                self._start_initial_replicas()
            case control.MakeCopies():
                self._take_request(_CopyRequest(connection), message)
            case control.Ready(replica) if replica not in self._initial_replicas:
                for request in self._requests.values():
                    if replica in request.copies:
                        request.unready -= 1
                        self._deliver_if_ready(request)
            case control.KeepCopies():
                del self._requests[connection]
                self._reactor.disconnect(connection)
            case None if connection in self._requests:
                self._cancel(self._requests.pop(connection))
            case control.ReplicaReport(replica):
                self._reports[replica.id] = message
                self._pass_reports_on(is_urgent=message.last)
            case control.ActionReport() if len(self._supervisor.unsent) < _MOST_UNSENT_BYTES:
                self._reactor.send(self._supervisor, message)
            case _ if isinstance(message, control.ToSupervisor):
                self._pass_reports_on(is_urgent=True)
                self._reactor.send(self._supervisor, message)
            case control.StartReplica(replica_id, start):
                self._tell(start, replica_id)
            case control.MoveTo(replica_id):
                self._tell(message, replica_id)
            case _ if isinstance(message, control.ToReplicas):
                self._tell(message)

    def _pass_reports_on(self, is_urgent: bool) -> None:
        """Only each replica's latest report is kept, so a frozen supervisor costs no memory."""
        if is_urgent or not self._supervisor.unsent:
            for report in self._reports.values():
                self._reactor.send(self._supervisor, report)
            self._reports.clear()

    def _tell(self, message: WireMessage, only: int | None = None) -> None:
        for child in self._children.values():
            if only in (None, child.replica.id):
                self._reactor.send(child.connection, message)

    def _take_request(self, request: _CopyRequest, asked: control.MakeCopies) -> None:
        self._requests[request.parent] = request
        operators = self._context.deployment.pipeline.operators
        node = replace(self._node, slots=self._node.slots + asked.may_overbook)

        def copy_of_parent(id: int, address: control.Address) -> Peer:
            return asked.parent.child(id, node.name, address, asked.is_replacement)

        # If the system refuses a process, the flow goes on with the replicas that it has.
        with contextlib.suppress(OSError):
            for _ in range(asked.count):
                present = [operators[child.replica.operator] for child in self._children.values()]
                if overfull(node, [*present, operators[asked.parent.operator]]):
                    break
                request.copies.append(self._spawn(copy_of_parent, is_copy=True))
                request.unready += 1
        self._deliver_if_ready(request)

    def _cancel(self, request: _CopyRequest) -> None:
        for pid, child in list(self._children.items()):
            if child.replica in request.copies:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                del self._children[pid]

    def _deliver_if_ready(self, request: _CopyRequest) -> None:
        if not request.unready:
            self._reactor.send(request.parent, control.CopiesMade(tuple(request.copies)))

    def _spawn(
        self, new_peer: Callable[[int, control.Address], Peer], is_copy: bool = False
    ) -> Peer:
        ours, theirs = socket.socketpair()
        with open_listener(self._address) as listener, theirs:
            replica = new_peer(next(self._ids), listener.getsockname())
            connection = self._reactor.adopt(ours)

            def become_replica() -> int:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                self._waker.close()
                self._reactor.close()
                return worker.work(self._context, replica, is_copy, listener, theirs)

            self._children[processes.fork(become_replica)] = _Child(replica, connection)
        return replica

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            replica = self._children.pop(ended[0]).replica
            code = os.waitstatus_to_exitcode(ended[1])
            if code not in (worker.EXIT_FINISHED, worker.EXIT_FAILED):
                who = f"a replica of step {replica.operator!r} on {replica.node}"
                self._reactor.send(
                    self._supervisor,
                    control.Failed(f"{who} {processes.describe_exit(code)}", "crash"),
                )

    def _clear_up(self) -> None:
        for pid in self._children:
            os.kill(pid, signal.SIGKILL)
        for pid in self._children:
            os.waitpid(pid, 0)
        if self._context.state and not is_current(self._context.state):
            return  # The sinks belong to other replicas by now.
        for replica in self._initial_replicas:
            for step in self._context.stages[replica.operator].steps:
                if step.kind == "sink":
                    step.action.abandon(self._context.connector_context(replica, step.name))
