"""What one step does to a batch, and what becomes of a record that it fails on."""

import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import length_hint
from typing import Any

from anabranch.flow.connector import Writer
from anabranch.flow.errors import show, user_error
from anabranch.flow.execution.event_time import WatermarkGenerator, seconds_of
from anabranch.flow.state.keyed import Count, Fold, KeyedState, StatefulMap, Windows
from anabranch.flow.step import Step
from anabranch.model.key_groups import KeyedBatch

Records = list[Any]


@dataclass(frozen=True)
class NoKey:
    """In place of a key that could not be made, for the reader's `on_error` to deal with."""

    error: str


class StepRunner:
    def __init__(self, step: Step, takes_timestamps: bool, emits_timestamps: bool) -> None:
        self.step = step
        self.counts = [0, 0, 0, 0]
        """Records in, out, failed and late."""
        self.errors: Records = []
        self.writer: Writer | None = None
        self.clock: WatermarkGenerator | None = None
        self.emits_timestamps = emits_timestamps
        self._takes_timestamps = takes_timestamps
        fn = partial(step.action, step.setup()) if step.setup else step.action
        self._fn = _carrying_timestamps(step, fn) if takes_timestamps else fn
        self.state: KeyedState | None = None
        if step.kind == "window":
            self.state = Windows(step, fn, emits_timestamps)
        elif kind := {"count": Count, "fold": Fold, "stateful_map": StatefulMap}.get(step.kind):
            self.state = kind(step, self._fn)

    def apply(self, batch: Sequence[Any], parts: Sequence[Hashable] | None = None) -> Records:
        """`parts` are the partitions that a source's records came from."""
        if self.step.tolerates_errors:
            output = self._apply_tolerantly(batch, parts)
        else:
            pending = iter(batch)
            try:
                output = self._apply(batch, pending, parts)
            except BaseException as error:
                # How far the iterator got tells the record, at no cost until now.
                taken = len(batch) - length_hint(pending)
                about = f" on the record {show(self._plain(batch[taken - 1]))}" if taken else ""
                raise user_error(f"step {self.step.name!r} failed{about}", error) from None
        self.counts[0] += self._size(batch)
        self.counts[1] += len(batch if self.writer else output)
        return output

    def reject(self, record: Any, error: Exception | str) -> None:
        if not self.step.tolerates_errors and isinstance(error, Exception):
            raise error
        self.counts[2] += 1
        self.errors.append({"step": self.step.name, "error": describe(error), "record": record})

    def release(self) -> None:
        self._fn, self.state = self.step.action, None

    def _size(self, batch: Sequence[Any]) -> int:
        is_combined = self.step.kind == "count" and not self.step.tolerates_errors
        return sum(batch) if is_combined else len(batch)

    def _plain(self, record: Any) -> Any:
        return record[1] if self._takes_timestamps else record

    def _apply(
        self, batch: Sequence[Any], pending: Iterator[Any], parts: Sequence[Hashable] | None
    ) -> Records:
        fn = self._fn
        output: Records = []
        # Comprehensions, not `map`: that would take a function's StopIteration for the end.
        match self.step.kind:
            case "map":
                output = [fn(record) for record in pending]
            case "filter":
                output = [record for record in pending if fn(record)]
            case "flat_map":
                for record in pending:
                    output.extend(fn(record))
            case "map_batch":
                output = list(fn(list(batch)))
            case _ if self.state:
                assert isinstance(batch, KeyedBatch)
                output = self.state.take(zip(pending, batch.keys, batch.groups, strict=True))
            case _ if self.writer:
                self.writer.write(pending)
            case _:
                output = batch if type(batch) is list else list(batch)
        if self.clock and (event_time := self.step.event_time):
            timed = pending if output is batch else output
            times = [seconds_of(event_time(record)) for record in timed]
            timestamps = self.clock.timestamp(times, parts, time.monotonic())
            output = list(zip(timestamps, output, strict=True))
        return output

    def _apply_tolerantly(self, batch: Sequence[Any], parts: Sequence[Hashable] | None) -> Records:
        if self.step.kind == "map_batch" and not isinstance(batch, KeyedBatch):
            try:
                return self._apply(batch, iter(batch), parts)
            except Exception:
                pass  # One at a time shows which records it fails on.
        output: Records = []
        for index in range(len(batch)):
            one = batch[index : index + 1]
            if isinstance(one, KeyedBatch) and isinstance(key := one.keys[0], NoKey):
                self.reject(self._plain(one[0]), key.error)
                continue
            try:
                output += self._apply(one, iter(one), parts and parts[index : index + 1])
            except Exception as error:
                self.reject(self._plain(one[0]), error)
        return output


def describe(error: Exception | str) -> str:
    return error if isinstance(error, str) else f"{type(error).__name__}: {error}"


def _carrying_timestamps(step: Step, fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` for `(timestamp, record)` pairs: each result gets the timestamp of its record."""

    def on_batch(pairs: Records) -> Records:
        results = list(fn([record for _, record in pairs]))
        if len(results) != len(pairs):
            raise ValueError("before a window in event time, it must give one result per record")
        return [(pair[0], result) for pair, result in zip(pairs, results, strict=True)]

    def with_state(state: Any, pair: Any) -> Any:
        result = fn(state, pair[1])
        is_pair = type(result) is tuple and len(result) == 2
        return (result[0], (pair[0], result[1])) if is_pair else result

    wrapped: dict[str, Callable[..., Any]] = {
        "map": lambda pair: (pair[0], fn(pair[1])),
        "filter": lambda pair: fn(pair[1]),
        "flat_map": lambda pair: [(pair[0], item) for item in fn(pair[1])],
        "map_batch": on_batch,
        "stateful_map": with_state,
    }
    return wrapped.get(step.kind, fn)
