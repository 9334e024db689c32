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
from anabranch.model.rules import overfull
from anabranch.runtime import processes, worker
from anabranch.runtime.connection import Connection
from anabranch.runtime.control import (
    Acted,
    Address,
    Begin,
    BeginSnapshot,
    Claim,
    Commit,
    Committed,
    Copies,
    Directory,
    Drain,
    Duplicate,
    Failed,
    HostUp,
    MoveTo,
    Pulse,
    Ready,
    Report,
    Saved,
)
from anabranch.runtime.hub import Hub, open_listener
from anabranch.runtime.site import Site
from anabranch.runtime.store import is_current
from anabranch.scaling.messages import Message, Peer

_MOST_UNSENT_BYTES = 2**20


@dataclass
class _Order:
    """Copies that a replica has asked for and not yet claimed."""

    customer: Connection
    unready: int = 0
    copies: list[Peer] = field(default_factory=list)


@dataclass
class _Child:
    replica: Peer
    connection: Connection


class Host:
    def __init__(self, site: Site, node: Node, address: str, supervisor: Address) -> None:
        self._site, self._node, self._address = site, node, address
        self._hub, listener = Hub(site.credentials), open_listener(address)
        self._hub.listen(listener)
        self._supervisor, self._pulse = self._hub.connect(supervisor), self._hub.connect(supervisor)
        self._hub.send(self._supervisor, HostUp(node.name, listener.getsockname()))
        self._hub.send(self._pulse, Pulse(node.name))
        self._children: dict[int, _Child] = {}
        self._orders: dict[Connection, _Order] = {}
        self._first_replicas: list[Peer] = []
        self._reports: dict[int, Report] = {}
        # Each host counts in its own residue class, so ids are unique with no agreement.
        nodes = site.deployment.nodes
        self._ids = itertools.count(nodes.index(node), len(nodes))
        bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._hub.wake_on(bell)

    def serve(self) -> None:
        """Until the supervisor hangs up, dies or is cut off."""
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._ringer.fileno(), warn_on_full_buffer=False)
        try:
            while not self._supervisor.closed and not self._pulse.closed:
                for connection, message in self._hub.poll(None):
                    self._receive(connection, message)
                self._reap()
                self._hub.write()
                self._pass_reports_on(is_urgent=False)
        finally:
            self._clear_up()

    def _start_first_replicas(self) -> None:
        if (state := self._site.state) and not is_current(state):
            text = (
                f"{state.path}: node {self._node.name} does not see this folder. All nodes must "
                "share it under the same path, as by NFS."
            )
            self._hub.send(self._supervisor, Failed(text, "input"))
            return
        try:
            for seat in self._site.deployment.seats:
                if seat.node == self._node.name:
                    self._first_replicas.append(self._spawn(seat.peer))
        except OSError as error:
            text = f"cannot start a replica on {self._node.name}: {error}"
            self._hub.send(self._supervisor, Failed(text))

    def _receive(self, connection: Connection, message: Message | None) -> None:
        match message:
            case Directory(hosts):
                self._site = replace(self._site, hosts=hosts)
                self._start_first_replicas()
            case Duplicate():
                self._take_order(_Order(connection), message)
            case Ready(replica) if replica not in self._first_replicas:
                for order in self._orders.values():
                    if replica in order.copies:
                        order.unready -= 1
                        self._deliver_if_ready(order)
            case Claim():
                del self._orders[connection]
                self._hub.disconnect(connection)
            case None if connection in self._orders:
                self._cancel(self._orders.pop(connection))
            case Report(replica):
                self._reports[replica.id] = message
                self._pass_reports_on(is_urgent=message.last)
            case Acted() if len(self._supervisor.unsent) < _MOST_UNSENT_BYTES:
                self._hub.send(self._supervisor, message)
            case Ready() | Saved() | Committed() | Failed():
                self._pass_reports_on(is_urgent=True)
                self._hub.send(self._supervisor, message)
            case Begin(replica_id, start):
                self._tell(start, replica_id)
            case MoveTo(replica_id):
                self._tell(message, replica_id)
            case Drain() | BeginSnapshot() | Commit():
                self._tell(message)

    def _pass_reports_on(self, is_urgent: bool) -> None:
        """Only the latest wait, so a supervisor that has stopped reading fills no memory."""
        if is_urgent or not self._supervisor.unsent:
            for report in self._reports.values():
                self._hub.send(self._supervisor, report)
            self._reports.clear()

    def _tell(self, message: Message, only: int | None = None) -> None:
        for child in self._children.values():
            if only in (None, child.replica.id):
                self._hub.send(child.connection, message)

    def _take_order(self, order: _Order, wish: Duplicate) -> None:
        self._orders[order.customer] = order
        operators = self._site.deployment.pipeline.operators
        node = replace(self._node, slots=self._node.slots + wish.may_overbook)

        def copy_of_parent(id: int, address: Address) -> Peer:
            return wish.parent.offspring(id, node.name, address, wish.is_heir)

        # If the system refuses a process, the flow goes on with the replicas that it has.
        with contextlib.suppress(OSError):
            for _ in range(wish.count):
                present = [operators[child.replica.operator] for child in self._children.values()]
                if overfull(node, [*present, operators[wish.parent.operator]]):
                    break
                order.copies.append(self._spawn(copy_of_parent, is_copy=True))
                order.unready += 1
        self._deliver_if_ready(order)

    def _cancel(self, order: _Order) -> None:
        for pid, child in list(self._children.items()):
            if child.replica in order.copies:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                del self._children[pid]

    def _deliver_if_ready(self, order: _Order) -> None:
        if not order.unready:
            self._hub.send(order.customer, Copies(tuple(order.copies)))

    def _spawn(self, new_peer: Callable[[int, Address], Peer], is_copy: bool = False) -> Peer:
        ours, theirs = socket.socketpair()
        with open_listener(self._address) as listener, theirs:
            replica = new_peer(next(self._ids), listener.getsockname())
            connection = self._hub.adopt(ours)

            def become_replica() -> int:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                self._ringer.close()
                self._hub.close()
                return worker.work(self._site, replica, is_copy, listener, theirs)

            self._children[processes.fork(become_replica)] = _Child(replica, connection)
        return replica

    def _reap(self) -> None:
        while self._children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            replica = self._children.pop(ended[0]).replica
            code = os.waitstatus_to_exitcode(ended[1])
            if code not in (worker.EXIT_FINISHED, worker.EXIT_FAILED):
                who = f"a replica of step {replica.operator!r} on {replica.node}"
                self._hub.send(
                    self._supervisor, Failed(f"{who} {processes.describe_exit(code)}", "crash")
                )

    def _clear_up(self) -> None:
        for pid in self._children:
            os.kill(pid, signal.SIGKILL)
        for pid in self._children:
            os.waitpid(pid, 0)
        if self._site.state and not is_current(self._site.state):
            return  # The sinks belong to other replicas by now.
        for replica in self._first_replicas:
            for step in self._site.stages[replica.operator].steps:
                if step.kind == "sink":
                    step.action.abandon(self._site.context(replica, step.name))
