"""Merges measurements between pairs of nodes, which may repeat or fail, into links."""

import unicodedata
from dataclasses import dataclass
from statistics import median

from anabranch.formats.importers.draft import rate_text
from anabranch.formats.importers.networks.graph import Link, NetworkGraph, Pair, check_renames
from anabranch.formats.importers.request import Request
from anabranch.model.errors import InputError, counted, listing

_MAX_LISTED = 20


@dataclass(frozen=True, slots=True)
class LinkSample:
    place: str
    ends: Pair | None
    """The sender and the receiver; None if it failed before they were known."""
    bps: float = 0
    """0 with no `failure` states that there is no link."""
    latency_seconds: float | None = None
    caveat: str = ""
    """Why the rate may not be the link's capacity."""
    failure: str = ""


def merge(measurements: list[LinkSample], request: Request) -> NetworkGraph:
    check_renames((end for one in measurements for end in one.ends or ()), request)
    network = NetworkGraph()
    by_pair: dict[Pair, list[LinkSample]] = {}
    left_out = []
    for one in measurements:
        if not one.ends:
            left_out.append(f"{one.place}: {one.failure}")
            continue
        sender, receiver = (request.rename.get(end, end) for end in one.ends)
        if sender == receiver:
            left_out.append(
                f"{one.place}: both ends are {sender}, and traffic inside a node is free"
            )
            continue
        network.nodes |= {sender: {}, receiver: {}}
        usable = by_pair.setdefault((sender, receiver), [])
        if one.failure:
            left_out.append(f"{one.place}: {sender} -> {receiver}: {one.failure}")
        elif one.bps:
            usable.append(one)
    network.links = {pair: _link(usable) for pair, usable in by_pair.items() if usable}
    if not network.links:
        reasons = "".join(f"\n  {reason}" for reason in left_out[:_MAX_LISTED])
        where = "" if left_out or not measurements else f"{measurements[0].place}: "
        raise InputError(f"{where}no measurement gives a link between two nodes.{reasons}")
    # A direction whose measurement failed is not mirrored: a firewall may really block it.
    network.mirrored = {pair for pair in network.links if pair[::-1] not in by_pair}
    _warn_of_lookalikes(network, request)
    for reason in left_out[:_MAX_LISTED]:
        request.warn(f"left out {reason.rstrip('.')}.")
    if rest := left_out[_MAX_LISTED:]:
        request.warn(f"left out {counted(len(rest), 'more measurement')}.")
    if repeated := [" -> ".join(pair) for pair, usable in by_pair.items() if len(usable) > 1]:
        request.warn(f"took the median of the repeated measurements of {listing(repeated)}.")
    return network


def _warn_of_lookalikes(network: NetworkGraph, request: Request) -> None:
    spellings: dict[str, list[str]] = {}
    for name in network.nodes:
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        spellings.setdefault(key, []).append(name)
    for names in spellings.values():
        if len(names) > 1:
            request.warn(
                f"{listing(map(repr, names))} are taken for different nodes. "
                "If they are one, join them with --rename."
            )


def _link(measurements: list[LinkSample]) -> Link:
    trusted = [one for one in measurements if not one.caveat] or measurements
    rates = [one.bps for one in trusted]
    latencies = [one.latency_seconds for one in trusted if one.latency_seconds is not None]
    comment = ""
    if len(rates) > 1:
        comment = f"median of {len(rates)}, {rate_text(min(rates))} to {rate_text(max(rates))}"
    return Link(median(rates), median(latencies) if latencies else None, trusted[0].caveat, comment)
