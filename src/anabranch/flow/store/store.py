"""A replica's keyed state: named tables for each key group, and the changes that they make.

A snapshot freezes the changed entries at once, and they are pickled bit by bit between batches.
Whatever else writes a group's changes or its rows finishes that work first, which keeps each
group's changes in order.
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from anabranch.flow.store.changes import ABSENT, DROP, ENTRIES, RESET, ROWS, Name, TableChange
from anabranch.flow.store.disk import Database, read_rows
from anabranch.flow.store.pickling import dump_piece, load_piece
from anabranch.flow.store.sizes import EntrySize
from anabranch.flow.store.table import GroupTable
from anabranch.model.key_groups import KEY_GROUPS

Journal = Callable[[int, TableChange, int], None]
"""Is given a group, a change to it, and the `interval` that the change belongs to."""

# Checking the cache takes at most a twentieth of the time.
_CHECK_SECONDS, _CHECK_FACTOR = 0.01, 20
# From this part of the cache on it evicts in short turns, so that a long one is seldom needed.
_EASY_SHARE, _EVICTION_SECONDS = 0.85, 0.02


class Store:
    def __init__(self, step: str, is_on_disk: bool, cache_bytes: float) -> None:
        self.journal: Journal | None = None
        self.interval = 0
        """How many snapshots it has been frozen for."""
        self.database = Database(step)
        self.tables: list[dict[Name, GroupTable]] = [{} for _ in range(KEY_GROUPS)]
        self._step, self._is_on_disk, self._cache_bytes = step, is_on_disk, cache_bytes
        self._declared: dict[Name, bool] = {}
        self._unwritten: dict[int, deque[tuple[int, Iterator[TableChange]]]] = {}
        self._entry_size, self._next_to_age = EntrySize(), itertools.cycle(range(KEY_GROUPS))
        self._any_entry_size = EntrySize()
        """For all tables. `_entry_size` is for those that may spill."""
        self._check_at = 0.0 if is_on_disk else math.inf
        self.may_be_overfull = False
        """`make_room` must be called again, even if no more records come."""

    def declare(self, name: str, spills: bool = False) -> list[GroupTable]:
        """A table that each group always has. One that `spills` does so in either store."""
        self._declared[name] = spills
        if spills:
            self._check_at = 0.0
        return [self.table(group, name) for group in range(KEY_GROUPS)]

    def table(self, group: int, name: Name) -> GroupTable:
        if name not in (tables := self.tables[group]):
            spills = self._is_on_disk or self._declared.get(name)
            tables[name] = GroupTable(self._step, group, name, self.database if spills else None)
        return tables[name]

    def drain(self, group: int, name: Name) -> Iterator[tuple[Any, Any]]:
        """A table's entries, which the caller may keep. After the last, the table is dropped."""
        self.settle(group)
        yield from self.table(group, name).scan()
        self.drop(group, name)

    def drop(self, group: int, name: Name) -> None:
        self.settle(group)
        table = self.table(group, name)
        if self.journal and (table.saved or table.rows):
            self.journal(group, (DROP, dump_piece(self._step, "state", name)), self.interval)
        self._remove(group, [name])

    def drop_undeclared(self, group: int) -> None:
        """Such as those of a `ttl` that the step no longer has. Tables with numbers stay."""
        for name in self.tables[group].keys() - self._declared:
            if type(name) is str:
                self.drop(group, name)

    def clear(self, group: int) -> None:
        self.settle(group)
        if self.journal:
            self.journal(group, (RESET, b""), self.interval)
        self._remove(group, list(self.tables[group]))

    def export(self, group: int) -> Iterator[TableChange]:
        self.settle(group)
        return self._whole(group, with_changed=True)

    def receive(self, group: int, change: TableChange) -> None:
        """Take in what another store has exported."""
        self.settle(group)
        if self.journal:
            self.journal(group, change, self.interval)
        self.replay(group, change)

    def replay(self, group: int, change: TableChange) -> None:
        """Apply a change that the journal has already."""
        kind, content = change
        if kind == RESET:
            self._remove(group, list(self.tables[group]))
        elif kind == DROP:
            self._remove(group, [load_piece(self._step, content)])
        elif kind == ENTRIES:
            self._merge(group, *load_piece(self._step, content))
        elif kind == ROWS:
            name, rows = read_rows(content)
            if (table := self.table(group, name)).database:
                table.on_disk().load(rows)
            else:
                self._merge(group, name, dict(load_piece(self._step, row) for _, row in rows))
        self.make_room()

    @property
    def cached(self) -> int:
        return sum(table.cached for tables in self.tables for table in tables.values())

    def estimate_bytes(self) -> int:
        """In memory and on disk."""
        tables = [one for own in self.tables for one in own.values()]
        counts = [table.cached for table in tables]
        each = self._any_entry_size.estimate(tables, counts) if any(counts) else 0
        return round(each * sum(counts)) + self.database.size

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    def freeze(self) -> None:
        """End the interval. Its changes are all in the journal once nothing is unwritten."""
        for group, tables in enumerate(self.tables):
            for table in filter(len, tables.values()):
                self._put_off(group, table.freeze())
        for group in self._unwritten:
            self._pin(group)
        self.interval += 1

    def rewrite(self, group: int) -> None:
        """Write the group anew, so that the journal can forget its earlier changes."""
        self._put_off(group, self._whole(group, with_changed=False))
        self._pin(group)

    def write_some(self, seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while self._unwritten and self.settle(next(iter(self._unwritten)), deadline):
            pass

    def make_room(self) -> None:
        """Keep the cache to its size. Call it often, but only between records."""
        if self._check_at == math.inf:
            return
        if time.monotonic() < self._check_at:
            self.may_be_overfull = True
            return
        began = time.thread_time()  # A stall must not be multiplied into a long time unchecked.
        tables = [one for own in self.tables for one in own.values() if one.database]
        counts = [table.cached for table in tables]
        cached, room = sum(counts), 0.0
        if cached:
            room = self._cache_bytes / self._entry_size.estimate(tables, counts)
        pause = max(_CHECK_SECONDS, _CHECK_FACTOR * (time.thread_time() - began))
        deadline = time.monotonic() + _EVICTION_SECONDS
        for _ in range(KEY_GROUPS):  # A second round at once would evict the keys in use too.
            is_due = cached > _EASY_SHARE * room and time.monotonic() < deadline
            if is_due or cached > room:
                cached -= self.age(next(self._next_to_age))
        self._check_at, self.may_be_overfull = time.monotonic() + pause, cached > room

    def age(self, group: int) -> int:
        """Evict the entries that were not used since the last time. Returns how many it freed."""
        tables = [table for table in self.tables[group].values() if table.database]
        before = sum(table.cached for table in tables)
        self.settle(group)
        for table in tables:
            table.evict()
            if self.journal:
                for change in table.freeze():
                    self.journal(group, change, self.interval)
            else:
                table.merge(table)
                table.clear()
        return before - sum(table.cached for table in tables)

    def _merge(self, group: int, name: Name, entries: dict[Any, Any]) -> None:
        table = self.table(group, name)
        if self.journal or table.database:
            table.merge(entries)
        else:  # Nothing would ever merge the levels, so deleted values would stay beneath.
            table.update(entries)
            for key in [key for key, value in entries.items() if value is ABSENT]:
                table.delete(key)

    def _whole(self, group: int, with_changed: bool) -> Iterator[TableChange]:
        yield RESET, b""
        for table in list(self.tables[group].values()):
            yield from table.whole(with_changed)

    def _remove(self, group: int, names: Iterable[Name]) -> None:
        for name in names:
            self.table(group, name).reset()
            if name not in self._declared:
                del self.tables[group][name]

    def _pin(self, group: int, is_pinned: bool = True) -> None:
        for table in self.tables[group].values():
            table.is_pinned = is_pinned

    def _put_off(self, group: int, changes: Iterator[TableChange]) -> None:
        self._unwritten.setdefault(group, deque()).append((self.interval, changes))

    def settle(self, group: int, deadline: float = math.inf) -> bool:
        """Write the group's unwritten changes. Returns whether that was done by the deadline."""
        if waiting := self._unwritten.get(group):
            assert self.journal
            while waiting:
                interval, changes = waiting[0]
                for change in changes:
                    self.journal(group, change, interval)
                    if time.monotonic() >= deadline:
                        return False
                waiting.popleft()
            del self._unwritten[group]
            self._pin(group, is_pinned=False)
        return True
