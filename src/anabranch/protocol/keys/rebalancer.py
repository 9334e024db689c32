"""Decides which key groups move within a keyed pool. It runs in a reporter before that pool.

The pool's replicas do not know their siblings, and their sender knows them all. Neither the old
owner of a group nor the new one may leave until the group has arrived.
"""

from collections import defaultdict
from collections.abc import Mapping

from anabranch.model.key_groups import KEY_GROUPS
from anabranch.protocol.keys.balance import assign_groups, weights_of
from anabranch.protocol.keys.messages import MayLeave, MigrateGroups
from anabranch.protocol.keys.router import NOBODY, KeyGroupRouter
from anabranch.protocol.messages import Peer, Send

_UNEQUAL = 1.4
_WORTH_A_MOVE = 1.2
_LEAST_SAMPLES = 2_000

Readers = Mapping[int, tuple[Peer, float]]
"""The pool's replicas by id, each with its capacity."""


class KeyGroupRebalancer:
    def __init__(self, router: KeyGroupRouter) -> None:
        self.is_appointed = False
        """Of the reporters before a pool, only one orders moves."""
        self.started: set[int] = set()
        self.leaving: dict[int, bool] = {}
        """For each replica that wants to leave, whether it has been told that it may."""
        self._router = router
        self._pending: dict[int, int] = {}
        """The groups on the move, each with its new owner."""
        self._served: set[int] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    def advance(self, readers: Readers, may_order: bool, is_congested: bool) -> list[Send]:
        owners = self._router.owners
        self._pending = {group: id for group, id in self._pending.items() if owners[group] != id}
        self.leaving = {id: is_told for id, is_told in self.leaving.items() if id in readers}
        self.started &= readers.keys()
        sends = []
        for id, is_told in self.leaving.items():
            if not is_told and id not in self._pending.values():
                self.leaving[id] = True
                sends.append(Send(readers[id][0], MayLeave()))
        # Wait for copies that have yet to start, or some groups would have to move twice.
        is_settled = not self._pending and NOBODY not in owners and self.started == readers.keys()
        if self.is_appointed and may_order and is_settled:
            sends += self._order_moves(readers, is_congested)
        return sends

    def _order_moves(self, readers: Readers, is_congested: bool) -> list[Send]:
        traffic, owners = self._router.traffic, self._router.owners
        speeds = _speeds({id: one[1] for id, one in readers.items() if id not in self.leaving})
        # A new replica must get groups, and one that leaves must lose them.
        must = speeds.keys() - self._served - set(owners) or self.leaving.keys() & owners
        self._served = set(speeds)
        if not speeds or not (must or (is_congested and traffic.total() > _LEAST_SAMPLES)):
            return []
        weights = weights_of([traffic[group] for group in range(KEY_GROUPS)])
        wanted = assign_groups(owners, weights, speeds)

        def fullest(assignment: list[int]) -> float:
            loads: dict[int, float] = defaultdict(float)
            for id, weight in zip(assignment, weights, strict=True):
                loads[id] += weight / speeds[id]
            return max(loads.values())

        if not must and fullest(owners) < _WORTH_A_MOVE * fullest(wanted):
            return []
        moves: dict[int, dict[Peer, bytes]] = defaultdict(lambda: defaultdict(bytes))
        for group, (old, new) in enumerate(zip(owners, wanted, strict=True)):
            if old != new:
                moves[old][readers[new][0]] += bytes([group])
                self._pending[group] = new
        return [Send(readers[old][0], MigrateGroups((*to.items(),))) for old, to in moves.items()]


def _speeds(capacities: Mapping[int, float]) -> dict[int, float]:
    """Small differences in measured capacity are noise, and no reason to move state."""
    measured = sorted(filter(None, capacities.values())) or [1.0]
    typical = measured[len(measured) // 2]
    speeds = {id: (capacity or typical) / typical for id, capacity in sorted(capacities.items())}
    return {id: 1.0 if 1 / _UNEQUAL < speed < _UNEQUAL else speed for id, speed in speeds.items()}
