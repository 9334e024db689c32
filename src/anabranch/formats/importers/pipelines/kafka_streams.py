"""Kafka Streams' `Topology.describe()`.

A sub-topology is an operator. Sub-topologies exchange records only through topics, so each topic
is an operator too, which lies on the broker's node.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

from anabranch.formats.importers.draft import Assumed, significant, unique_names
from anabranch.formats.importers.pipelines.graph import Edge, PipelineGraph, Vertex
from anabranch.formats.importers.request import InputFile, Request
from anabranch.model.errors import InputError, counted, listing

HEADING = re.compile(r"\b(Sub-topology|GlobalStore): *(\d+)( for global store)?")

_NODE = re.compile(r"\b(Source|Processor|Sink): ")
_DETAIL = re.compile(r"\((topics|topic|stores|extractor class): *(.*)\)[^)]*$")
_KINDS = {"Source": ("topics",), "Processor": ("stores",), "Sink": ("topic", "extractor class")}
_TOPIC = re.compile(r"[\w.-]+")


@dataclass
class _SubTopology:
    name: str
    is_global: bool
    reads: list[str] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    stores: list[str] = field(default_factory=list)


def read_kafka_streams(source: InputFile, request: Request) -> PipelineGraph:
    parts = _sub_topologies(source)
    written = [topic for part in parts for topic in part.writes]
    for part in parts:
        for pattern in part.patterns:
            part.reads.append(pattern)
            if own := _resembling(pattern, written):
                request.warn(
                    f"the pattern {pattern} is taken for topics from outside. If it also matches "
                    f"{listing(own)}, add that to the inputs of {part.name}."
                )
    topics = list(dict.fromkeys(topic for part in parts for topic in part.reads + part.writes))
    unique = unique_names([part.name for part in parts] + topics)[len(parts) :]
    names = dict(zip(topics, unique, strict=True))
    graph = PipelineGraph(Path(source.name).stem)
    for topic in topics:
        keys: dict[str, object] = {"pin": request.broker} if request.broker else {}
        # A topic passes on all that it receives, so its selectivity is known.
        is_inner = topic in written and any(topic in part.reads for part in parts)
        graph.vertices[names[topic]] = Vertex(
            keys | ({"selectivity": 1} if is_inner else {}), "topic"
        )
    for part in parts:
        _add(part, names, graph)
    slots = counted(len(topics), "slot")
    request.warn(
        f"each topic is an operator, so {request.broker} needs {slots} for them."
        if request.broker
        else f"all traffic goes through the broker, but the topics ({listing(unique)}) are not "
        f"pinned to it. Add --broker NODE; that node needs {slots} for them."
    )
    if stores := [store for part in parts if not part.is_global for store in part.stores]:
        shown = listing(dict.fromkeys(stores))
        request.warn(
            f"left out the changelog traffic of the stores {shown}, which is not described."
        )
    return graph


def _add(part: _SubTopology, names: dict[str, str], graph: PipelineGraph) -> None:
    why = "the description gives neither partitions nor instances"
    comment = "every instance keeps a copy of this global store" if part.is_global else ""
    graph.vertices[part.name] = Vertex({"replicas": Assumed(1, part.name, why)}, comment)
    for topic in dict.fromkeys(part.reads):
        graph.edges.append(Edge(names[topic], part.name, "broadcast" if part.is_global else "key"))
    writes = dict.fromkeys(part.writes)
    for topic in writes:
        edge = Edge(part.name, names[topic], "key")
        if len(writes) > 1:
            why = "a sub-topology's output is taken to split evenly between its topics"
            edge.fraction = Assumed(significant(1 / len(writes)), str(edge), why)
        graph.edges.append(edge)


def _sub_topologies(source: InputFile) -> list[_SubTopology]:
    """A logger may put a prefix before any line, or fold the text into one."""
    parts: dict[str, _SubTopology] = {}
    part = None
    for number, whole in enumerate(source.text.split("\n"), 1):
        for line in whole.split("\\n"):
            place = f"{source.name}:{number}"
            if heading := HEADING.search(line):
                is_global = heading[1] == "GlobalStore" or bool(heading[3])
                name = f"{'global-store' if is_global else 'sub-topology'}-{heading[2]}"
                if name in parts:
                    raise InputError(f"{place}: {heading[0]!r} comes again. Keep one description.")
                part = parts[name] = _SubTopology(name, is_global)
            elif part and (node := _NODE.search(line)):
                _read_node(part, node[1], line, place)
    for part in parts.values():
        if not part.reads and not part.patterns:
            raise source.error(f"{part.name} has no 'Source:' line. Save the whole description.")
    return list(parts.values())


def _read_node(part: _SubTopology, kind: str, line: str, place: str) -> None:
    detail = _DETAIL.search(line)
    if not detail or detail[1] not in _KINDS[kind]:
        raise InputError(
            f"{place}: {line.strip()[:80]!r} lacks its '({_KINDS[kind][0]}: ...)'. "
            "Save the description whole, without wrapping its lines."
        )
    value = detail[2].strip()
    listed = [name.strip() for name in value[1:-1].split(",") if name.strip()]
    is_list = value.startswith("[") and value.endswith("]")
    if kind == "Processor":
        part.stores += listed
    elif detail[1] == "extractor class":
        part.writes.append(f"topics chosen by {part.name}")
    elif kind == "Sink":
        part.writes.append(value)
    elif is_list and all(map(_TOPIC.fullmatch, listed)):
        part.reads += listed
    elif re.fullmatch(r"[\w-]+", value):  # Early releases print a global store's topic bare.
        part.reads.append(value)
    else:
        part.patterns.append(value)


def _resembling(pattern: str, topics: list[str]) -> list[str]:
    """The topics that share the pattern's literal prefix. Running the pattern might never end."""
    start = re.split(r"[^\w-]", pattern.removeprefix("^"), maxsplit=1)[0]
    return [topic for topic in dict.fromkeys(topics) if topic.startswith(start)]
