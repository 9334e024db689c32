"""One node's host: hands out its slots, forks replicas, and passes on their reports.

It has the flow loaded, so a new replica costs one fork. It decides nothing about scaling.
"""

import contextlib
import itertools
import os
import signal
import socket
from dataclasses import dataclass, field

from anabranch.model.network import Node
from anabranch.model.rules import overfull
from anabranch.runtime import processes, worker
from anabranch.runtime.control import (
    Address,
    Begin,
    BeginSnapshot,
    Claim,
    Commit,
    Committed,
    Copies,
    Drain,
    Duplicate,
    Failed,
    HostUp,
    Ready,
    Report,
    Saved,
)
from anabranch.runtime.hub import Connection, Hub, open_listener
from anabranch.runtime.site import Site
from anabranch.scaling.messages import Message, Peer
from anabranch.scaling.seats import Seat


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
    def __init__(
        self, site: Site, node: Node, listener: socket.socket, supervisor: Address
    ) -> None:
        self._site, self._node = site, node
        self._hub = Hub(site.secret)
        self._hub.listen(listener)
        self._supervisor = self._hub.connect(supervisor)
        self._children: dict[int, _Child] = {}
        self._orders: dict[Connection, _Order] = {}
        self._first_replicas: list[Peer] = []
        # Each host counts in its own residue class, so ids are unique with no agreement.
        self._ids = itertools.count(list(site.hosts).index(node.name), len(site.hosts))
        bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._hub.wake_on(bell)

    def serve(self) -> None:
        """Until the supervisor hangs up, which it also does by dying."""
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._ringer.fileno(), warn_on_full_buffer=False)
        try:
            self._hub.send(self._supervisor, HostUp(self._node.name))
            self._start_first_replicas()
            while not self._supervisor.closed:
                for connection, message in self._hub.poll(None):
                    self._receive(connection, message)
                self._reap()
        finally:
            self._clear_up()

    def _start_first_replicas(self) -> None:
        try:
            for seat in self._site.deployment.seats:
                if seat.node == self._node.name:
                    self._first_replicas.append(self._spawn(seat))
        except OSError as error:
            text = f"cannot start a replica on {self._node.name}: {error}"
            self._hub.send(self._supervisor, Failed(text))

    def _receive(self, connection: Connection, message: Message | None) -> None:
        match message:
            case Duplicate(parent, count):
                self._take_order(_Order(connection), parent, count)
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
            case Report(last=False) if self._supervisor.unsent:
                pass  # A supervisor that has stopped reading must not fill this host's memory.
            case Ready() | Report() | Saved() | Committed() | Failed():
                self._hub.send(self._supervisor, message)
            case Begin(replica_id, start):
                for child in self._children.values():
                    if child.replica.id == replica_id:
                        self._hub.send(child.connection, start)
            case Drain() | BeginSnapshot() | Commit():
                for child in self._children.values():
                    self._hub.send(child.connection, message)

    def _take_order(self, order: _Order, parent: Peer, count: int) -> None:
        self._orders[order.customer] = order
        operators = self._site.deployment.operators
        # If the system refuses a process, the flow goes on with the replicas that it has.
        with contextlib.suppress(OSError):
            for _ in range(count):
                present = [operators[child.replica.operator] for child in self._children.values()]
                if overfull(self._node, [*present, operators[parent.operator]]):
                    break
                copy = self._spawn(Seat(parent.operator, self._node.name, parent.index), True)
                order.copies.append(copy)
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

    def _spawn(self, seat: Seat, is_copy: bool = False) -> Peer:
        ours, theirs = socket.socketpair()
        with open_listener() as listener, theirs:
            replica = seat.peer(next(self._ids), listener.getsockname())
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
        for replica in self._first_replicas:
            for step in self._site.stages[replica.operator].steps:
                if step.kind == "sink":
                    step.action.abandon(self._site.context(replica, step.name))
