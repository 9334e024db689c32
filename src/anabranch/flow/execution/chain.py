"""What an operator's steps do to a batch, inside one replica."""

import copy
import math
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

from anabranch.flow.errors import user_errors
from anabranch.flow.execution.key_assigner import KeyAssigner
from anabranch.flow.execution.step_runner import Records, StepRunner
from anabranch.flow.stages import Stage
from anabranch.flow.step import StepInput
from anabranch.model.key_groups import KeyedBatch

Outputs = list[Sequence[Any]]
"""For each edge."""
_Emitted = dict[str, Records]

# A slice is sized by how fast the last one went. If records turn slow, it is cut short.
_RECORDS_BETWEEN_CLOCKS = 256
_LONGEST_SLICE_SECONDS = 0.1


class OperatorChain:
    """Runs an operator's `setup`s, and then takes batches."""

    def __init__(self, stage: Stage) -> None:
        self.steps: dict[str, StepRunner] = {}
        for step in stage.steps:
            with user_errors(f"step {step.name!r} failed while starting"):
                timestamps = (
                    step.name in stage.taking_timestamps,
                    step.name in stage.emitting_timestamps,
                )
                self.steps[step.name] = StepRunner(step, *timestamps)
        self.first, *self._fused = self.steps.values()
        self._stage = stage
        self._keying = [o.feed.key and KeyAssigner(o.feed.key, o.reader) for o in stage.out_edges]
        feeds = [o.feed for o in stage.out_edges] + [step.feeds[0] for step in stage.steps[1:]]
        self._readers = Counter(feed.step for feed in feeds if not feed.side)
        self._leaving = {edge.feed.step for edge in stage.out_edges if not edge.feed.side}
        wants_batches = any(step.kind in ("map_batch", "sink") for step in stage.steps)
        self._chunk = 16 * _RECORDS_BETWEEN_CLOCKS if wants_batches else _RECORDS_BETWEEN_CLOCKS

    @property
    def counts(self) -> dict[str, list[int]]:
        return {name: list(step.counts) for name, step in self.steps.items()}

    @property
    def next_timer_at(self) -> float:
        return self.first.state.next_timer_at if self.first.state else math.inf

    def take_read(self, records: Records, parts: Sequence[Hashable] | None) -> Outputs:
        return self._pass_on(self.first.apply(records, parts))

    def process(self, batches: Sequence[Sequence[Any]]) -> tuple[int, Outputs]:
        """Returns how many records it took, which may be only the first."""
        deadline = time.monotonic() + _LONGEST_SLICE_SECONDS
        emitted: _Emitted = defaultdict(list)
        done = 0
        for chunk in self._chunks(batches):
            self._run_fused(self.first.apply(chunk), emitted)
            done += len(chunk)
            if time.monotonic() > deadline:
                break
        return done, self._route(emitted)

    def advance(self, watermark: float) -> Outputs:
        return self._emit(self.first.state.advance(watermark) if self.first.state else [])

    def finish(self) -> Outputs:
        return self._emit(self.first.state.finish() if self.first.state else [])

    def release(self) -> None:
        """Dropping what `setup` made closes its files, as the end of a plain program would."""
        for step in self.steps.values():
            step.release()

    def _chunks(self, batches: Sequence[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        if not any(type(batch) is KeyedBatch for batch in batches):
            batches = batches if len(batches) == 1 else [list(chain.from_iterable(batches))]
        for batch in batches:
            if len(batch) <= self._chunk:
                yield batch
            else:
                yield from (
                    batch[at : at + self._chunk] for at in range(0, len(batch), self._chunk)
                )

    def _emit(self, results: Records) -> Outputs:
        self.first.counts[1] += len(results)
        return self._pass_on(results)

    def _pass_on(self, first_output: Records) -> Outputs:
        emitted: _Emitted = defaultdict(list)
        self._run_fused(first_output, emitted)
        return self._route(emitted)

    def _run_fused(self, first_output: Records, emitted: _Emitted) -> None:
        outputs = {self.first.step.name: first_output}
        for running in self._fused:
            step, feed = running.step, running.step.feeds[0]
            records = outputs[feed.step]
            if step.name not in self._stage.taking_timestamps:
                records = self._without_timestamps(feed, records)
            # A step may change its record in place, which other readers must not see.
            if step.kind != "sink" and self._readers[feed.step] > 1:
                with user_errors(f"step {step.name!r} could not get its own copy of the records"):
                    records = copy.deepcopy(records)
            outputs[step.name] = running.apply(records) if records else []
        for name in self._leaving:
            emitted[name] += outputs[name]

    def _without_timestamps(self, feed: StepInput, records: Records) -> Records:
        return [pair[1] for pair in records] if self.steps[feed.step].emits_timestamps else records

    def _route(self, emitted: _Emitted) -> Outputs:
        sides: dict[tuple[str, str], Records] = {}
        for name, step in self.steps.items():
            if step.errors:
                sides[name, "errors"], step.errors = step.errors, []
            if step.state and step.state.late:
                step.counts[3] += len(step.state.late)
                sides[name, "late"], step.state.late = step.state.late, []
        outputs: Outputs = []
        for edge, keying in zip(self._stage.out_edges, self._keying, strict=True):
            feed, has_timestamps = edge.feed, edge.reader.name in self._stage.taking_timestamps
            records = sides.get((feed.step, feed.side), []) if feed.side else emitted[feed.step]
            if not feed.side and records and (keying or not has_timestamps):
                plain = self._without_timestamps(feed, records)
                records = records if has_timestamps else plain
                outputs.append(keying.keyed(records, plain) if keying else records)
            else:
                outputs.append(records)
        return outputs
