"""A real replica in virtual time, and the work that it asks for."""

from collections.abc import Sequence

from anabranch.model.key_groups import KEY_GROUPS, KeyedBatch
from anabranch.protocol.channels.outbox import GOLDEN_RATIO
from anabranch.protocol.events import Done, Event
from anabranch.protocol.messages import Batch, Peer
from anabranch.protocol.replica import Replica
from anabranch.simulation.costs import work_on
from anabranch.simulation.operators import SimulatedOperator
from anabranch.simulation.record_tracker import RecordTracker

_ROUNDING = 1e-6


class SimulatedReplica:
    def __init__(
        self, peer: Peer, part: SimulatedOperator, replica: Replica, speed: float, lag: float
    ) -> None:
        self.peer, self.part, self.replica = peer, part, replica
        self.speed = speed
        self.lag = lag
        """What its messages take on top of the network's latency."""
        self.read = 0
        self.read_at = 0.0
        self.busy_seconds = 0.0
        self.busy_until = 0.0
        self.hot_share = 0.0
        """The part of its keyed output that has one and the same key."""
        self.held: list[Event] | None = None
        """While it is stuck, all that has come for it."""
        self._owed = [0.5] * len(part.fractions)
        self._batches = peer.id

    def due(self, now: float) -> int:
        """For a source: its share of the records offered so far, less those that it has read."""
        if not self.part.trace:
            return 0
        offered = int(self.part.trace.records_by(now) + _ROUNDING)
        return (
            len(range(self.peer.index, offered, len(self.part.spec.initial_replicas))) - self.read
        )

    def offered_at(self, ahead: float) -> float:
        """For a source: when it will have `ahead` more records than it has read."""
        assert self.part.trace
        nth = (self.read + ahead - 1) * len(self.part.spec.initial_replicas) + self.peer.index + 1
        return self.part.trace.time_of(nth - _ROUNDING)

    def work(
        self,
        now: float,
        records: int,
        bits: float,
        born: float,
        speed: float,
        tracker: RecordTracker,
    ) -> Done:
        seconds, records_out, bits_out = work_on(self.part.operator, records, bits)
        seconds /= speed
        self.busy_seconds += seconds
        self.busy_until = now + seconds
        bits_each = bits_out / records_out if records_out else 0.0
        outputs: list[Batch] = []
        for index, route in enumerate(self.part.spec.routes):
            owed = self._owed[index] + records_out * self.part.fractions[index]
            count = int(owed)
            self._owed[index] = owed - count
            if not count:
                outputs.append(())
            elif route.grouping == "broadcast":
                outputs.append(tracker.issue(count, born, bits_each, self._readers(route.reader)))
            elif route.grouping == "key":
                batch = tracker.issue(count, born, bits_each)
                outputs.append(KeyedBatch(batch, batch, bytes([self._key_group()]) * count))
            else:
                outputs.append(tracker.issue(count, born, bits_each))
        return Done(self.busy_until, seconds, records, outputs)

    def _readers(self, operator: str) -> Sequence[int]:
        successors = self.replica.membership.successors
        return [id for id, peer in successors.items() if peer.operator == operator]

    def _key_group(self) -> int:
        """A whole batch has one key."""
        self._batches += 1
        place = self._batches * GOLDEN_RATIO % 1
        return int(max(0.0, place - self.hot_share) / (1 - self.hot_share or 1) * KEY_GROUPS)
