"""Passes a batch through an operator's first step and the steps that are fused into it."""

import copy
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from anabranch.flow.errors import user_errors
from anabranch.flow.execution.event_time import Partitions
from anabranch.flow.execution.key_assigner import KeyAssigner
from anabranch.flow.execution.step_runner import LATE, OUT, Records, StepRunner
from anabranch.flow.stages import Stage
from anabranch.model.key_groups import KeyedBatch

Outputs = list[Sequence[Any]]
"""A batch for each of the operator's outgoing edges."""
_Emitted = dict[str, Records]

# The caller sizes its batches by how fast earlier records went. In case records turn slow,
# `process` checks the time after each chunk and returns early.
_CHUNK_RECORDS = 256
_LONGEST_PROCESS_SECONDS = 0.1


class OperatorChain:
    """Creating one calls the `setup` of each step."""

    def __init__(self, stage: Stage) -> None:
        self.steps: dict[str, StepRunner] = {}
        taking, emitting = stage.taking_timestamps, stage.emitting_timestamps
        for step in stage.steps:
            with user_errors(f"step {step.name!r} failed while starting"):
                self.steps[step.name] = StepRunner(step, step.name in taking, step.name in emitting)
        self.first, *self._fused = self.steps.values()
        self._stage, edges = stage, stage.out_edges
        self._assigners = [e.input.key and KeyAssigner(e.input.key, e.reader) for e in edges]
        inputs = [edge.input for edge in edges] + [step.inputs[0] for step in stage.steps[1:]]
        self._reader_counts = Counter(one.step for one in inputs if not one.side)
        self._output_steps = {edge.input.step for edge in edges if not edge.input.side}
        wants_batches = any(step.kind in ("map_batch", "sink") for step in stage.steps)
        self._chunk_size = 16 * _CHUNK_RECORDS if wants_batches else _CHUNK_RECORDS

    @property
    def counts(self) -> dict[str, list[int]]:
        return {name: list(step.counts) for name, step in self.steps.items()}

    @property
    def next_timer_at(self) -> float:
        return self.first.state.next_timer_at if self.first.state else math.inf

    def process_read(self, records: Records, partitions: Partitions | None) -> Outputs:
        return self._pass_on(self.first.apply(records, partitions))

    def process(self, batches: Sequence[Sequence[Any]]) -> tuple[int, Outputs]:
        """Returns how many records it took, which may be fewer than all, and their output."""
        deadline = time.monotonic() + _LONGEST_PROCESS_SECONDS
        emitted: _Emitted = defaultdict(list)
        done = 0
        for chunk in self._chunks(batches):
            self._run_fused(self.first.apply(chunk), emitted)
            done += len(chunk)
            if time.monotonic() > deadline:
                break
        return done, self._route(emitted)

    def advance(self, watermark: float) -> Outputs:
        return self._emit_results(self.first.state.advance(watermark) if self.first.state else [])

    def finish(self) -> Outputs:
        return self._emit_results(self.first.state.finish() if self.first.state else [])

    def release(self) -> None:
        """Dropping what `setup` made closes its files, as the end of a plain program would."""
        for step in self.steps.values():
            step.release()

    def _chunks(self, batches: Sequence[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        if not any(type(batch) is KeyedBatch for batch in batches):
            batches = batches if len(batches) == 1 else [list(chain.from_iterable(batches))]
        size = self._chunk_size
        for batch in batches:
            if len(batch) <= size:
                yield batch
            else:
                yield from (batch[at : at + size] for at in range(0, len(batch), size))

    def _emit_results(self, results: Records) -> Outputs:
        self.first.counts[OUT] += len(results)
        return self._pass_on(results)

    def _pass_on(self, first_output: Records) -> Outputs:
        emitted: _Emitted = defaultdict(list)
        self._run_fused(first_output, emitted)
        return self._route(emitted)

    def _run_fused(self, first_output: Records, emitted: _Emitted) -> None:
        outputs = {self.first.step.name: first_output}
        for runner in self._fused:
            step, sender = runner.step, runner.step.inputs[0].step
            records = outputs[sender]
            if step.name not in self._stage.taking_timestamps:
                records = self._without_timestamps(sender, records)
            # A step may change its record in place, which other readers must not see.
            if step.kind != "sink" and self._reader_counts[sender] > 1:
                with user_errors(f"step {step.name!r} could not get its own copy of the records"):
                    records = copy.deepcopy(records)
            outputs[step.name] = runner.apply(records) if records else []
        for name in self._output_steps:
            emitted[name] += outputs[name]

    def _without_timestamps(self, sender: str, records: Records) -> Records:
        return [pair[1] for pair in records] if self.steps[sender].emits_timestamps else records

    def _route(self, emitted: _Emitted) -> Outputs:
        sides: dict[tuple[str, str], Records] = {}
        for name, step in self.steps.items():
            if step.errors:
                sides[name, "errors"], step.errors = step.errors, []
            if step.state and step.state.late:
                step.counts[LATE] += len(step.state.late)
                sides[name, "late"], step.state.late = step.state.late, []
        outputs: Outputs = []
        for edge, assigner in zip(self._stage.out_edges, self._assigners, strict=True):
            sender, side = edge.input.step, edge.input.side
            has_timestamps = edge.reader.name in self._stage.taking_timestamps
            records = sides.get((sender, side), []) if side else emitted[sender]
            if not side and records and (assigner or not has_timestamps):
                bare = self._without_timestamps(sender, records)
                records = records if has_timestamps else bare
                outputs.append(assigner.assign(records, bare) if assigner else records)
            else:
                outputs.append(records)
        return outputs
