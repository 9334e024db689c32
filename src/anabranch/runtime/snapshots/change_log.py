"""A replica's log of changes to its keyed state: which segments each key group needs.

A group's state is its changes since its last RESET. Old segments are freed by writing the groups
that need them anew.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from anabranch.flow.store.changes import RESET, TableChange
from anabranch.model.key_groups import KEY_GROUPS
from anabranch.runtime.net.control import LogSegment
from anabranch.runtime.snapshots.segments import (
    SegmentWriter,
    file_sizes,
    groups_in,
    mask_of,
    read_segment,
    record_size,
)

# A segment ends at an eighth of the log, so the manifest stays short and space comes back in steps.
_SEGMENTS, _LEAST_SEGMENT_BYTES, _MOST_SEGMENT_BYTES = 8, 2**16, 2**28
# Compaction begins once the log is so many times the state. It then goes through so many bytes of
# the log for each byte of changes, which spreads it evenly over the snapshots.
_GROWTH, _PACE = 2, 2


@dataclass(eq=False)
class _HeldSegment:
    name: str
    size: int = 0
    last_interval: int | None = None
    """Set for a segment from an earlier start, whose later records belong to no snapshot."""
    is_listed: bool = False
    groups: set[int] = field(default_factory=set)
    frozen_groups: set[int] = field(default_factory=set)
    """Those that need it for the snapshot under way."""


class ChangeLog:
    def __init__(self, folder: str, prefix: str) -> None:
        self.writer = SegmentWriter(folder)
        self._folder = folder
        self._names = (f"{prefix}-{number}.log" for number in itertools.count())
        self._segments: list[_HeldSegment] = []
        self._current: _HeldSegment | None = None
        self._segment_bytes, self._frozen_interval = 0, -1
        self._emptied: set[int] = set()
        """Groups that were reset. Their RESET is written only if a change follows it."""
        self._reset_in = [-1] * KEY_GROUPS
        self._logged_bytes = [0] * KEY_GROUPS
        """For each group, all that was logged since its last RESET."""
        self._whole_bytes = [0] * KEY_GROUPS
        """The part of that from the RESET's own interval, which stands for the group's size."""
        self._changed_bytes = self._allowance = 0

    def inherit(
        self, segments: Iterable[LogSegment], own: set[int]
    ) -> Iterator[tuple[int, TableChange]]:
        """Go on from a snapshot's segments. Yields their changes to these groups, in order."""
        assert not self._current
        for stored in segments:
            if groups := groups_in(stored.groups) & own:
                self._segments.append(
                    _HeldSegment(stored.name, stored.size, stored.interval, True, groups)
                )
                for group, change, interval in read_segment(self._folder, stored, groups):
                    self._count(group, change, interval)
                    yield group, change
        self._changed_bytes, self._reset_in = 0, [-1] * KEY_GROUPS

    def append(self, group: int, change: TableChange, interval: int) -> None:
        self._count(group, change, interval)
        is_frozen = interval <= self._frozen_interval
        if change[0] == RESET:
            self._emptied.add(group)
            for segment in self._segments:
                segment.groups.discard(group)
                if is_frozen:
                    segment.frozen_groups.discard(group)
            return
        segment = self._segment_with_room()
        for one in [(RESET, b""), change] if group in self._emptied else [change]:
            self.writer.append(segment.name, group, one, interval)
            segment.size += record_size(one)
        self._emptied.discard(group)
        segment.groups.add(group)
        if is_frozen:
            segment.frozen_groups.add(group)

    def freeze(self, interval: int) -> None:
        """A snapshot begins, which has the changes up to this interval."""
        self._frozen_interval = interval
        for segment in self._segments:
            segment.frozen_groups = set(segment.groups)

    def frozen_segments(self) -> list[LogSegment]:
        """The segments for the snapshot's manifest.

        Those that only later changes need are listed too, or the supervisor would delete them.
        """
        for one in [one for one in self._segments if not (one.groups or one.frozen_groups)]:
            self._segments.remove(one)
            if one is self._current:
                self._current = None
            self.writer.abandon(one.name, one.is_listed)
        interval = self._frozen_interval
        return [_listed(one, one.frozen_groups, interval) for one in self._segments]

    def segments_of(self, groups: set[int], interval: int) -> list[LogSegment]:
        """For groups that join the snapshot under way."""
        for segment in self._segments:
            segment.frozen_groups |= segment.groups & groups
        return [
            _listed(one, one.groups & groups, interval)
            for one in self._segments
            if one.groups & groups
        ]

    def groups_to_rewrite(self) -> list[int]:
        """Call it once for each snapshot."""
        self._allowance = min(self._allowance, 0) + _PACE * self._changed_bytes
        self._changed_bytes, chosen = 0, list[int]()
        excess = self._size() - _GROWTH * sum(self._whole_bytes) - _LEAST_SEGMENT_BYTES
        for segment in self._segments:
            if excess <= 0 or segment is self._current:
                break
            for group in sorted(segment.groups.difference(chosen)):
                if self._allowance <= 0:
                    return chosen
                self._allowance -= self._logged_bytes[group]
                chosen.append(group)
            excess -= segment.size
        return chosen

    def _count(self, group: int, change: TableChange, interval: int) -> None:
        if change[0] == RESET:
            self._reset_in[group] = interval
            self._logged_bytes[group] = self._whole_bytes[group] = 0
            return
        self._logged_bytes[group] += (size := record_size(change))
        if interval == self._reset_in[group]:
            self._whole_bytes[group] += size
        else:
            self._changed_bytes += size

    def _size(self) -> int:
        return sum(file_sizes((one.name, one.size) for one in self._segments).values())

    def _segment_with_room(self) -> _HeldSegment:
        if not self._current or self._current.size >= self._segment_bytes:
            wanted = max(self._size() // _SEGMENTS, _LEAST_SEGMENT_BYTES)
            self._segment_bytes = min(wanted, _MOST_SEGMENT_BYTES)
            self._current = _HeldSegment(next(self._names))
            self._segments.append(self._current)
        return self._current


def _listed(segment: _HeldSegment, groups: set[int], interval: int) -> LogSegment:
    segment.is_listed = True
    last = interval if segment.last_interval is None else segment.last_interval
    return LogSegment(segment.name, segment.size, last, mask_of(groups))
