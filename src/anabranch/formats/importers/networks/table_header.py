"""What the headings of a table of measurements mean."""

import re
from collections.abc import Sequence
from contextlib import suppress

from anabranch.model import units

SENDER = {"from", "src", "source", "sender", "client", "origin"}
RECEIVER = {"to", "dst", "dest", "destination", "target", "receiver", "server"}
BANDWIDTH = {"bandwidth", "bw", "throughput", "goodput", "bitrate", "rate", "speed", "capacity"}
ROUND_TRIP = {"rtt", "ping", "roundtrip", "trip"}
LATENCY = {"latency", "delay", *ROUND_TRIP}
OUTCOME = {"success", "successful", "succeeded", "ok", "status"}
FAULT = {"error", "failed", "failure"}

_NOT_A_RATE = {"loss", "error", "drop", "retransmit", "std", "stddev", "stdev", "unit", "units"}
_RATE_UNIT = re.compile(
    r"(?<![A-Za-z])((?:[kmgt]i?|kilo|mega|giga|tera)?(?:bits?|bytes?|b))"
    r"(ps|\s*/\s*s(?:ec|econd)?|[_ ](?:per[_ ])?s(?:ec|econd)?)?(?![A-Za-z])",
    re.IGNORECASE,
)


def words(heading: str) -> set[str]:
    """`srcRegion`, `src_region` and `Src region` have the same words."""
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))


def rate_unit_in(text: str) -> str | None:
    """The unit in `bandwidth_gbps`, `Rate (MB/s)` or `bits_per_second`, as `units` spells it."""
    for match in _RATE_UNIT.finditer(re.sub(r"(?<=[a-z]{2})(?=[KMGT]i?[bB])", " ", text)):
        size, per_second = match.groups()
        if per_second:
            return size + (per_second if per_second.lower() == "ps" else "/s")
        if re.fullmatch(r".+bits?", size, re.IGNORECASE):
            return f"{size}/s"
    return None


def seconds_in(heading: str) -> float | None:
    for word in sorted(words(heading) - {"min", "m", "h"}):
        with suppress(ValueError):
            return units.parse_duration(f"1 {word}")
    return None


def is_rate(heading: str) -> bool:
    found = words(heading)
    return bool(found & BANDWIDTH or rate_unit_in(heading)) and not found & _NOT_A_RATE


def rate_columns(header: Sequence[str]) -> list[int]:
    """Prefers a rate received to a rate sent, which also counts data that is still in buffers."""
    columns = [index for index, heading in enumerate(header) if is_rate(heading)]
    received = [i for i in columns if any(w.startswith(("rec", "rx")) for w in words(header[i]))]
    return received or columns


def end_columns(header: Sequence[str]) -> list[tuple[int, int]]:
    """The pairs of columns that may name the two ends, such as `src_host` and `dst_host`."""

    def sides(own: set[str], other: set[str]) -> dict[int, set[str]]:
        found = {index: words(heading) for index, heading in enumerate(header)}
        return {
            index: has - own
            for index, has in found.items()
            if has & own and not has & (other | {"port"}) and not is_rate(header[index])
        }

    senders, receivers = sides(SENDER, RECEIVER), sides(RECEIVER, SENDER)
    pairs = [(sender, receiver) for sender in senders for receiver in receivers]
    return [pair for pair in pairs if senders[pair[0]] == receivers[pair[1]]] or pairs[:1]
