"""Records that wait to be processed, and the credit that bounds them."""

import math
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass

from anabranch.replica.events import Batch, Credit, Data
from anabranch.scaling.membership import ProtocolError
from anabranch.scaling.messages import Peer, Send


@dataclass(frozen=True)
class CreditLimits:
    """A channel may have in flight what its reader consumed from it over the last `seconds`.

    A window in time keeps queues short behind a slow step, so that new replicas get work at once
    and a drain is quick; and it opens by itself for a fast one.
    """

    seconds: float = 0.25
    least_records: int = 2
    """For each channel."""
    most_records: int = 32_768
    most_bytes: int = 8 * 2**20
    """For all of a replica's channels together."""


@dataclass(slots=True)
class _Channel:
    peer: Peer
    outstanding: int = 0
    """Granted and not yet processed."""
    recent: float = 0.0
    recent_at: float = 0.0


class Inbox:
    def __init__(self, limits: CreditLimits) -> None:
        self.backlog = 0
        self._limits = limits
        self._channels: dict[int, _Channel] = {}
        self._queue: deque[tuple[int, Batch]] = deque()
        self._record_bytes = 1.0

    def follow(self, predecessors: Mapping[int, Peer]) -> list[Send]:
        """Open a channel from each new predecessor, and grant no more to those that are gone."""
        known = self._channels
        self._channels = {id: known.get(id) or _Channel(peer) for id, peer in predecessors.items()}
        new = [channel for id, channel in self._channels.items() if id not in known]
        return [send for channel in new for send in self._grant(channel)]

    def put(self, sender: Peer, data: Data) -> None:
        if not data.records:
            raise ProtocolError(f"{sender} sent an empty batch")
        self._queue.append((sender.id, data.records))
        self.backlog += len(data.records)
        # Quick to rise and slow to fall, since too low an estimate is what costs memory.
        size = data.size / len(data.records)
        self._record_bytes = max(size, 0.9 * self._record_bytes + 0.1 * size, 1.0)

    def peek(self, limit: int) -> list[Batch]:
        """The oldest records, which stay here until `consume`."""
        batches = []
        for _, batch in self._queue:
            if limit <= 0:
                break
            batches.append(batch if len(batch) <= limit else batch[:limit])
            limit -= len(batch)
        return batches

    def consume(self, count: int, now: float) -> list[Send]:
        """The oldest `count` records have been processed: return their credit."""
        taken: Counter[int] = Counter()
        self.backlog -= count
        while count:
            sender, batch = self._queue.popleft()
            if len(batch) > count:
                self._queue.appendleft((sender, batch[count:]))
            taken[sender] += min(len(batch), count)
            count -= min(len(batch), count)
        sends = []
        for sender, records in taken.items():
            if channel := self._channels.get(sender):
                faded = math.exp(min(0.0, channel.recent_at - now) / self._limits.seconds)
                channel.recent, channel.recent_at = channel.recent * faded + records, now
                channel.outstanding -= records
                sends += self._grant(channel)
        return sends

    def _grant(self, channel: _Channel) -> list[Send]:
        limits = self._limits
        budget = min(limits.most_records, limits.most_bytes / self._record_bytes)
        wanted = limits.least_records + channel.recent
        window = max(1, int(min(wanted, budget / len(self._channels))))
        credit = window - channel.outstanding
        if 4 * credit < window:  # Fewer, larger grants keep batches large.
            return []
        channel.outstanding = window
        return [Send(channel.peer, Credit(credit))]
