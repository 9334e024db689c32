"""Brings a running flow to the plan in a file, one move at a time, whenever that file changes."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from anabranch.formats.parsing.text import PathLike
from anabranch.model.errors import AnabranchError, NoPlacementError, spread, warn_again
from anabranch.model.placement.loads import Placement
from anabranch.model.placement.measures import Move, moves_between
from anabranch.protocol.messages import Peer, WireMessage
from anabranch.runtime.net.control import Deployment, MoveTo
from anabranch.runtime.node.context import moving_operators
from anabranch.runtime.supervisor.deployment import Deployer

_LOOK_SECONDS = 0.25
# A replica that is busy with an action of its own, or that finds no room, lets the order drop.
_AGAIN_SECONDS = 2.0
_TRIES_BEFORE_A_WORD = 5


class PlanWatcher:
    def __init__(self, path: PathLike, deployer: Deployer) -> None:
        self._path, self._deployer = Path(path), deployer
        self._seen = self._settled = self._version()
        self._target: Placement | None = None
        self._order: tuple[Peer, MoveTo] | None = None
        self._looked_at = self._ordered_at = 0.0
        self._tries = 0
        self._present: set[Peer] = set()
        """When the latest order was given."""

    def start_over(self) -> None:
        """The next replicas start where the latest plan says."""
        self._target = self._order = None

    def advance(self, deployment: Deployment, working: Collection[Peer]) -> list[WireMessage]:
        """Messages for all hosts."""
        now = time.monotonic()
        if now < self._looked_at + _LOOK_SECONDS:
            return []
        self._looked_at, before, self._seen = now, self._seen, self._version()
        # Unchanged between two looks, so that an editor has finished writing it.
        if self._seen and self._seen == before != self._settled:
            self._settled = self._seen
            self._read(deployment)
        if self._order and (mover := self._order[0]) in working:
            # Until it has left, it and its replacement would look like a step that has grown.
            replacements = (
                p for p in working if (p.operator, p.index) == (mover.operator, mover.index)
            )
            has_replacement = any(
                p.term > mover.term and p not in self._present for p in replacements
            )
            if has_replacement or now < self._ordered_at + _AGAIN_SECONDS:
                return []
        self._present = set(working)
        order = self._next_order(deployment, working)
        self._tries = self._tries + 1 if order and order == self._order else 0
        if order and self._tries == _TRIES_BEFORE_A_WORD:
            warn_again(
                f"{order[0].operator!r} has not got to {order[1].node} yet. Is that node full?"
            )
        self._order, self._ordered_at = order, now
        return [self._order[1]] if self._order else []

    def _version(self) -> tuple[int, int, int] | None:
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def _read(self, deployment: Deployment) -> None:
        try:
            plan = self._deployer.checked(self._path)
            moving, hosts = moving_operators(self._deployer.stages, deployment), deployment.nodes
            for name, nodes in plan.placement.items():
                if name not in moving and nodes != deployment.placement[name]:
                    where = spread(deployment.placement[name])
                    raise NoPlacementError(f"{name!r} cannot leave {where} while the flow runs.")
                if absent := nodes.keys() - {node.name for node in hosts}:
                    raise NoPlacementError(f"node {min(absent)} is not part of the run just now.")
        except AnabranchError as error:
            warn_again(f"the flow stays where it is: {error}")
        else:
            self._deployer.plan, self._target = plan, plan.placement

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
            """Its target is full, but moves that make room there lead back to its source."""
            reached = {move.target}
            while more := {one.target for one in moves if one.source in reached} - reached:
                reached |= more
            return move.source in reached

        with_room = [move for move in moves if free[str(move.target)] > 0]
        possible = with_room or [*filter(can_swap, moves)]
        if not possible:
            for move in moves[:1]:
                warn_again(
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
