"""Sources whose rate the testbed sets, sinks that keep nothing, and operators that emit bytes."""

import itertools
import os
import struct
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from anabranch.emulation.namespaces import SPEED
from anabranch.flow.builder import Flow, Stream
from anabranch.flow.connector import Context, Reader, Sink, Source, Writer
from anabranch.flow.stages import Stage, StreamEdge
from anabranch.model.pipeline import Operator, Pipeline

_SETTING = struct.Struct("dd")
_SAMPLE_RECORDS, _SAMPLE_SECONDS = 10_000, 2.0


@dataclass(frozen=True)
class SharedRate:
    """The input rate, in memory that all processes share."""

    descriptor: int

    def set(self, bps: float) -> None:
        os.pwrite(self.descriptor, _SETTING.pack(time.monotonic(), bps), 0)

    def get(self) -> tuple[float, float]:
        """Since when, and the rate."""
        since, bps = _SETTING.unpack(os.pread(self.descriptor, _SETTING.size, 0))
        return since, bps


class _Effort:
    """Waits as long as a replica of the stated capacity would work, and takes no core for it."""

    def __init__(self, seconds_per_bit: float) -> None:
        self._seconds_per_bit, self._owed = seconds_per_bit, 0.0

    def spend(self, bits: float) -> None:
        if self._seconds_per_bit:
            self._owed += bits * self._seconds_per_bit / float(os.environ[SPEED])
        if self._owed > 0:
            began = time.monotonic()
            time.sleep(self._owed)
            self._owed -= time.monotonic() - began


@dataclass
class Dialled(Source, Reader):
    dial: SharedRate
    records_per_bit: float
    """Of the whole pipeline's input."""
    make: Callable[[int], list[Any]]
    _since: float = 0.0
    _given: int = 0

    def reader(self, context: Context) -> Reader:
        return replace(self, records_per_bit=self.records_per_bit / context.replicas)

    def read(self, limit: int) -> list[Any] | None:
        count = min(limit, self.backlog)
        self._given += count
        return self.make(count)

    @property
    def backlog(self) -> int:
        """What was due at an earlier rate is forgotten."""
        since, bps = self.dial.get()
        if since != self._since:
            self._since, self._given = since, 0
        return int((time.monotonic() - since) * bps * self.records_per_bit) - self._given


class Discard(Sink, Writer):
    def __init__(self, seconds_per_bit: float | None = None) -> None:
        self._effort = _Effort(seconds_per_bit) if seconds_per_bit else None

    def writer(self, context: Context) -> Writer:
        return self

    def write(self, records: Iterable[Any]) -> None:
        batch = list(records)
        if self._effort:
            self._effort.spend(8 * sum(map(len, batch)))


class _Emitter:
    def __init__(self, selectivity: float, size: int, seconds_per_bit: float) -> None:
        self._selectivity, self._size, self._owed = selectivity, size, 0.0
        self._effort = _Effort(seconds_per_bit)

    def __call__(self, records: Sequence[bytes]) -> list[bytes]:
        taken = sum(map(len, records))
        self._effort.spend(8 * taken)
        count, self._owed = divmod(self._owed + taken * self._selectivity, self._size)
        return self._blank(int(count))

    def read(self, count: int) -> list[bytes]:
        self._effort.spend(8 * count * self._size / (self._selectivity or 1))
        return self._blank(count)

    def _blank(self, count: int) -> list[bytes]:
        """Each is an object of its own, or pickle would send the bytes only once."""
        return [bytes(self._size) for _ in range(count)]


class _Fraction:
    def __init__(self, fraction: float) -> None:
        self._fraction, self._owed = fraction, 0.0

    def __call__(self, record: bytes) -> list[bytes]:
        count, self._owed = divmod(self._owed + self._fraction, 1)
        return [bytes(len(record)) for _ in range(int(count))]


@dataclass(frozen=True)
class Synthetic:
    """A flow that does what a pipeline file says, and nothing else."""

    pipeline: Pipeline
    dial: SharedRate
    sizes: Mapping[str, int]
    """Bytes in each record that an operator emits."""
    records_per_bit: Mapping[str, float]
    seconds_per_bit: Mapping[str, float]

    def flow(self) -> Flow:
        flow, streams = Flow(self.pipeline.name), dict[str, Stream]()
        read = {one.sender for op in self.pipeline.operators.values() for one in op.inputs}
        for name, operator in self.pipeline.operators.items():
            effort = self.seconds_per_bit.get(name, 0.0)
            emitter = _Emitter(operator.selectivity, self.sizes[name], effort)
            if not operator.inputs:
                source = Dialled(self.dial, self.records_per_bit[name], emitter.read)
                streams[name] = flow.source(name, source)
                if name not in read:
                    streams[name].sink(self._tap(operator, 0), Discard(), fuse=True)
                continue
            first, *others = (
                streams[one.sender].flat_map(
                    self._tap(operator, index), _Fraction(one.fraction), fuse=True
                )
                for index, one in enumerate(operator.inputs)
            )
            merged = first.merge(*others) if others else first
            if name in read:
                streams[name] = merged.map_batch(name, emitter)
            else:
                merged.sink(name, Discard(effort))
        return flow

    def rewrite(self, stages: Mapping[str, Stage]) -> Mapping[str, Stage]:
        """A step has one grouping, and an operator one for each input. Keys split evenly."""
        groupings = {
            self._tap(operator, index): "shuffle" if one.grouping == "key" else one.grouping
            for operator in self.pipeline.operators.values()
            for index, one in enumerate(operator.inputs)
        }

        def regrouped(edge: StreamEdge) -> StreamEdge:
            return StreamEdge(edge.feed, replace(edge.reader, grouping=groupings[edge.feed.step]))

        for stage in stages.values():
            stage.out_edges[:] = map(regrouped, stage.out_edges)
            stage.in_edges[:] = [(sender, regrouped(edge)) for sender, edge in stage.in_edges]
        return stages

    def _tap(self, reader: Operator, index: int) -> str:
        name = f"input {index} of {reader.name}"
        while name in self.pipeline.operators:
            name += "'"
        return name


@dataclass(frozen=True)
class FlowInstrumentation:
    """Round a real flow: its sources loop over a sample, and no real sink is opened."""

    dial: SharedRate
    records_per_bit: Mapping[str, float]

    def rewrite(self, stages: Mapping[str, Stage]) -> Mapping[str, Stage]:
        for stage in stages.values():
            for index, step in enumerate(stage.steps):
                if step.kind == "sink":
                    stage.steps[index] = replace(step, action=Discard())
                elif step.kind == "source":
                    loop = _Loop(step.action.for_sampling())
                    source = Dialled(self.dial, self.records_per_bit[step.name], loop)
                    stage.steps[index] = replace(step, action=source)
        return stages


class _Loop:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._records: Iterable[Any] | None = None

    def __call__(self, count: int) -> list[Any]:
        if self._records is None:
            reader, sample = self._source.reader(Context(0, ["local"])), list[Any]()
            deadline = time.monotonic() + _SAMPLE_SECONDS
            while len(sample) < _SAMPLE_RECORDS and time.monotonic() < deadline:
                if (more := reader.read(_SAMPLE_RECORDS - len(sample))) is None:
                    break
                sample += more
            reader.close()
            self._records = itertools.cycle(sample)
        return list(itertools.islice(self._records, count))
