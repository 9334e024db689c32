"""Measures a flow on a sample of its input, and writes what a pipeline file would say of it."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from anabranch.flow.connector import Source
from anabranch.flow.in_process import InProcessRun
from anabranch.flow.serialization import pickled
from anabranch.flow.stages import Stage, StreamEdge, steps_of_kind
from anabranch.formats.parsing.fields import FORMAT
from anabranch.model.errors import InputError


class _ProfiledRun(InProcessRun):
    def __init__(self, stages: Mapping[str, Stage], sources: Mapping[str, Source]) -> None:
        super().__init__(stages, sources)
        self.bytes: Counter[int] = Counter()
        self.records: Counter[int] = Counter()
        """Both count what crosses an edge, by the edge's `id`."""

    def transfer(self, sender: str, edge: StreamEdge, batch: Sequence[Any]) -> Sequence[Any]:
        began = time.perf_counter()
        arrived = super().transfer(sender, edge, batch)
        for operator in (sender, edge.reader.name):  # One pickles, and the other unpickles.
            self.busy_seconds[operator] += (time.perf_counter() - began) / 2
        self.bytes[id(edge)] += len(pickled(batch))
        self.records[id(edge)] += len(batch)
        return arrived


def samples_of(stages: Mapping[str, Stage]) -> dict[str, Source | None]:
    return {name: s.action.for_sampling() for name, s in steps_of_kind(stages, "source").items()}


def measure(
    name: str, stages: Mapping[str, Stage], records: int, seconds: float, capacities: bool = True
) -> dict[str, Any]:
    """Reads up to `records` from each source, for up to `seconds`."""
    sources = {}
    for source, sample in samples_of(stages).items():
        if sample is None:
            problem = "what it reads cannot be read again. Profile the flow on a file instead."
            raise stages[source].steps[0].error(problem)
        sources[source] = sample
    run, deadline = _ProfiledRun(stages, sources), time.monotonic() + seconds
    for _ in run.read(records):
        if time.monotonic() > deadline:
            break
    run.finish()
    # An operator's output is its widest stream, and its other streams are fractions of that.
    edges = {operator: map(id, stage.out_edges) for operator, stage in stages.items()}
    widest = {op: max(ids, key=run.bytes.__getitem__, default=0) for op, ids in edges.items()}
    if not any(run.bytes[widest[source]] for source in sources):
        raise InputError(f"the sources of {name!r} gave no record in {seconds:g} s to measure.")
    operators = {}
    for operator, stage in stages.items():
        keys: dict[str, Any] = {}
        for sender, edge in stage.in_edges:
            fraction = run.bytes[id(edge)] / (run.bytes[widest[sender]] or 1)
            keys.setdefault("inputs", []).append(_input_entry(sender, edge, fraction))
        bytes_in = sum(run.bytes[id(edge)] for _, edge in stage.in_edges)
        bytes_out, records_out = run.bytes[widest[operator]], run.records[widest[operator]]
        if bytes_in and stage.out_edges:
            keys["selectivity"] = _round(bytes_out / bytes_in)
        if records_out:
            size = f"{_round(bytes_out / records_out):f}".rstrip("0").rstrip(".")
            keys["record_size"] = f"{size} B"
        # No sink was opened, so the capacity of an operator with a sink is unknown.
        has_sink = any(step.kind == "sink" for step in stage.steps)
        if capacities and (handled := bytes_in or bytes_out) and not has_sink:
            keys["capacity"] = f"{_round(8e-6 * handled / run.busy_seconds[operator])} Mbit/s"
        stated = stage.steps[0].stated.items()
        operators[operator] = keys | {k: list(v) if type(v) is tuple else v for k, v in stated}
    return {"format": FORMAT, "name": name, "operators": operators}


def _input_entry(sender: str, edge: StreamEdge, fraction: float) -> Any:
    """One entry of an operator's `inputs`, with the defaults left out."""
    keys = {"grouping": edge.grouping, "fraction": _round(fraction or 1e-6)}
    kept = {key: value for key, value in keys.items() if value not in ("shuffle", 1)}
    return {"from": sender, **kept} if kept else sender


def _round(number: float) -> float:
    return float(f"{number:.3g}")
