"""The operators and streams that an importer found, and the pipeline file made from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from anabranch.formats.importers.draft import Assumed, Commented
from anabranch.formats.importers.request import InputFile, Request
from anabranch.formats.parsing.fields import clean_name
from anabranch.model.errors import InputError, suggest
from anabranch.model.pipeline import MAX_OPERATORS, Grouping

_UNMEASURED = "the file does not say how many bytes leave for each that enters"


@dataclass(eq=False)
class Edge:
    sender: str
    reader: str
    grouping: Grouping | Assumed
    fraction: float | Assumed = 1
    comment: str = ""

    def __str__(self) -> str:
        return f"{self.sender} -> {self.reader}"


@dataclass
class Vertex:
    keys: dict[str, Any]
    """The pipeline file's keys, apart from `inputs`."""
    comment: str = ""


@dataclass
class PipelineGraph:
    name: str
    vertices: dict[str, Vertex] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)


def pipeline_draft(graph: PipelineGraph, source: InputFile, request: Request) -> dict[str, Any]:
    if len(graph.vertices) > MAX_OPERATORS:
        count = len(graph.vertices)
        raise source.error(f"it has {count} operators, and the limit is {MAX_OPERATORS}.")
    cycles = _find_cycles(graph)
    for edge, cycle in cycles.items():
        shown = " -> ".join(cycle)
        if not request.break_cycles:
            raise source.error(
                f"it has a cycle, which a pipeline may not: {shown}. "
                f"Add --break-cycles to leave out {edge}."
            )
        request.warn(f"left out {edge} and its traffic, to break the cycle {shown}.")
    edges = [edge for edge in graph.edges if edge not in cycles]
    _pin(graph, request)
    sources = graph.vertices.keys() - {edge.reader for edge in edges}
    feeding = [name for name in sources if graph.vertices[name].keys.get("share") != 0]
    senders = {edge.sender for edge in edges}
    operators = {}
    for name in _senders_first(graph, edges):
        vertex = graph.vertices[name]
        inputs = [_input(edge) for edge in edges if edge.reader == name]
        keys: dict[str, Any] = ({"inputs": inputs} if inputs else {}) | vertex.keys
        if inputs and name in senders:
            keys.setdefault("selectivity", Assumed(1, name, _UNMEASURED))
        elif name in feeding and len(feeding) > 1:
            keys.setdefault("share", Assumed(1, name, "the file does not give the sources' rates"))
        operators[name] = Commented(keys, vertex.comment)
    return {"name": graph.name, "operators": operators}


def _input(edge: Edge) -> Commented:
    keys: dict[str, Any] = {"from": edge.sender, "grouping": edge.grouping}
    return Commented(
        keys if edge.fraction == 1 else keys | {"fraction": edge.fraction}, edge.comment
    )


def _pin(graph: PipelineGraph, request: Request) -> None:
    for name, node in request.pin.items():
        if clean_name(name) not in graph.vertices:
            raise InputError(f"--pin: {name!r} is not an operator. {suggest(name, graph.vertices)}")
        graph.vertices[clean_name(name)].keys["pin"] = node
    if not any("pin" in vertex.keys for vertex in graph.vertices.values()):
        request.warn(
            "nothing is pinned, so a plan may put sources and sinks anywhere. "
            "Say where the data enters and leaves with --pin OPERATOR=NODE."
        )


def _senders_first(graph: PipelineGraph, edges: list[Edge]) -> Iterator[str]:
    """A topological order. Unlike `graphlib`'s, it keeps the file's order wherever it can."""
    waiting = {name: {e.sender for e in edges if e.reader == name} for name in graph.vertices}
    while waiting:
        ready = next(name for name, senders in waiting.items() if not senders & waiting.keys())
        del waiting[ready]
        yield ready


def _find_cycles(graph: PipelineGraph) -> dict[Edge, list[str]]:
    """Each edge that closes a cycle, with the operators on that cycle.

    The search starts at the sources, so that the edge found is the one that leads upstream.
    """
    leaving: dict[str, list[Edge]] = {name: [] for name in graph.vertices}
    for edge in graph.edges:
        leaving[edge.sender].append(edge)
    readers = {edge.reader for edge in graph.edges}
    seen: set[str] = set()
    cycles: dict[Edge, list[str]] = {}

    def visit(path: list[str]) -> None:
        seen.add(path[-1])
        for edge in leaving[path[-1]]:
            if edge.reader in path:
                cycles[edge] = [*path[path.index(edge.reader) :], edge.reader]
            elif edge.reader not in seen:
                visit([*path, edge.reader])

    for name in sorted(graph.vertices, key=readers.__contains__):
        if name not in seen:
            visit([name])
    return cycles
