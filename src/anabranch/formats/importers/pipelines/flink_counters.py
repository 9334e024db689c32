"""Selectivities, fractions and capacities from the counters of a Flink job.

Flink counts only the bytes between its own tasks, so a source reads none and a sink writes none.
A task's counters sum over its subtasks and its streams, and count every copy of a broadcast.
"""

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
    records = _counter(metrics, "write-records")
    busy_ms = _counter(metrics, "accumulated-busy-time")
    sources = graph.vertices.keys() - {edge.reader for edge in graph.edges}
    outputs = {}
    for name, vertex in graph.vertices.items():
        leaving = [edge for edge in graph.edges if edge.sender == name]
        if leaving and name in written:
            copies = {edge: carried[edge] / _copies(edge, graph) for edge in leaving}
            outputs[name] = _split_output(copies, guessed)
        if name in outputs and name not in sources and read.get(name):
            vertex.keys["selectivity"] = significant(outputs[name] / read[name])
        if outputs.get(name) and records.get(name) and (len(leaving) == 1 or name in sources):
            vertex.keys["record_size"] = f"{significant(outputs[name] / records[name])} B"
    if len(sources) > 1 and sources <= outputs.keys():
        total = sum(outputs[name] for name in sources)
        for name in sources if total else ():
            graph.vertices[name].keys["share"] = significant(outputs[name] / total)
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
        edge.fraction = Assumed(fraction, str(edge), _UNSPLIT) if edge in guessed else fraction
    return whole


def _bytes_on_edges(
    edges: list[Edge], read: Mapping[str, float], written: Mapping[str, float]
) -> tuple[dict[Edge, float], set[Edge]]:
    """An edge carries what remains of a counter once the counter's other edges are known.

    If every counter has several unknown edges, one is split evenly. Those edges, and all that
    are derived from them, are returned as guessed.
    """
    counters = [(total, [e for e in edges if e.sender == n]) for n, total in written.items()]
    counters += [(total, [e for e in edges if e.reader == n]) for n, total in read.items()]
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
