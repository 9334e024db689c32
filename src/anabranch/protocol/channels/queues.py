"""A queue of records, and which of the replicas that may take them is next."""

from collections import deque
from dataclasses import dataclass, field
from heapq import heappop, heappush, heapreplace

from anabranch.protocol.events import Batch, Data, Marker
from anabranch.protocol.messages import Peer, Send

# However slow a replica has been, it gets enough records to show that it has recovered.
_MOST_STRIDE = 20.0
GOLDEN_RATIO = (5**0.5 - 1) / 2
"""Its multiples spread over the unit interval more evenly than any other number's."""


@dataclass(slots=True)
class OutputChannel:
    """A successor. Two streams to one operator share its credit."""

    peer: Peer
    credit: int = 0
    capacity: float = 0.0
    told: Marker = field(default_factory=Marker)
    withheld: int | None = None
    """Its credit, for as long as it has yet to take the snapshot that it was told of."""


class OutputQueue:
    """A record is bound to a replica only when it is sent, so one that leaves strands nothing.

    The next channel is the one that has had the least for its capacity (stride scheduling). One
    with no credit is passed over, unless the split must be `even`.
    """

    def __init__(self, even: bool, sender: int) -> None:
        self.channels: dict[int, OutputChannel] = {}
        self.batches: deque[Batch] = deque()
        self._even, self._sender = even, sender
        self._turns: list[tuple[float, int]] = []
        self._passed_over: set[int] = set()
        self._clock = 0.0
        self._typical_capacity = 0.0

    def add(self, channel: OutputChannel) -> None:
        self.channels[channel.peer.id] = channel
        self._start_afresh()

    def remove(self, id: int) -> None:
        del self.channels[id]
        self._start_afresh()

    def note_credit(self, channel: OutputChannel) -> None:
        if channel.capacity:
            typical = self._typical_capacity or channel.capacity
            self._typical_capacity = typical + (channel.capacity - typical) / (
                len(self.channels) + 1
            )
        if channel.peer.id in self._passed_over:
            self._passed_over.remove(channel.peer.id)
            heappush(self._turns, (self._clock, channel.peer.id))

    def flush(self, sends: list[Send]) -> int:
        """Add what credit allows to `sends`. Returns how many records that is."""
        if not self._turns and not self._passed_over:
            self._turns = self._first_turns()
        batches, turns, sent = self.batches, self._turns, 0
        while batches and turns:
            self._clock, id = turns[0]
            channel = self.channels[id]
            if not channel.credit:
                if self._even:
                    break
                self._passed_over.add(heappop(turns)[1])
                continue
            batch = batches.popleft()
            count = len(batch)
            if count > channel.credit:
                count = channel.credit
                batches.appendleft(batch[count:])
                batch = batch[:count]
            channel.credit -= count
            sent += count
            sends.append(Send(channel.peer, Data(batch)))
            stride = 1.0
            if channel.capacity and not self._even:
                stride = min(self._typical_capacity / channel.capacity, _MOST_STRIDE)
            heapreplace(turns, (self._clock + count * stride, id))
        return sent

    def _start_afresh(self) -> None:
        self._turns, self._passed_over, self._clock = [], set(), 0.0

    def _first_turns(self) -> list[tuple[float, int]]:
        """Each sender starts at another channel, or all would visit the same ones together."""
        ids = sorted(self.channels)
        first = int((self._sender + sum(ids)) * GOLDEN_RATIO % 1 * len(ids))
        return [(place / len(ids), id) for place, id in enumerate(ids[first:] + ids[:first])]
