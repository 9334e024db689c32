"""A queue of records, and which of the replicas that may take them is next."""

from collections import deque
from dataclasses import dataclass, field
from heapq import heappop, heappush, heapreplace

from anabranch.replica.events import Batch, Data, Progress
from anabranch.scaling.messages import Peer, Send

# However slow a replica has been, it gets enough records to show that it has recovered.
_MOST_STRIDE = 20.0
GOLDEN_RATIO = (5**0.5 - 1) / 2
"""Its multiples spread over the unit interval more evenly than any other number's."""


@dataclass(slots=True)
class Taker:
    """A successor. Two streams to one operator share its credit."""

    peer: Peer
    credit: int = 0
    capacity: float = 0.0
    told: Progress = field(default_factory=Progress)
    withheld: int | None = None
    """Its credit, for as long as it has yet to take the snapshot that it was told of."""


class Lane:
    """A record is bound to a replica only when it is sent, so one that leaves strands nothing.

    The next taker is the one that has had the least for its capacity (stride scheduling). One with
    no credit is passed over, unless the split must be `even`.
    """

    def __init__(self, even: bool, sender: int) -> None:
        self.takers: dict[int, Taker] = {}
        self.batches: deque[Batch] = deque()
        self._even, self._sender = even, sender
        self._turns: list[tuple[float, int]] = []
        self._passed_over: set[int] = set()
        self._clock = 0.0
        self._typical_capacity = 0.0

    def add(self, taker: Taker) -> None:
        self.takers[taker.peer.id] = taker
        self._start_afresh()

    def remove(self, id: int) -> None:
        del self.takers[id]
        self._start_afresh()

    def note_credit(self, taker: Taker) -> None:
        if taker.capacity:
            typical = self._typical_capacity or taker.capacity
            self._typical_capacity = typical + (taker.capacity - typical) / (len(self.takers) + 1)
        if taker.peer.id in self._passed_over:
            self._passed_over.remove(taker.peer.id)
            heappush(self._turns, (self._clock, taker.peer.id))

    def flush(self, sends: list[Send]) -> int:
        """Add what credit allows to `sends`. Returns how many records that is."""
        if not self._turns and not self._passed_over:
            self._turns = self._first_turns()
        batches, turns, sent = self.batches, self._turns, 0
        while batches and turns:
            self._clock, id = turns[0]
            taker = self.takers[id]
            if not taker.credit:
                if self._even:
                    break
                self._passed_over.add(heappop(turns)[1])
                continue
            batch = batches.popleft()
            count = len(batch)
            if count > taker.credit:
                count = taker.credit
                batches.appendleft(batch[count:])
                batch = batch[:count]
            taker.credit -= count
            sent += count
            sends.append(Send(taker.peer, Data(batch)))
            stride = 1.0
            if taker.capacity and not self._even:
                stride = min(self._typical_capacity / taker.capacity, _MOST_STRIDE)
            heapreplace(turns, (self._clock + count * stride, id))
        return sent

    def _start_afresh(self) -> None:
        self._turns, self._passed_over, self._clock = [], set(), 0.0

    def _first_turns(self) -> list[tuple[float, int]]:
        """Each sender starts at another taker, or all would visit the same ones together."""
        ids = sorted(self.takers)
        first = int((self._sender + sum(ids)) * GOLDEN_RATIO % 1 * len(ids))
        return [(place / len(ids), id) for place, id in enumerate(ids[first:] + ids[:first])]
