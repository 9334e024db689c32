"""Brings a running flow to the plan in a file, one move at a time, whenever that file changes."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from anabranch.formats.parsing.text import PathLike
from anabranch.model.errors import AnabranchError, NoPlacementError, format_counts, warn_always
from anabranch.model.placement.loads import Placement
from anabranch.model.placement.measures import Move, moves_between
from anabranch.protocol.messages import Peer, WireMessage
from anabranch.runtime.launch import Deployment
from anabranch.runtime.net.control import MoveTo
from anabranch.runtime.supervisor.deployment import Deployer

_LOOK_SECONDS = 0.25
# An order is repeated, since a replica drops it when it is busy or finds no room.
_AGAIN_SECONDS = 2.0
_TRIES_BEFORE_A_WARNING = 5

FileVersion = tuple[int, int, int] | None


def file_version(path: PathLike) -> FileVersion:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


class PlanWatcher:
    def __init__(self, path: PathLike, version: FileVersion, deployer: Deployer) -> None:
        """`version` is from before the plan was first read, so that no change goes unnoticed."""
        self._path, self._deployer = Path(path), deployer
        self._seen = self._settled = version
        self._target: Placement | None = None
        self._order: tuple[Peer, MoveTo] | None = None
        self._looked_at = self._ordered_at = 0.0
        self._tries = 0
        self._present: set[Peer] = set()
        """The replicas that worked when the latest order was given."""

    def start_over(self) -> None:
        """The next replicas start where the latest plan says."""
        self._target = self._order = None

    def advance(self, deployment: Deployment, working: Collection[Peer]) -> list[WireMessage]:
        """Returns the next order, if one is due, to be sent to all hosts."""
        now = time.monotonic()
        if now < self._looked_at + _LOOK_SECONDS:
            return []
        self._looked_at, before, self._seen = now, self._seen, file_version(self._path)
        # Read it only once it is the same in two looks, so that an editor has finished writing.
        if self._seen and self._seen == before != self._settled:
            self._settled = self._seen
            self._read(deployment)
        if self._order and (mover := self._order[0]) in working:
            # Until it has left, it and its replacement would look like a step that has grown.
            has_replacement = any(
                (new.operator, new.index) == (mover.operator, mover.index) and new.term > mover.term
                for new in set(working) - self._present
            )
            if has_replacement or now < self._ordered_at + _AGAIN_SECONDS:
                return []
        self._present = set(working)
        order = self._next_order(deployment, working)
        self._tries = self._tries + 1 if order and order == self._order else 0
        if order and self._tries == _TRIES_BEFORE_A_WARNING:
            warn_always(
                f"{order[0].operator!r} has not got to {order[1].node} yet. Is that node full?"
            )
        self._order, self._ordered_at = order, now
        return [self._order[1]] if self._order else []

    def _read(self, deployment: Deployment) -> None:
        try:
            plan = self._deployer.read_plan(self._path)
            for name, nodes in plan.placement.items():
                if not deployment.specs[name].moves and nodes != deployment.placement[name]:
                    where = format_counts(deployment.placement[name])
                    raise NoPlacementError(f"{name!r} cannot leave {where} while the flow runs.")
                if absent := nodes.keys() - {node.name for node in deployment.nodes}:
                    raise NoPlacementError(f"node {min(absent)} is not part of the run just now.")
        except AnabranchError as error:
            warn_always(f"the flow stays where it is: {error}")
        else:
            self._deployer.plan = self._deployer.own_plan = plan
            self._target = plan.placement

    def _next_order(
        self, deployment: Deployment, working: Collection[Peer]
    ) -> tuple[Peer, MoveTo] | None:
        if not self._target:
            return None
        current = {name: Counter[str]() for name in deployment.placement}
        for peer in working:
            current[peer.operator][peer.node] += 1
        target = {n: _resized(nodes, current[n].total()) for n, nodes in self._target.items()}
        moves = [move for move in moves_between(current, target) if move.source and move.target]
        free = Counter({node.name: node.slots for node in deployment.nodes})
        free.subtract(peer.node for peer in working)

        def can_swap(move: Move) -> bool:
            """Whether the moves that make room on its full target lead back to its source."""
            reached = {move.target}
            while more := {one.target for one in moves if one.source in reached} - reached:
                reached |= more
            return move.source in reached

        with_room = [move for move in moves if free[str(move.target)] > 0]
        possible = with_room or [*filter(can_swap, moves)]
        if not possible:
            for move in moves[:1]:
                warn_always(
                    f"{move.target} has no slot for more of {move.operator!r}, so the rest stay."
                )
            self._target = None
            return None
        move = min(possible, key=lambda move: free[str(move.source)])
        there = [p for p in working if (p.operator, p.node) == (move.operator, move.source)]
        peer = self._order[0] if self._order and self._order[0] in there else there[0]
        # Two full nodes can swap replicas only if one of them holds an extra one for a moment.
        return peer, MoveTo(peer.id, str(move.target), not with_room)


def _resized(nodes: Mapping[str, int], size: int) -> Counter[str]:
    """A step that autoscales keeps its own size, in the plan's proportions."""
    counts = Counter[str]()
    for _ in range(size):
        counts[max(nodes, key=lambda node: nodes[node] / (counts[node] + 0.5))] += 1
    return counts
