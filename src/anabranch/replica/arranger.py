"""A herald's part in moving the key groups of a pool after it, whose replicas know no siblings.

It proposes who gives what to whom, and neither of the two can leave until the groups have arrived.
"""

from collections import defaultdict

from anabranch.model.key_groups import KEY_GROUPS
from anabranch.replica.key_messages import Cleared, Give
from anabranch.replica.key_table import NOBODY, KeyTable
from anabranch.replica.lanes import Taker
from anabranch.scaling.balance import rebalanced, weights_of
from anabranch.scaling.messages import Send

_UNEQUAL = 1.4
_WORTH_A_MOVE = 1.2
_LEAST_SAMPLES = 2_000


class Arranger:
    def __init__(self, table: KeyTable) -> None:
        self.is_chosen = False
        """Of the heralds before a pool, only one proposes moves."""
        self.started: set[int] = set()
        self.shedding: dict[int, bool] = {}
        """For each that wants to leave, whether it has been cleared to."""
        self._table = table
        self._pending: dict[int, int] = {}
        self._served: set[int] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    def advance(self, may_propose: bool, is_congested: bool = False) -> list[Send]:
        owners = self._table.owners
        takers = {id: lane.takers[id] for id, lane in self._table.lanes.items()}
        self._pending = {group: id for group, id in self._pending.items() if owners[group] != id}
        self.shedding = {id: done for id, done in self.shedding.items() if id in takers}
        self.started &= takers.keys()
        sends = []
        for id, is_cleared in self.shedding.items():
            if not is_cleared and id not in self._pending.values():
                self.shedding[id] = True
                sends.append(Send(takers[id].peer, Cleared()))
        # With copies still to start, their groups would have to move twice.
        is_settled = not self._pending and NOBODY not in owners and self.started == takers.keys()
        if self.is_chosen and may_propose and is_settled:
            sends += self._propose(takers, is_congested)
        return sends

    def _propose(self, takers: dict[int, Taker], is_congested: bool) -> list[Send]:
        table, owners = self._table, self._table.owners
        speeds = _speeds({id: one for id, one in takers.items() if id not in self.shedding})
        must = speeds.keys() - self._served - set(owners) or self.shedding.keys() & owners
        self._served = set(speeds)
        if not speeds or not (must or (is_congested and table.traffic.total() > _LEAST_SAMPLES)):
            return []
        weights = weights_of([table.traffic[group] for group in range(KEY_GROUPS)])
        wanted = rebalanced(owners, weights, speeds)

        def fullest(assignment: list[int]) -> float:
            loads: dict[int, float] = defaultdict(float)
            for id, weight in zip(assignment, weights, strict=True):
                loads[id] += weight / speeds[id]
            return max(loads.values())

        if not must and fullest(owners) < _WORTH_A_MOVE * fullest(wanted):
            return []
        moves: dict[int, dict[int, bytearray]] = defaultdict(lambda: defaultdict(bytearray))
        for group, (old, new) in enumerate(zip(owners, wanted, strict=True)):
            if old != new:
                moves[old][new].append(group)
                self._pending[group] = new
        return [
            Send(takers[old].peer, Give(tuple((takers[id].peer, bytes(g)) for id, g in to.items())))
            for old, to in moves.items()
        ]


def _speeds(takers: dict[int, Taker]) -> dict[int, float]:
    """Small differences in measured capacity are noise, and no reason to move state."""
    measured = sorted(one.capacity for one in takers.values() if one.capacity) or [1.0]
    typical = measured[len(measured) // 2]
    speeds = {id: (one.capacity or typical) / typical for id, one in sorted(takers.items())}
    return {id: 1.0 if 1 / _UNEQUAL < speed < _UNEQUAL else speed for id, speed in speeds.items()}
