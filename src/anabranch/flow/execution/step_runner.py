"""What one step does to a batch, and what becomes of a record that it fails on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import length_hint
from typing import Any

from anabranch.flow.connector import Writer
from anabranch.flow.errors import show, user_error
from anabranch.flow.execution.event_time import Partitions, WatermarkGenerator, seconds_of
from anabranch.flow.state.keyed import Count, Fold, KeyedState, StatefulMap, Windows
from anabranch.flow.step import Step
from anabranch.model.key_groups import KeyedBatch

Records = list[Any]
IN, OUT, FAILED, LATE = range(4)
"""The columns of a step's record counts."""


@dataclass(frozen=True)
class NoKey:
    """Sent in place of a key when `key_by` fails, so that the next step's `on_error` applies."""

    error: str


class StepRunner:
    def __init__(self, step: Step, takes_timestamps: bool, emits_timestamps: bool) -> None:
        self.step = step
        self.counts = [0, 0, 0, 0]
        self.errors: Records = []
        self.writer: Writer | None = None
        self.watermarks: WatermarkGenerator | None = None
        self.emits_timestamps = emits_timestamps
        self._takes_timestamps = takes_timestamps
        fn = partial(step.action, step.setup()) if step.setup else step.action
        self._fn = _carrying_timestamps(step, fn) if takes_timestamps else fn
        self.state: KeyedState | None = None
        if step.kind == "window":
            self.state = Windows(step, fn, emits_timestamps)
        elif kind := {"count": Count, "fold": Fold, "stateful_map": StatefulMap}.get(step.kind):
            self.state = kind(step, self._fn)

    def apply(self, batch: Sequence[Any], partitions: Partitions | None = None) -> Records:
        if self.step.tolerates_errors:
            output = self._apply_tolerantly(batch, partitions)
        else:
            pending = iter(batch)
            try:
                output = self._apply(batch, pending, partitions)
            except BaseException as error:
                # The iterator's position identifies the record, so the fast path tracks nothing.
                taken = len(batch) - length_hint(pending)
                about = f" on the record {show(self._bare(batch[taken - 1]))}" if taken else ""
                raise user_error(f"step {self.step.name!r} failed{about}", error) from None
        has_partial_counts = self.step.kind == "count" and not self.step.tolerates_errors
        self.counts[IN] += sum(batch) if has_partial_counts else len(batch)
        self.counts[OUT] += len(batch if self.writer else output)
        return output

    def reject(self, record: Any, error: Exception | str) -> None:
        if not self.step.tolerates_errors and isinstance(error, Exception):
            raise error
        self.counts[FAILED] += 1
        self.errors.append({"step": self.step.name, "error": describe(error), "record": record})

    def release(self) -> None:
        self._fn, self.state = self.step.action, None

    def _bare(self, record: Any) -> Any:
        return record[1] if self._takes_timestamps else record

    def _apply(
        self, batch: Sequence[Any], pending: Iterator[Any], partitions: Partitions | None
    ) -> Records:
        fn = self._fn
        output: Records = []
        # Comprehensions, not `map`: that would mistake a function's StopIteration for the end.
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
                output = self.state.process(zip(pending, batch.keys, batch.groups, strict=True))
            case _ if self.writer:
                self.writer.write(pending)
            case _:
                output = batch if type(batch) is list else list(batch)
        if self.watermarks and (event_time := self.step.event_time):
            timed = pending if output is batch else output
            times = [seconds_of(event_time(record)) for record in timed]
            output = list(zip(self.watermarks.timestamp(times, partitions), output, strict=True))
        return output

    def _apply_tolerantly(self, batch: Sequence[Any], partitions: Partitions | None) -> Records:
        if self.step.kind == "map_batch" and not isinstance(batch, KeyedBatch):
            try:
                return self._apply(batch, iter(batch), partitions)
            except Exception:
                pass  # Retry each record alone below, to find those that fail.
        output: Records = []
        for index in range(len(batch)):
            one = batch[index : index + 1]
            if isinstance(one, KeyedBatch) and isinstance(key := one.keys[0], NoKey):
                self.reject(self._bare(one[0]), key.error)
                continue
            try:
                output += self._apply(one, iter(one), partitions and partitions[index : index + 1])
            except Exception as error:
                self.reject(self._bare(one[0]), error)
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
