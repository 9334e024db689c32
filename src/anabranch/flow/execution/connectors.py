"""An operator's open connectors and its state: reading, saving, moving and committing."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from anabranch.flow.connector import Context, Reader
from anabranch.flow.errors import user_errors
from anabranch.flow.execution.chain import OperatorChain, Outputs
from anabranch.flow.execution.event_time import WatermarkGenerator
from anabranch.flow.execution.step_runner import StepRunner
from anabranch.flow.serialization import pickled
from anabranch.flow.state.stored_names import load_stored
from anabranch.model.errors import InputError

StatePieces = dict[int, bytes]
"""A step's saved state: by key group, or for a connector by the index of its replica."""


class OperatorConnectors:
    def __init__(
        self,
        execution: OperatorChain,
        context_of: Callable[[str], Context],
        saved: Mapping[str, StatePieces],
        connectors: Mapping[str, Any] | None = None,
    ) -> None:
        """`saved` has this replica's pieces. `connectors` stand in for the flow's own."""
        self.reader: Reader | None = None
        self._execution, self._first = execution, execution.first
        self._has_ended = self._is_stopped = False
        self._uncommitted: deque[tuple[int, Any, dict[str, Any]]] = deque()
        self._index = context_of(self._first.step.name).index
        self._timed = [step for step in execution.steps.values() if step.step.event_time]
        highest: dict[str, Any] = {}
        for name, running in execution.steps.items():
            connector = (connectors or {}).get(name, running.step.action)
            pieces = saved.get(name, {})
            if running.state:
                self.restore(pieces)
            elif running.step.kind in ("source", "sink"):
                with user_errors(f"step {name!r} failed while starting"):
                    before = _unpickled(name, pieces[self._index]) if pieces else None
                    context = replace(context_of(name), reject=running.reject)
                    if running.step.kind == "sink":
                        running.writer = connector.writer(replace(context, saved=before))
                        for prepared in before or ():
                            running.writer.commit(prepared)
                        continue
                    position, self._has_ended, highest = before or (None, False, {})
                    self.reader = connector.reader(replace(context, saved=position))
                    if before:
                        self.reader.commit(position)
        for running in self._timed:
            if running.emits_timestamps:
                before = highest.get(running.step.name, {})
                running.clock = WatermarkGenerator(
                    running.step.idle_seconds, time.monotonic(), before
                )
        self._writing = [step for step in execution.steps.values() if step.writer]

    @property
    def has_connectors(self) -> bool:
        return bool(self.reader or self._writing)

    def read(self, limit: int) -> tuple[int, Outputs] | None:
        """How many records came and what became of them; None at the end."""
        assert self.reader
        with user_errors(f"step {self._first.step.name!r} failed while reading"):
            records = None if self._has_ended or self._is_stopped else self.reader.read(limit)
            parts = self.reader.partitions() if records and self._first.clock else None
        self._has_ended = records is None
        if not records and not self._first.errors:
            return None if records is None else (0, [])
        return len(records or ()), self._execution.take_read(records or [], parts and parts[0])

    def stop(self) -> None:
        if self.reader:
            self._is_stopped = not self.reader.stop()

    def event_time(self) -> tuple[float, bool] | None:
        """The watermark and whether the source is idle, if that is news."""
        for running in self._timed:
            if running.clock and self.reader:
                parts = self.reader.partitions()
                lagging = parts[1] if parts and running is self._first else ()
                return running.clock.news(lagging, time.monotonic())
        return None

    def prepare(self, epoch: int) -> None:
        prepared = {}
        for running in self._writing:
            with user_errors(f"step {running.step.name!r} failed while saving its output"):
                prepared[running.step.name] = running.writer and running.writer.prepare()
        with user_errors(f"step {self._first.step.name!r} failed to tell its position"):
            self._uncommitted.append((epoch, self.reader and self.reader.position(), prepared))

    def saved(self, groups: bytes) -> dict[str, StatePieces]:
        """As of the last `prepare`."""
        name = self._first.step.name
        saved = {name: self.packed(groups)} if self._first.state and groups else {}
        if self.reader:
            highest = {one.step.name: one.clock.highest for one in self._timed if one.clock}
            value = self._uncommitted[-1][1], self._has_ended, highest
            saved[name] = {self._index: _pickled(name, "position", value)}
        for name in (running.step.name for running in self._writing):
            prepared = [results[name] for _, _, results in self._uncommitted]
            saved[name] = {self._index: _pickled(name, "prepared output", prepared)}
        return saved

    def commit(self, epoch: int) -> None:
        while self._uncommitted and self._uncommitted[0][0] <= epoch:
            _, position, prepared = self._uncommitted.popleft()
            for running in self._writing:
                with user_errors(f"step {running.step.name!r} failed while committing"):
                    assert running.writer
                    running.writer.commit(prepared[running.step.name])
            if self.reader:
                with user_errors(f"step {self._first.step.name!r} failed while committing"):
                    self.reader.commit(position)

    def close(self) -> None:
        ends: list[tuple[StepRunner, Any]] = [(one, one.writer) for one in self._writing]
        for running, end in [*ends, (self._first, self.reader)]:
            with user_errors(f"step {running.step.name!r} failed while closing"):
                if end:
                    end.close()

    def packed(self, groups: bytes) -> StatePieces:
        state, name = self._first.state, self._first.step.name
        return {g: _pickled(name, "state", state.saved(g)) for g in groups} if state else {}

    def forget(self, groups: bytes) -> None:
        if state := self._first.state:
            for group in groups:
                state.forget(group)

    def restore(self, pieces: StatePieces) -> None:
        name = self._first.step.name
        for group, piece in pieces.items():
            assert self._first.state
            try:
                self._first.state.restore(group, _unpickled(name, piece))
            except ValueError as error:
                raise _unfit(name, error) from None


def _pickled(step: str, what: str, value: Any) -> bytes:
    try:
        return pickled(value)
    except Exception:
        with user_errors(f"the {what} of step {step!r} cannot be pickled, to be saved or moved"):
            raise


def _unpickled(step: str, piece: bytes) -> Any:
    try:
        return load_stored(piece)
    except Exception as error:
        raise _unfit(step, error) from None


def _unfit(step: str, error: Exception) -> InputError:
    return InputError(
        f"the saved state of step {step!r} does not fit its code: {error}. Put the code back, or "
        f"give the state up with --drop-state {step}."
    )
