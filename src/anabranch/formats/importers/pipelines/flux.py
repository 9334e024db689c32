"""Storm Flux. A component is an operator of the same name, and an executor is a replica."""

from pathlib import Path

from anabranch.formats.importers.draft import Assumed, one_line, significant
from anabranch.formats.importers.pipelines.flux_files import (
    FluxDefinition,
    Keys,
    filled,
    read_definition,
    settings,
)
from anabranch.formats.importers.pipelines.graph import Edge, PipelineGraph, Vertex
from anabranch.formats.importers.request import InputFile, Request
from anabranch.formats.parsing.fields import Field
from anabranch.model.errors import listing, suggest
from anabranch.model.pipeline import MAX_REPLICAS, Grouping

_GROUPINGS: dict[str, Grouping] = {
    "shuffle": "shuffle",
    "none": "shuffle",
    "local_or_shuffle": "shuffle",
    "fields": "key",
    "all": "broadcast",
    "global": "key",
    "direct": "key",
    "custom": "key",
}
_EVEN_SHUFFLE = "topology.disable.loadaware.messaging"

Subscriptions = dict[tuple[str, str, str], str]
"""Flux's grouping type, by sender, stream id and reader. Storm keeps one for each such triple."""


def read_flux(source: InputFile, request: Request) -> PipelineGraph:
    definition = read_definition(source, request)
    if not definition.spouts:
        fix = _missing_includes_hint(definition) or " Convert the Flux file that defines them."
        raise source.error(f"it defines no spouts, so it holds no graph.{fix}")
    for reason in definition.absent:
        request.warn(f"what an include may add is missing: {reason}")
    if both := definition.spouts.keys() & definition.bolts.keys():
        raise source.error(f"{min(both)!r} is both a spout and a bolt. Rename one.")
    subscriptions = _subscriptions(definition)
    readers = {reader for _, _, reader in subscriptions}
    if unused := [name for name in definition.bolts if name not in readers]:
        request.warn(f"left out {listing(unused)}: Flux builds no bolt that has no stream into it.")
    components = definition.spouts | {n: k for n, k in definition.bolts.items() if n in readers}
    name = definition.name and one_line(definition.name.text())
    graph = PipelineGraph(name or Path(source.name).stem)
    graph.vertices = {n: _vertex(keys, definition.config) for n, keys in components.items()}
    subscriptions = {key: kind for key, kind in subscriptions.items() if key[0] in components}
    graph.edges = _edges(subscriptions, graph, request)
    fed = {edge.reader for edge in graph.edges}
    for idle in readers - fed:
        graph.vertices[idle].keys["share"] = 0
        graph.vertices[idle].comment = "no data reaches it, only Storm's own streams"
    _warn_of_uneven_splits(subscriptions, definition.config, request)
    if any("resources" in vertex.keys for vertex in graph.vertices.values()):
        request.warn("operators need memory, so nodes must list it: 'resources: {memory: 4 GiB}'.")
    if with_cpu := [name for name, keys in components.items() if "cpuLoad" in keys]:
        request.warn(f"left out the cpuLoad of {listing(with_cpu)}: each replica takes one slot.")
    return graph


def _missing_includes_hint(definition: FluxDefinition) -> str:
    return "".join(f" That may be because {reason}" for reason in definition.absent)


def _subscriptions(definition: FluxDefinition) -> Subscriptions:
    subscriptions = {}
    known, absent = definition.spouts | definition.bolts, _missing_includes_hint(definition)
    for entry in definition.streams:
        stream = entry.record(("name", "from", "to", "grouping"), ["from", "to", "grouping"])
        grouping = stream["grouping"].record(("type", "streamId", "args", "customClass"), ["type"])
        sender, reader = filled(stream["from"]).name(), filled(stream["to"]).name()
        # Names with two underscores are Storm's own, such as the sender of tick tuples.
        if sender not in known and not sender.startswith("__"):
            problem = f"{sender!r} is not a spout or a bolt. {suggest(sender, known)}"
            raise stream["from"].error(problem + absent)
        if reader not in definition.bolts:
            problem = f"{reader!r} is not a bolt. {suggest(reader, definition.bolts)}"
            raise stream["to"].error(problem + absent)
        stream_id = grouping["streamId"].name() if "streamId" in grouping else "default"
        subscriptions[sender, stream_id, reader] = filled(grouping["type"]).choice(_GROUPINGS)
    return subscriptions


