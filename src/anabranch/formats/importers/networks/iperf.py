"""`iperf3 --json` and `--json-stream`, as a client or a server saves them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from anabranch.formats.importers.draft import one_line
from anabranch.formats.importers.embedded_json import (
    find_objects,
    items_of,
    measured,
    member,
    text_of,
)
from anabranch.formats.importers.networks.graph import Pair
from anabranch.formats.importers.networks.measurements import LinkSample
from anabranch.formats.importers.request import InputFile, Request
from anabranch.formats.parsing.fields import Field, clean_name

_UDP = "UDP gives no capacity, only what arrived of the rate that was asked for; measure with TCP"
_PACED = "the run was held to a --bitrate or --fq-rate, so the link may carry more"
_SENT = "a server that sends knows only the rate sent; the client's file has the rate received"
# A run that gets less than this share of the rate it was held to was limited by the link.
_REACHED_TARGET = 0.9


def read_iperf(source: InputFile, request: Request) -> list[LinkSample]:
    objects, damaged = find_objects(source)
    runs = [run for run in _runs(objects) if member(run, "start") or member(run, "error")]
    measurements = []
    for number, run in enumerate(runs, 1):
        place = f"{source.name} (run {number})" if len(runs) > 1 else source.name
        measurements += _measurements(run, place, request)
    measurements += [LinkSample(place, None, failure=problem) for place, problem in damaged]
    return measurements or [LinkSample(source.name, None, failure="it holds no whole run")]


def _runs(objects: list[Field]) -> Iterator[Field]:
    """With --json-stream, each part of a run is an event on a line of its own."""
    parts: dict[str, Any] = {}
    for entry in objects:
        event, data = text_of(entry, "event"), member(entry, "data")
        if not event:
            yield entry
            continue
        if event == "start" or (event == "error" and "end" in parts):
            yield replace(entry, value=parts)
            parts = {}
        parts[event] = data and data.value
    if parts:
        yield replace(objects[-1], value=parts)


def _measurements(run: Field, place: str, request: Request) -> list[LinkSample]:
    connections = items_of(run, "start", "connected")
    error = one_line(text_of(run, "error"))
    hosts = [text_of(c, key) for c in connections[:1] for key in ("local_host", "remote_host")]
    if error or not hosts or not all(hosts):
        return [LinkSample(place, None, failure=f"the run failed: {error or 'it never connected'}")]
    # A server that listens on IPv6 sees an IPv4 client under a mapped address.
    local, remote = (clean_name(one_line(host)).removeprefix("::ffff:") for host in hosts)
    at_server = member(run, "start", "accepted_connection") is not None
    client, server = (remote, local) if at_server else (local, remote)
    is_reversed = bool(measured(run, "start", "test_start", "reverse"))
    directions = {"": (server, client) if is_reversed else (client, server)}
    # Before 3.11, --bidir wrote the second direction under the same keys again.
    for suffix in ("_bidir_reverse", "#2"):
        if any(member(run, "end", key + suffix) for key in ("sum", "sum_received")):
            directions[suffix] = server, client
    if text_of(run, "start", "test_start", "protocol").upper() == "UDP":
        request.warn(f"{place} is a UDP run, which gives no capacity; a TCP run replaces it.")
    return [
        _direction(run, suffix, ends, place, at_server and ends[0] == server)
        for suffix, ends in directions.items()
    ]


def _direction(run: Field, suffix: str, ends: Pair, place: str, server_sends: bool) -> LinkSample:
    def rate(key: str) -> float | None:
        return measured(run, "end", key + suffix, "bits_per_second")

    def setting(key: str) -> float:
        return measured(run, "start", "test_start", key) or 0

    # Both limits apply to each stream, and versions differ in where they write them.
    limits = [setting("target_bitrate"), setting("fqrate")]
    limits += [measured(run, "start", key) or 0 for key in ("target_bitrate", "fq_rate")]
    held_to = min(filter(None, limits), default=0) * (setting("num_streams") or 1)
    bps, caveat = rate("sum_received"), ""
    if server_sends and not bps:
        bps, caveat = rate("sum_sent"), _SENT
    if text_of(run, "start", "test_start", "protocol").upper() == "UDP":
        caveat = _UDP
        if bps is None and (sent := rate("sum")):
            bps = sent * max(
                0, 1 - (measured(run, "end", "sum" + suffix, "lost_percent") or 0) / 100
            )
    elif bps and bps >= _REACHED_TARGET * held_to > 0:
        caveat = _PACED
    if not bps:
        failure = "the run did not finish" if bps is None else "the rate received is zero"
        return LinkSample(place, ends, failure=failure)
    return LinkSample(place, ends, bps, caveat=caveat)
