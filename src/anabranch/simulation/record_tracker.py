"""Gives every record on every stream an identity, and checks that each is processed once.

A batch is a `range` of identities, so it costs the same however many records it holds.
"""

from collections.abc import Iterable

_BATCH_BITS = 40
_ANY_READER = -1


class EmittedBatch:
    """A batch as it was emitted."""

    __slots__ = ("bits_each", "born", "unread")

    def __init__(self, born: float, bits_each: float, unread: dict[int, list[range]]) -> None:
        self.born = born
        """When the input that it comes from was offered, on average."""
        self.bits_each = bits_each
        self.unread = unread


class RecordTracker:
    def __init__(self) -> None:
        self.outstanding = 0
        """Records emitted and not yet processed. Those left at the end are lost."""
        self.duplicated = 0
        self._issues: dict[int, EmittedBatch] = {}
        self._count = 0

    def issue(
        self, count: int, born: float, bits_each: float, readers: Iterable[int] = (_ANY_READER,)
    ) -> range:
        """`readers` are the replicas that must each get a broadcast."""
        self._count += 1
        batch = range(self._count << _BATCH_BITS, (self._count << _BATCH_BITS) + count)
        unread = {reader: [batch] for reader in readers}
        self._issues[self._count] = EmittedBatch(born, bits_each, unread)
        self.outstanding += count * len(unread)
        return batch

    def bits_of(self, batch: range) -> float:
        issue = self._issues.get(batch.start >> _BATCH_BITS)
        return issue.bits_each * len(batch) if issue else 0.0

    def take(self, batch: range, reader: int) -> EmittedBatch | None:
        """Note that `reader` has processed `batch`."""
        number = batch.start >> _BATCH_BITS
        issue = self._issues.get(number)
        if issue and reader not in issue.unread:
            reader = _ANY_READER
        fresh, left = 0, []
        for span in issue.unread.pop(reader, ()) if issue else ():
            if span == batch:
                fresh += len(batch)
                continue
            before = range(span.start, min(span.stop, batch.start))
            after = range(max(span.start, batch.stop), span.stop)
            fresh += len(span) - len(before) - len(after)
            left += [part for part in (before, after) if part]
        self.outstanding -= fresh
        self.duplicated += len(batch) - fresh
        if issue and left:
            issue.unread[reader] = left
        elif issue and not issue.unread:
            del self._issues[number]
        return issue
