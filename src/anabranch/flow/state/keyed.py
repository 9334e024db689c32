"""The steps that keep state, each by key group so that a group can move or be saved alone."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from anabranch.flow.step import Step
from anabranch.model.key_groups import KEY_GROUPS

KeyedRows = Iterator[tuple[Any, Any, int]]
"""A record, its key and its key group."""

_MICRO = 1_000_000


class Window(NamedTuple):
    """In seconds since 1970. It holds its start and not its end."""

    start: float
    end: float


class KeyedState:
    def __init__(self, step: Step, fn: Callable[..., Any]) -> None:
        self.late: list[Any] = []
        self._fn = fn
        self._groups: list[dict[Any, Any]] = [{} for _ in range(KEY_GROUPS)]
        initial = step.initial
        self._initial = initial if callable(initial) else lambda: copy.deepcopy(initial)

    @property
    def next_timer_at(self) -> float:
        """When by the clock something is due."""
        return math.inf

    def take(self, rows: KeyedRows) -> list[Any]:
        raise NotImplementedError

    def advance(self, watermark: float) -> list[Any]:
        return []

    def finish(self) -> list[Any]:
        results = [item for values in self._groups for item in values.items()]
        self._groups = [{} for _ in range(KEY_GROUPS)]
        return results

    def saved(self, group: int) -> Any:
        return self._groups[group]

    def restore(self, group: int, saved: Any) -> None:
        self._groups[group] = saved

    def forget(self, group: int) -> None:
        self._groups[group] = {}


class Count(KeyedState):
    def take(self, rows: KeyedRows) -> list[Any]:
        """Its senders have counted already, so a record is a number."""
        groups = self._groups
        for count, key, group in rows:
            counts = groups[group]
            counts[key] = counts.get(key, 0) + count
        return []


class Fold(KeyedState):
    def take(self, rows: KeyedRows) -> list[Any]:
        groups, fn = self._groups, self._fn
        for record, key, group in rows:
            values = groups[group]
            values[key] = fn(values[key] if key in values else self._initial(), record)
        return []


class StatefulMap(KeyedState):
    def take(self, rows: KeyedRows) -> list[Any]:
        groups, fn, output = self._groups, self._fn, []
        for record, key, group in rows:
            states = groups[group]
            result = fn(states.get(key), record)
            if type(result) is not tuple or len(result) != 2:
                raise TypeError(f"the function must return (state, output), not {result!r:.80}")
            if result[0] is None:
                states.pop(key, None)
            else:
                states[key] = result[0]
            output.append(result[1])
        return output

    def finish(self) -> list[Any]:
        super().finish()
        return []


class Windows(KeyedState):
    """A group maps each open window's number to the values of its keys."""

    def __init__(self, step: Step, fn: Callable[..., Any], emits_timestamps: bool) -> None:
        super().__init__(step, fn)
        assert step.windowing
        self._shape, self._emits_timestamps = step.windowing, emits_timestamps
        self._watermark = -math.inf
        self._closed_to = [-math.inf] * KEY_GROUPS
        """By a group's earlier owners."""
        self._next_due = math.inf

    @property
    def next_timer_at(self) -> float:
        return math.inf if self._shape.in_event_time else self._next_due

    def take(self, rows: KeyedRows) -> list[Any]:
        fn, size, every = self._fn, self._shape.size, self._shape.every
        now = max(time.time(), self._watermark)
        for record, key, group in rows:
            passed = max(self._watermark, self._closed_to[group])
            if not self._shape.in_event_time:
                seconds = max(now, passed)
            else:
                seconds, record = record
                if type(seconds) is tuple:
                    seconds, passed = seconds[0], max(passed, seconds[1])
            moment, is_late = round(seconds * _MICRO), True
            for number in range((moment - size) // every + 1, moment // every + 1):
                if (due := self._due(number)) > passed:
                    is_late = False
                    values = self._groups[group].setdefault(number, {})
                    values[key] = fn(values[key] if key in values else self._initial(), record)
                    self._next_due = min(self._next_due, due)
            if is_late:
                self.late.append(record)
        return []

    def advance(self, watermark: float) -> list[Any]:
        reached = watermark if self._shape.in_event_time else time.time()
        self._watermark = max(self._watermark, reached)
        return self._close(self._watermark) if self._next_due <= self._watermark else []

    def finish(self) -> list[Any]:
        return self._close(math.inf)

    def saved(self, group: int) -> Any:
        # By start, so that windows which are open when the code changes their spacing stay put.
        starts = {number * self._shape.every: one for number, one in self._groups[group].items()}
        return max(self._watermark, self._closed_to[group]), self._shape.size, starts

    def restore(self, group: int, saved: Any) -> None:
        self._closed_to[group], size, starts = saved
        if size != self._shape.size or any(start % self._shape.every for start in starts):
            raise ValueError(f"its open windows are {size / _MICRO:g} s long or spaced otherwise")
        self._groups[group] = {start // self._shape.every: one for start, one in starts.items()}
        self._next_due = min([self._next_due, *map(self._due, self._groups[group])])

    def _due(self, number: int) -> float:
        return (number * self._shape.every + self._shape.size + self._shape.lateness) / _MICRO

    def _close(self, reached: float) -> list[Any]:
        closing = [
            (number, windows.pop(number))
            for windows in self._groups
            for number in [number for number in windows if self._due(number) <= reached]
        ]
        earliest = min((min(windows) for windows in self._groups if windows), default=None)
        self._next_due = math.inf if earliest is None else self._due(earliest)
        results: list[Any] = []
        for number, values in sorted(closing, key=lambda closed: closed[0]):
            start = number * self._shape.every
            window = Window(start / _MICRO, (start + self._shape.size) / _MICRO)
            rows = [(key, window, value) for key, value in values.items()]
            last_moment = (start + self._shape.size - 1) / _MICRO
            results += [(last_moment, row) for row in rows] if self._emits_timestamps else rows
        return results
