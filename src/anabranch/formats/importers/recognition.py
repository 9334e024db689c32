"""Which format a file is in, and which reader and options go with it."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from anabranch.formats.importers.networks.bandwidth_table import read_table
from anabranch.formats.importers.networks.graphml import read_graphml
from anabranch.formats.importers.networks.iperf import read_iperf
from anabranch.formats.importers.networks.measurements import LinkSample, merge
from anabranch.formats.importers.networks.mesh import network_draft
from anabranch.formats.importers.networks.table_layout import find_layout
from anabranch.formats.importers.pipelines import kafka_streams
from anabranch.formats.importers.pipelines.flink import read_flink
from anabranch.formats.importers.pipelines.flux import read_flux
from anabranch.formats.importers.pipelines.graph import Graph, pipeline_draft
from anabranch.formats.importers.request import InputFile, Request
from anabranch.model.errors import InputError, listing

FLUX, FLINK, KAFKA = "Storm Flux", "Flink", "Kafka Streams"
IPERF, TABLE, GRAPHML = "iperf3", "a bandwidth table", "GraphML"

_PIPELINES: dict[str, Callable[[InputFile, Request], Graph]] = {
    FLUX: read_flux,
    FLINK: read_flink,
    KAFKA: kafka_streams.read_kafka_streams,
}
_MEASUREMENTS: dict[str, Callable[[InputFile, Request], list[LinkSample]]] = {
    IPERF: read_iperf,
    TABLE: read_table,
}
# In order: a Flux file may quote JSON, and anything may be quoted in a comment.
_SIGNS = {
    GRAPHML: re.compile(r"\A\s*(?=<)(?s:.*?)<(\w+:)?graphml\b"),
    FLUX: re.compile(
        r"""(?m)^[ \t]*["']?(spouts|bolts|topologySource|includes)["']?[ \t]*:"""
        r"""|\A\s*\{(?s:.*?)"spouts"\s*:"""
    ),
    FLINK: re.compile(r'"nodes"\s*:\s*\[|"jid"\s*:'),
    IPERF: re.compile(r'"connected"\s*:\s*\[|"test_start"\s*:|"event"\s*:\s*"(start|error)"'),
    KAFKA: kafka_streams.HEADING,
}
_NEAR_MISSES = {
    r'(?m)^[ \t]*"?operators"?\s*:|"operators"\s*:': "it is a pipeline file already.",
    r'(?m)^nodes\s*:|"nodes"\s*:\s*\{': "it is a network file already.",
    r"(?m)^== .* (Plan|Tree) ==": "this EXPLAIN has no JSON. Use EXPLAIN JSON_EXECUTION_PLAN.",
    r'"errors"\s*:\s*\[': "this is an error from Flink's REST API. Check the job's id.",
    r'"jobs"\s*:\s*\[': "this lists Flink's jobs. Fetch one of them, from /jobs/ID.",
    r"Interval +Transfer|(?m:^iperf3: )": "this is iperf's text. Run iperf3 with --json.",
    r"(?m)^graph\s*\[": "this is GML. Use the same network's .graphml file.",
    r"(?m)^(config|components|streams)\s*:": "it defines no spouts, so it holds no graph.",
    r"(?m)\A(\s*[#!].*\n)*\s*[\w.-]+ *=": "this looks like properties. Give it with --properties.",
}
_OPTIONS = {
    "pin": ("--pin", {*_PIPELINES}),
    "break_cycles": ("--break-cycles", {*_PIPELINES}),
    "local": ("--local", {FLUX, FLINK}),
    "properties": ("--properties", {FLUX}),
    "env": ("--env", {FLUX}),
    "broker": ("--broker", {KAFKA}),
    "slots": ("--slots", {*_MEASUREMENTS, GRAPHML}),
    "rename": ("--rename", {*_MEASUREMENTS, GRAPHML}),
    "unit_bps": ("--unit", {TABLE, GRAPHML}),
    "column": ("--column", {TABLE}),
    "default_bps": ("--default-bandwidth", {GRAPHML}),
}


def read_sources(sources: list[InputFile], request: Request) -> tuple[list[str], dict[str, Any]]:
    """The formats that the files are in, and the draft that they make together."""
    known = [(source, kind) for source in sources if (kind := _format_of(source))]
    formats = list(dict.fromkeys(kind for _, kind in known))
    measurements = []
    for source in sources:
        if all(source is not other for other, _ in known):
            # Among many runs of iperf3, one that was killed leaves an empty file or a message.
            if IPERF not in formats or not re.match(r"\s*(\Z|iperf3: |\{)", source.text):
                raise source.error(_why_unknown(source))
            said = repr(source.text.strip()[:80]) if source.text.strip() else "nothing"
            measurements.append(LinkSample(source.name, None, failure=f"the run wrote {said}"))
    for option, (flag, takers) in _OPTIONS.items():
        if getattr(request, option) and takers.isdisjoint(formats):
            request.warn(f"{flag} does not apply to {listing(formats)}, and is ignored.")
    if _MEASUREMENTS.keys() >= set(formats):
        for source, kind in known:
            measurements += _MEASUREMENTS[kind](source, request)
        return formats, network_draft(merge(measurements, request), request)
    source, kind = next(entry for entry in known if entry[1] not in _MEASUREMENTS)
    if len(sources) > 1:
        raise source.error(
            f"this is {kind}, which is converted on its own. Only iperf3 runs and bandwidth "
            "tables can be merged."
        )
    if kind == GRAPHML:
        return formats, network_draft(read_graphml(source, request), request)
    return formats, pipeline_draft(_PIPELINES[kind](source, request), source, request)


def _format_of(source: InputFile) -> str | None:
    for kind, sign in _SIGNS.items():
        if sign.search(source.text):
            return kind
    if re.search(r'(?m)^[ \t]*"?(operators|nodes)"?\s*:|\A\s*[{<]', source.text):
        return None
    with suppress(InputError):
        if find_layout(source):
            return TABLE
    return None


def _why_unknown(source: InputFile) -> str:
    if not source.text.strip():
        return "the file is empty."
    for sign, reason in _NEAR_MISSES.items():
        if re.search(sign, source.text[:100_000]):
            return reason
    return (
        f"this is none of {FLUX}, a Flink plan or job, a {KAFKA} description, iperf3's JSON, "
        f"{GRAPHML} or {TABLE}. A table needs the columns from, to and bandwidth, or the nodes' "
        "names in its first row and column."
    )
