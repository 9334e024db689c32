"""Selectivities, fractions and capacities from the counters of a Flink job.

Flink counts only the bytes between its own tasks, so a source reads none and a sink writes none.
A task's counters sum over its subtasks and its streams, and count every copy of a broadcast.
A sink that is chained to a task may add what it writes to the task's output counters
(FLINK-33681), so the readers' counters are trusted first.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping

from anabranch.formats.importers.draft import Assumed, rate_text, significant
from anabranch.formats.importers.embedded_json import measured, text_of
from anabranch.formats.importers.pipelines.graph import Edge, PipelineGraph
from anabranch.formats.importers.request import Request
from anabranch.formats.parsing.fields import Field
from anabranch.model.errors import listing

# Flink counts busy time in whole milliseconds, so less than this is mostly rounding.
_MIN_BUSY_MS = 100
_UNSPLIT = "the counters do not tell a task's streams apart"
_UNCONFIRMED = "no reader's counter confirms the task's output, which may include a chained sink's"
_SINK = re.compile(r"\b(Sink|Writer)\b")
# The counters of a running job are read at slightly different moments.
_COUNTER_TOLERANCE = 0.05

Metrics = Mapping[str, Field | None]


def apply_counters(graph: PipelineGraph, metrics: Metrics, request: Request) -> None:
    read, written = _counter(metrics, "read-bytes"), _counter(metrics, "write-bytes")
    if not any(written.values()):
        if graph.edges:
            request.warn(
                "the job's byte counters are empty. Flink gathers them on request, so fetch the "
                "job again after ten seconds, while data flows."
            )
        else:
            request.warn("the job is a single chain, and Flink counts no bytes inside a chain.")
        return
    carried, guessed = _bytes_on_edges(graph.edges, read, written)
    guessed |= _fit_to_readers(carried, read)
    guessed |= {
        edge
        for edge in graph.edges
        if edge.reader not in read
        and _SINK.search(f"{edge.sender} {graph.vertices[edge.sender].comment}")
    }
    records, records_read = _counter(metrics, "write-records"), _counter(metrics, "read-records")
    inputs = Counter(edge.reader for edge in graph.edges)
    unsure = {edge.sender for edge in guessed}

    def figure(name: str, value: object) -> object:
        return Assumed(value, name, _UNCONFIRMED) if name in unsure else value

    busy_ms = _counter(metrics, "accumulated-busy-time")
    sources = graph.vertices.keys() - {edge.reader for edge in graph.edges}
    outputs = {}
    for name, vertex in graph.vertices.items():
        leaving = [edge for edge in graph.edges if edge.sender == name]
        if leaving and all(edge in carried for edge in leaving):
            copies = {edge: carried[edge] / _copies(edge, graph) for edge in leaving}
            outputs[name] = _split_output(copies, guessed)
        if name in outputs and name not in sources and read.get(name):
            vertex.keys["selectivity"] = figure(name, significant(outputs[name] / read[name]))
        sole = [e.reader for e in leaving if inputs[e.reader] == 1 and read.get(e.reader)]
        if reader := max(filter(records_read.get, sole), key=read.__getitem__, default=None):
            vertex.keys["record_size"] = f"{significant(read[reader] / records_read[reader])} B"
        elif outputs.get(name) and records.get(name) and (len(leaving) == 1 or name in sources):
            size = f"{significant(outputs[name] / records[name])} B"
            is_whole = math.isclose(
                sum(map(carried.__getitem__, leaving)),
                written.get(name, 0),
                rel_tol=_COUNTER_TOLERANCE,
            )
            if is_whole:  # Otherwise the count of records includes a sink's.
                vertex.keys["record_size"] = figure(name, size)
    if len(sources) > 1 and sources <= outputs.keys():
        total = sum(outputs[name] for name in sources)
        for name in sources if total else ():
            graph.vertices[name].keys["share"] = figure(name, significant(outputs[name] / total))
    untimed = []
    for name, vertex in graph.vertices.items():
        handled = outputs.get(name) if name in sources else read.get(name)
        if handled and busy_ms.get(name, 0) >= _MIN_BUSY_MS:
            vertex.keys["capacity"] = rate_text(significant(8000 * handled / busy_ms[name]))
        else:
            untimed.append(name)
    if untimed:
        request.warn(
            f"no capacity limits {listing(untimed)}: the job shows no input or too little busy "
            "time to measure one."
        )


def _counter(metrics: Metrics, key: str) -> dict[str, float]:
    """One counter by task, except where Flink says that some subtasks are missing from it."""
    counts = {
        name: measured(fields, key)
        for name, fields in metrics.items()
        if fields and text_of(fields, f"{key}-complete").lower() != "false"
    }
    return {name: count for name, count in counts.items() if count is not None}


def _copies(edge: Edge, graph: PipelineGraph) -> int:
    replicas = graph.vertices[edge.reader].keys["replicas"]
    return replicas if edge.grouping == "broadcast" and isinstance(replicas, int) else 1


def _split_output(copies: Mapping[Edge, float], guessed: set[Edge]) -> float:
    """Readers mostly get the same records, so the largest stream is taken for the whole output."""
    whole = max(copies.values())
    for edge, size in copies.items():
        fraction = significant(size / whole, 3) if whole else 1
        is_guess = edge in guessed and len(copies) > 1
        edge.fraction = Assumed(fraction, str(edge), _UNSPLIT) if is_guess else fraction
    return whole


def _fit_to_readers(carried: dict[Edge, float], read: Mapping[str, float]) -> set[Edge]:
    """Scale the edges into each reader that got less than its senders count, and return them."""
    scaled: set[Edge] = set()
    for reader, total in read.items():
        entering = [edge for edge in carried if edge.reader == reader]
        sent = sum(carried[edge] for edge in entering)
        if total < sent * (1 - _COUNTER_TOLERANCE):
            carried |= {edge: carried[edge] * total / sent for edge in entering}
            scaled.update(entering)
    return scaled


def _bytes_on_edges(
    edges: list[Edge], read: Mapping[str, float], written: Mapping[str, float]
) -> tuple[dict[Edge, float], set[Edge]]:
    """An edge carries what remains of a counter once the counter's other edges are known.

    If every counter has several unknown edges, one is split evenly. Those edges, and all that
    are derived from them, are returned as guessed.
    """
    # Of equally good counters the first is used, so the readers' come first.
    counters = [(total, [e for e in edges if e.reader == n]) for n, total in read.items()]
    counters += [(total, [e for e in edges if e.sender == n]) for n, total in written.items()]
    carried: dict[Edge, float] = {}
    guessed: set[Edge] = set()
    while True:
        unsolved = [
            (total, group, unknown)
            for total, group in counters
            if (unknown := [edge for edge in group if edge not in carried])
        ]
        if not unsolved:
            return carried, guessed
        # Prefer a counter with one edge, which is exact. A remainder sums the others' errors.
        total, group, unknown = min(unsolved, key=lambda one: (len(one[2]), len(one[1])))
        rest = max(0.0, total - sum(carried.get(edge, 0) for edge in group))
        if len(unknown) > 1 or guessed.intersection(group):
            guessed.update(unknown)
        carried |= dict.fromkeys(unknown, rest / len(unknown))