def _vertex(keys: Keys, topology_config: Keys) -> Vertex:
    config = topology_config | settings(keys)
    # An executor with no task is never started, so the number of tasks limits the replicas.
    limits = [
        _stated(keys, "numTasks") or config.get("topology.tasks"),
        config.get("topology.max.task.parallelism"),
    ]
    counts = [filled(count).whole(1, MAX_REPLICAS) for count in limits if count]
    hint = filled(keys["parallelism"]).whole(1, MAX_REPLICAS) if "parallelism" in keys else 1
    vertex = Vertex({"replicas": min([hint, *counts])})
    if vertex.keys["replicas"] < hint:
        vertex.comment = f"its parallelism is {hint}, but it has fewer tasks"
    on_heap = _stated(keys, "onHeapMemoryLoad")
    off_heap = on_heap and _stated(keys, "offHeapMemoryLoad")  # Flux ignores it on its own.
    memory = [
        on_heap or config.get("topology.component.resources.onheap.memory.mb"),
        off_heap or config.get("topology.component.resources.offheap.memory.mb"),
    ]
    if mebibytes := sum(filled(part).number() for part in memory if part):
        vertex.keys["resources"] = {"memory": f"{significant(mebibytes, 9)} MiB"}
    return vertex


def _stated(keys: Keys, key: str) -> Field | None:
    """Flux writes -1 for a value that is not set."""
    return keys[key] if key in keys and keys[key].text().strip() != "-1" else None


def _edges(subscriptions: Subscriptions, graph: PipelineGraph, request: Request) -> list[Edge]:
    streams: dict[str, set[str]] = {}
    for sender, stream_id, _ in subscriptions:
        streams.setdefault(sender, set()).add(stream_id)
    edges = []
    for (sender, stream_id, reader), kind in subscriptions.items():
        edge = Edge(sender, reader, _GROUPINGS[kind])
        if stream_id != "default":
            edge.comment = f"stream {stream_id}"
        if len(streams[sender]) > 1:
            why = "a sender's output is taken to split evenly between its named streams"
            edge.fraction = Assumed(significant(1 / len(streams[sender])), str(edge), why)
        if kind == "local_or_shuffle":
            why = "LOCAL_OR_SHUFFLE is taken for an even split"
            edge.grouping = "local" if request.local else Assumed("shuffle", str(edge), why)
        elif kind in ("direct", "custom"):
            why = "code chooses the readers of a DIRECT or CUSTOM stream, perhaps unevenly"
            edge.grouping = Assumed("key", str(edge), why)
        elif kind == "global" and graph.vertices[reader].keys["replicas"] > 1:
            why = "GLOBAL sends all to one executor, so the plan holds only at a parallelism of 1"
            edge.grouping = Assumed("key", str(edge), why)
        edges.append(edge)
    return edges


def _warn_of_uneven_splits(subscriptions: Subscriptions, config: Keys, request: Request) -> None:
    kinds = set(subscriptions.values())
    if "local_or_shuffle" in kinds and not request.local:
        request.warn(
            "LOCAL_OR_SHUFFLE does not split evenly: tuples stay in their worker if a reader is "
            "there. Add --local to plan these streams with the grouping 'local'."
        )
    is_even = _EVEN_SHUFFLE in config and filled(config[_EVEN_SHUFFLE]).boolean()
    if "shuffle" in kinds and not is_even:
        request.warn(
            "Storm's load-aware SHUFFLE does not split evenly: it prefers near, idle executors. "
            f"Run with '{_EVEN_SHUFFLE}: true', or change the grouping to 'local'."
        )
