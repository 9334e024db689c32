"""Records that wait to be processed, and the credit that bounds them."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from anabranch.model.key_groups import TableBatch
from anabranch.protocol.limits import ReplicaLimits
from anabranch.protocol.membership import ProtocolError
from anabranch.protocol.messages import Batch, Credit, Data, Marker, Peer, Send


@dataclass(slots=True)
class _Recent:
    """How many records were consumed over about the last window."""

    records: float = 0.0
    at: float = 0.0

    def add(self, records: int, now: float, window_seconds: float) -> None:
        # The records count as spread over the time since the last ones. Otherwise a replica that
        # takes a large batch and then waits would seem fast.
        age = (now - self.at) / window_seconds
        if age > 0:
            fade = math.exp(-age)
            self.records, self.at = self.records * fade + records * (1 - fade) / age, now
        else:
            self.records += records


@dataclass(slots=True)
class _Channel(_Recent):
    peer: Peer = field(kw_only=True)
    outstanding: int = 0
    """Records that were granted and are not processed yet."""


class Inbox:
    def __init__(self, limits: ReplicaLimits, in_process: frozenset[str] = frozenset()) -> None:
        """`in_process` has the operators that have started in the replica's process."""
        self.backlog = 0
        self.has_long_slices = False
        self._limits, self._in_process = limits, in_process
        self._channels: dict[int, _Channel] = {}
        self._queue: deque[tuple[int, Any]] = deque()
        self.record_bytes = 1.0
        self._inherited = 0
        self._recent = _Recent()

    def open(self, senders: Sequence[Peer], slice: int, capacity: float) -> list[Send]:
        new = [self._channels.setdefault(peer.id, _Channel(peer=peer)) for peer in senders]
        return [send for channel in new if (send := self._grant(channel, slice, capacity))]

    def close(self, sender: Peer) -> None:
        """Grant the sender no more credit. What it has sent is still processed."""
        self._channels.pop(sender.id, None)

    def close_all(self) -> None:
        self._channels.clear()

    def put(self, sender: Peer, data: Data) -> bool:
        """Returns whether records have become so much larger that credit must be renewed."""
        count, before = len(data.records), self.record_bytes
        if not count:
            raise ProtocolError(f"{sender} sent an empty batch")
        self._queue.append((sender.id, data.records))
        self.backlog += count
        if data.size:
            # The estimate rises at once and falls slowly, since one that is too low costs memory.
            size = data.size / count
            self.record_bytes = max(size, 0.9 * self.record_bytes + 0.1 * size, 1.0)
        return self.record_bytes > 2 * before

    def inherit(self, parent: Peer, data: Data) -> None:
        """A share of the parent's queue. It is older than any marker that has come."""
        self.put(parent, data)
        self._queue.insert(self._inherited, self._queue.pop())
        self._inherited += 1

    def give_away(self, count: int) -> list[Batch]:
        """Take the newest records out. `renew` then returns their credit."""
        batches: list[Batch] = []
        marks = []
        self.backlog -= count
        while count:
            sender, batch = self._queue.pop()
            if _is_mark(batch):
                marks.append((sender, batch))
                continue
            if len(batch) > count:
                self._queue.append((sender, batch[: len(batch) - count]))
                batch = batch[len(batch) - count :]
            batches.append(batch)
            count -= len(batch)
            if channel := self._channels.get(sender):
                channel.outstanding -= len(batch)
        self._queue += reversed(marks)
        return batches[::-1]

    def table_rows(self) -> list[Batch]:
        return [batch for _, batch in self._queue if type(batch) is TableBatch]

    @property
    def has_leftover_rows(self) -> bool:
        """The oldest records are rows of a table, from the parent or from a sender that is gone."""
        sender, batch = self._queue[0] if self._queue else (0, None)
        return type(batch) is TableBatch and sender not in self._channels

    def renew(self, slice: int, capacity: float) -> list[Send]:
        return self.open([channel.peer for channel in self._channels.values()], slice, capacity)

    def usual(self, slice: int) -> int:
        """The most records that wait here by chance, with every sender's smallest window."""
        limits, channels = self._limits, len(self._channels)
        return limits.slices_by_chance * (slice + channels) + 2 * limits.lookahead * channels

    def mark(self, sender: int, marker: Marker | None) -> None:
        """Queue a mark behind the records that are here. None marks the sender's last record."""
        self._queue.append((sender, marker))

    def take_mark(self) -> tuple[int, Marker | None] | None:
        """Take the oldest mark, if no record is ahead of it."""
        return self._queue.popleft() if self._queue and _is_mark(self._queue[0][1]) else None

    def peek(self, limit: int) -> list[Batch]:
        """The oldest records, up to the next mark. They stay here until `consume`."""
        batches = []
        for _, batch in self._queue:
            if limit <= 0 or _is_mark(batch):
                break
            batches.append(batch if len(batch) <= limit else batch[:limit])
            limit -= len(batch)
        return batches

    def look_ahead(self, limit: int, epoch: int) -> tuple[list[Batch], bool]:
        """Like `peek`, but it passes watermarks. Also returns whether another mark stopped it.

        Records may be processed ahead of an earlier watermark, but not of a snapshot's marker.
        """
        batches = []
        for _, batch in self._queue:
            if limit <= 0:
                break
            if not _is_mark(batch):
                batches.append(batch if len(batch) <= limit else batch[:limit])
                limit -= len(batch)
            elif batch is None or batch.epoch > epoch:
                return batches, True
        return batches, False

    def consume(self, count: int, now: float, slice: int, capacity: float) -> list[Send]:
        """The oldest `count` records have been processed: return their credit."""
        taken: dict[int, int] = {}
        self.backlog -= count
        passed, without_rows = [], count
        while count > 0:
            sender, batch = self._queue.popleft()
            if _is_mark(batch):
                passed.append((sender, batch))
                continue
            size = len(batch)
            if size > count:
                self._queue.appendleft((sender, batch[count:]))
                size = count
            taken[sender] = taken.get(sender, 0) + size
            count -= size
            if type(batch) is TableBatch:  # Rows are quick, however slow a lookup's records are.
                without_rows -= size
        self._queue.extendleft(reversed(passed))
        if self._limits.first_slice < slice:
            self._recent.add(without_rows, now, self._limits.window_seconds)
        sends = []
        for sender, records in taken.items():
            if channel := self._channels.get(sender):
                channel.add(records, now, self._limits.window_seconds)
                channel.outstanding -= records
                if send := self._grant(channel, slice, capacity):
                    sends.append(send)
        return sends

    def _grant(self, channel: _Channel, slice: int, capacity: float) -> Send | None:
        limits = self._limits
        budget = min(limits.most_records, limits.most_bytes / self.record_bytes)
        # A channel that is seldom used, as between wide operators, still fits a whole slice.
        batch = min(slice, max(self._recent.records / 2, limits.first_slice))
        wanted = limits.least_records + max(channel.records, (batch - 1) * 4 / 3)
        if self.has_long_slices:  # The next slice must arrive whole while one is processed.
            wanted = max(wanted, 2 * slice)
        wanted = max(wanted, 2 * limits.lookahead)
        most = int(budget / len(self._channels)) or 1
        if channel.peer.operator in self._in_process and channel.peer.is_initial:
            # Replicas in one process take turns, so more credit would only lengthen the queue.
            most = min(most, limits.largest_shared_slice)
        window = min(int(wanted), most) or 1
        credit = window - channel.outstanding
        # Fewer, larger grants keep batches large. What was granted for small records is taken back.
        if 4 * credit < window and channel.outstanding <= 2 * most:
            return None
        channel.outstanding = window
        return Send(channel.peer, Credit(credit, capacity))


def _is_mark(item: object) -> bool:
    return item is None or type(item) is Marker
