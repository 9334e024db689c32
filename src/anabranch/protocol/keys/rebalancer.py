"""A reporter's part in moving the key groups of a pool after it, whose replicas know no siblings.

It proposes who gives what to whom, and neither of the two can leave until the groups have arrived.
"""

from collections import defaultdict

from anabranch.model.key_groups import KEY_GROUPS
from anabranch.protocol.channels.queues import OutputChannel
from anabranch.protocol.keys.balance import rebalanced, weights_of
from anabranch.protocol.keys.messages import MayLeave, MigrateGroups
from anabranch.protocol.keys.router import NOBODY, KeyGroupRouter
from anabranch.protocol.messages import Send

_UNEQUAL = 1.4
_WORTH_A_MOVE = 1.2
_LEAST_SAMPLES = 2_000


class KeyGroupRebalancer:
    def __init__(self, table: KeyGroupRouter) -> None:
        self.is_chosen = False
        """Of the reporters before a pool, only one proposes moves."""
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
        channels = {id: queue.channels[id] for id, queue in self._table.queues.items()}
        self._pending = {group: id for group, id in self._pending.items() if owners[group] != id}
        self.shedding = {id: done for id, done in self.shedding.items() if id in channels}
        self.started &= channels.keys()
        sends = []
        for id, is_cleared in self.shedding.items():
            if not is_cleared and id not in self._pending.values():
                self.shedding[id] = True
                sends.append(Send(channels[id].peer, MayLeave()))
        # With copies still to start, their groups would have to move twice.
        is_settled = not self._pending and NOBODY not in owners and self.started == channels.keys()
        if self.is_chosen and may_propose and is_settled:
            sends += self._propose(channels, is_congested)
        return sends

    def _propose(self, channels: dict[int, OutputChannel], is_congested: bool) -> list[Send]:
        table, owners = self._table, self._table.owners
        speeds = _speeds({id: one for id, one in channels.items() if id not in self.shedding})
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
            Send(
                channels[old].peer,
                MigrateGroups(tuple((channels[id].peer, bytes(g)) for id, g in to.items())),
            )
            for old, to in moves.items()
        ]


def _speeds(channels: dict[int, OutputChannel]) -> dict[int, float]:
    """Small differences in measured capacity are noise, and no reason to move state."""
    measured = sorted(one.capacity for one in channels.values() if one.capacity) or [1.0]
    typical = measured[len(measured) // 2]
    speeds = {id: (one.capacity or typical) / typical for id, one in sorted(channels.items())}
    return {id: 1.0 if 1 / _UNEQUAL < speed < _UNEQUAL else speed for id, speed in speeds.items()}
