"""GraphML, with the attributes of the Internet Topology Zoo."""

import re
from collections import Counter
from xml.etree import ElementTree

from anabranch.formats.importers.draft import unique_names
from anabranch.formats.importers.networks.graph import Link, NetworkGraph, Pair, check_renames
from anabranch.formats.importers.request import InputFile, Request
from anabranch.formats.parsing.fields import Field
from anabranch.model import units
from anabranch.model.errors import InputError, Origin, counted, listing

Element = ElementTree.Element

_PREFIXES = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_DEFAULTED = "the file gives no speed, so it is --default-bandwidth"


def read_graphml(source: InputFile, request: Request) -> NetworkGraph:
    root = _parse(source)
    graphs = root.findall("{*}graph")
    if len(graphs) != 1:
        raise source.error(f"it holds {counted(len(graphs), 'graph')}. Save exactly one.")
    keys, network = root.findall("{*}key"), NetworkGraph()
    names = _add_nodes(graphs[0], keys, network, source, request)
    speeds: dict[Pair, list[float | None]] = {}
    unknown, loops = [], []
    for edge in graphs[0].iterfind(".//{*}edge"):
        ids = edge.get("source"), edge.get("target")
        if missing := [end for end in ids if end not in names]:
            raise source.error(f"an edge ends at {missing[0]!r}, which is no node's id.")
        sender, receiver = (names[end] for end in ids)
        if sender == receiver:
            loops.append(sender)
            continue
        title = f"{sender} - {receiver}"
        bps = _speed(_attributes(edge, "edge", keys), Origin(f"{source.name}: {title}"), request)
        if bps is None and not request.default_bps:
            unknown.append(title)
            continue
        by_default = "true" if graphs[0].get("edgedefault") == "directed" else "false"
        speeds.setdefault((sender, receiver), []).append(bps)
        if edge.get("directed", by_default) not in ("true", "1"):
            speeds.setdefault((receiver, sender), []).append(bps)
    if unknown:
        problem = (
            f"{counted(len(unknown), 'link')} with no speed: {listing(unknown, most=30)}. "
            "Give them one with --default-bandwidth, such as '1 Gbit/s'."
        )
        if not speeds:
            raise source.error(f"it has only {problem}")
        request.warn(f"left out {problem}")
    if loops:
        request.warn(f"left out the links from a node to itself at {listing(loops)}.")
    if graphs[0].find(".//{*}hyperedge") is not None:
        request.warn("left out the <hyperedge> elements: a link has two ends.")
    network.links = {pair: _link(parallel, request) for pair, parallel in speeds.items()}
    if summed := {" - ".join(sorted(pair)): 0 for pair in speeds if len(speeds[pair]) > 1}:
        request.warn(f"added up the parallel links of {listing(summed)}.")
    return network


def _parse(source: InputFile) -> Element:
    if "<!ENTITY" in source.text:
        raise source.error("it defines XML entities, which can expand without limit. Remove them.")
    try:
        return ElementTree.fromstring(source.text.lstrip())
    except ElementTree.ParseError as error:
        line = error.position[0] + source.text[: -len(source.text.lstrip())].count("\n")
        reason = str(error).partition(":")[0]
        raise InputError(f"{source.name}:{line}: this is not valid XML: {reason}.") from None


def _attributes(element: Element, kind: str, keys: list[Element]) -> dict[str | None, str]:
    """An element's data by name. The file refers to each name by the id of a `<key>`."""
    names = {key.get("id"): key.get("attr.name", key.get("id")) for key in keys}
    own_keys = [key for key in keys if key.get("for", "all") in (kind, "all")]
    found = {names[key.get("id")]: key.findtext("{*}default") or "" for key in own_keys}
    for data in element.findall("{*}data"):
        found[names.get(data.get("key"), data.get("key"))] = data.text or ""
        if drawn := data.findtext(".//{*}NodeLabel"):  # yEd keeps a label in its drawing.
            found["label"] = drawn
    return {name: text.strip() for name, text in found.items() if text.strip()}


def _add_nodes(
    graph: Element, keys: list[Element], network: NetworkGraph, source: InputFile, request: Request
) -> dict[str | None, str]:
    """Returns the nodes' names by id."""
    elements = graph.findall(".//{*}node")
    ids = [element.get("id") for element in elements]
    if None in ids or len(set(ids)) < len(ids):
        raise source.error("a node's id is missing or repeated. Give each its own.")
    found = [_attributes(element, "node", keys) for element in elements]
    labels = [
        data.get("label") or data.get("name") or str(i) for i, data in zip(ids, found, strict=True)
    ]
    names = unique_names(labels)
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        shown = listing(map(repr, repeated))
        request.warn(f"several nodes have the labels {shown}, so the later ones are numbered.")
    check_renames(names, request)
    names = [request.rename.get(name, name) for name in names]
    for name, data in zip(names, found, strict=True):
        node = network.nodes.setdefault(name, {})
        if data.get("hyperedge") in ("1", "true"):  # The Zoo's name for a junction of lines.
            node["slots"] = 0
        if data.get("Internal") in ("0", "false"):
            node["labels"] = ["external"]
    return dict(zip(ids, names, strict=True))


def _speed(data: dict[str | None, str], origin: Origin, request: Request) -> float | None:
    def value(name: str) -> Field:
        return Field(data[name], (name,), origin)

    if "LinkSpeedRaw" in data and data["LinkSpeedRaw"].lower() != "nan":
        return value("LinkSpeedRaw").number() or None
    prefix = data.get("LinkSpeedUnits", "?").upper()
    # The Zoo also has ranges such as `34-45`, which are not used.
    if re.fullmatch(r"\d+(\.\d+)?", data.get("LinkSpeed", "")) and prefix in _PREFIXES:
        return value("LinkSpeed").number() * _PREFIXES[prefix] or None
    if "bandwidth" not in data:
        return None
    number, unit = value("bandwidth").parsed(units.split_quantity)
    if not unit and not request.unit_bps:
        raise value("bandwidth").error(f"{data['bandwidth']!r} has no unit. Give one with --unit.")
    bps = value("bandwidth").parsed(units.parse_rate) if unit else number * (request.unit_bps or 0)
    return bps or None


def _link(speeds: list[float | None], request: Request) -> Link:
    return Link(
        sum(bps or request.default_bps or 0 for bps in speeds),
        caveat=_DEFAULTED if None in speeds else "",
        comment=f"{len(speeds)} parallel links" if len(speeds) > 1 else "",
    )
