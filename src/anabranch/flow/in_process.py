"""A flow run in the caller's own process, one replica of each step: for tests and for profiles."""

import pickle
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from anabranch.flow.builder import Flow
from anabranch.flow.connector import Context, Reader, Sink, Source, Writer
from anabranch.flow.execution.chain import OperatorChain, Outputs
from anabranch.flow.execution.connectors import OperatorConnectors
from anabranch.flow.serialization import pickled_records
from anabranch.flow.stages import Stage, StreamEdge, stages_of
from anabranch.model.errors import InputError, suggest

_BATCH = 256
_POLL_SECONDS = 0.005


class _Given(Source, Reader):
    def __init__(self, records: Iterable[Any]) -> None:
        self._records = iter(records)

    def reader(self, context: Context) -> Reader:
        return self

    def read(self, limit: int) -> list[Any] | None:
        return list(islice(self._records, limit)) or None


class _Gathered(Sink, Writer):
    def __init__(self) -> None:
        self.records: list[Any] = []

    def writer(self, context: Context) -> Writer:
        return self

    def write(self, records: Iterable[Any]) -> None:
        self.records += records


def collect(flow: Flow, inputs: Mapping[str, Iterable[Any]] | None = None) -> dict[str, list[Any]]:
    """Run a flow in this process, and return what each sink was given, by its name.

    No sink is opened. `inputs` has records to use in place of some sources', by their names.
    """
    if not isinstance(flow, Flow):
        raise InputError(f"collect takes a Flow, not {flow!r}.")
    stages = stages_of(flow)
    sources = {name: stage.steps[0] for name, stage in stages.items() if not stage.in_edges}
    for name in inputs or ():
        if name not in sources:
            raise InputError(f"inputs: the flow has no source {name!r}. {suggest(name, sources)}")
    for name, step in sources.items():
        if name not in (inputs or ()) and step.action.is_endless:
            raise step.error(
                f"it never ends. Give its records instead: inputs={{{name!r}: [...]}}."
            )
    local = InProcess(stages, {name: _Given(records) for name, records in (inputs or {}).items()})
    for _ in local.read():
        pass
    return local.finish()


class InProcess:
    def __init__(self, stages: Mapping[str, Stage], sources: Mapping[str, Source]) -> None:
        """`sources` stand in for the flow's own."""
        self.busy_seconds = dict.fromkeys(stages, 0.0)
        self.executions = {name: OperatorChain(stage) for name, stage in stages.items()}
        self._stages = stages
        steps = [step for stage in stages.values() for step in stage.steps]
        self._sinks = {step.name: _Gathered() for step in steps if step.kind == "sink"}
        alone, connectors = Context(0, ["local"]), {**sources, **self._sinks}
        self._ends = {
            name: OperatorConnectors(execution, lambda _: alone, {}, connectors)
            for name, execution in self.executions.items()
        }

    def read(self, most: int = 2**63) -> Iterator[None]:
        """Up to `most` records from each source, in turn. Yields after each round."""
        left = {name: most for name, ends in self._ends.items() if ends.reader}
        while left:
            before = dict(left)
            for name in before:
                began = time.perf_counter()
                read = self._ends[name].read(min(_BATCH, left[name]))
                if read and read[1]:
                    self._pass_on(name, read[1], began)
                left[name] -= read[0] if read else left[name]
            left = {name: count for name, count in left.items() if count}
            if left == before:
                time.sleep(_POLL_SECONDS)
            yield

    def finish(self) -> dict[str, list[Any]]:
        for name, execution in self.executions.items():
            began = time.perf_counter()
            self._pass_on(name, execution.finish(), began)
            self._ends[name].close()
        return {name: sink.records for name, sink in self._sinks.items()}

    def travel(self, sender: str, edge: StreamEdge, batch: Sequence[Any]) -> Sequence[Any]:
        """What the reader gets: its own copy, as after a hop between processes."""
        arrived: Sequence[Any] = pickle.loads(pickled_records(sender, batch))
        return arrived

    def _pass_on(self, name: str, outputs: Outputs, began: float) -> None:
        self.busy_seconds[name] += time.perf_counter() - began
        for edge, output in zip(self._stages[name].out_edges, outputs, strict=True):
            batch, reader = self.travel(name, edge, output) if output else (), edge.reader.name
            while batch:
                began = time.perf_counter()
                count, more = self.executions[reader].process([batch])
                self._pass_on(reader, more, began)
                batch = batch[count:]
