"""Nodes and links from another tool, and how they become a network file."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from anabranch.formats.importers.draft import Assumed, Remarked, rate_text, significant
from anabranch.formats.importers.request import Request
from anabranch.model.errors import InputError, counted, listing, suggest

_ASSUMED_SLOTS = 4

Pair = tuple[str, str]


@dataclass(frozen=True)
class Link:
    bps: float
    latency_seconds: float | None = None
    doubt: str = ""
    """Why the bandwidth is an assumption, if it is one."""
    remark: str = ""


@dataclass
class Mesh:
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Whichever of the network file's keys are known."""
    links: dict[Pair, Link] = field(default_factory=dict)
    """By sender and receiver."""
    unmeasured_ways_back: set[Pair] = field(default_factory=set)
    """The links that are assumed to be as fast in the other direction."""


def check_renames(names: Iterable[str], request: Request) -> None:
    known = dict.fromkeys(names)
    for name in request.rename:
        if name not in known:
            raise InputError(f"--rename: {name!r} is not a node. {suggest(name, known)}")


def network_draft(mesh: Mesh, request: Request) -> dict[str, Any]:
    why = "nothing says how many replicas a node holds; set that with --slots"
    nodes = {
        name: {"slots": request.slots or Assumed(_ASSUMED_SLOTS, "every node", why)} | keys
        for name, keys in mesh.nodes.items()
    }
    links, written = [], set()
    for (sender, receiver), link in mesh.links.items():
        if (receiver, sender) in written:
            continue
        is_mirrored = (sender, receiver) in mesh.unmeasured_ways_back
        keys: dict[str, Any] = {"from": sender, "to": receiver}
        owner = f"{sender} -> {receiver}"
        if mesh.links.get((receiver, sender)) == link:
            written.add((sender, receiver))
            keys, owner = {"between": [sender, receiver]}, f"{sender} - {receiver}"
        links.append(_entry(keys, link, owner))
        if is_mirrored:
            back = Link(link.bps, link.latency_seconds, "only the other direction was measured")
            links.append(_entry({"from": receiver, "to": sender}, back, f"{receiver} -> {sender}"))
    if len(parts := _parts(mesh)) > 1:
        apart = "; ".join(listing(part) for part in parts[1:9]) + ("; ..." if parts[9:] else "")
        request.warn(
            f"the network falls into {len(parts)} disconnected parts. No link joins the largest, "
            f"of {counted(len(parts[0]), 'node')}, to: {apart}."
        )
    return {"nodes": nodes, "links": links}


def _entry(keys: dict[str, Any], link: Link, owner: str) -> Remarked:
    rate = rate_text(link.bps)
    keys["bandwidth"] = Assumed(rate, owner, link.doubt) if link.doubt else rate
    if link.latency_seconds:
        keys["latency"] = f"{significant(link.latency_seconds * 1000, 6)} ms"
    return Remarked(keys, link.remark)


def _parts(mesh: Mesh) -> list[list[str]]:
    """The groups of nodes that links join in either direction, the largest first."""
    part_of = {name: [name] for name in mesh.nodes}
    for ends in mesh.links:
        smaller, larger = sorted((part_of[end] for end in ends), key=len)
        if smaller is not larger:
            larger += smaller
            part_of |= dict.fromkeys(smaller, larger)
    return sorted({id(part): part for part in part_of.values()}.values(), key=len, reverse=True)
