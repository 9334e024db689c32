"""How a site fares with its neighbours, as text and as JSON."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

from rich.table import Table

from anabranch.formats.parsing.fields import FORMAT
from anabranch.model.errors import counted, listing
from anabranch.model.site_status import NeighbourStatus, SiteStatus
from anabranch.model.units import format_long_duration, format_size
from anabranch.report.console import open_console, plain_table, say, show_table

_COLUMNS = ("neighbour", "link", "unsent", "oldest", "full in", "dropped")
_ROWS = 15


def site_data(status: SiteStatus) -> dict[str, Any]:
    return {"format": FORMAT, **dataclasses.asdict(status)}


def show_site(status: SiteStatus) -> None:
    state = (
        "has finished" if status.finished else "is running" if status.running else "is not running"
    )
    say(console := open_console(), f"{status.site} {state}.", "bold")
    show_table(console, neighbour_table(status))
    for line in site_remarks(status):
        say(console, line, "yellow")


def neighbour_table(status: SiteStatus) -> Table:
    rows = [_row(name, one, status.running) for name, one in _neighbours_shown(status)]
    return plain_table(_COLUMNS, rows, numbers=range(2, len(_COLUMNS)))


def site_remarks(status: SiteStatus) -> Iterator[str]:
    shown = _neighbours_shown(status)
    if len(status.sites) > len(shown):
        connected = sum(one.connected for one in status.sites.values())
        yield f"{connected:,} of {len(status.sites):,} are connected; --json lists them all."
    for name, one in shown:
        if one.problem and status.running and not one.finished:
            yield f"{name}: {one.problem}."
        yield from (
            f"{name}: the stream {stream} is held: {why}." for stream, why in one.held.items()
        )
    if any("from a backup" in why for _, one in shown for why in one.held.values()):
        yield "'anabranch accept DIR NEIGHBOUR' lets it go on, with records repeated or missing."
    if status.waiting_for and status.running:
        yield f"Windows wait for {listing(status.waiting_for)}."
    if status.set_aside:
        failed = counted(status.set_aside, "record")
        yield f"{failed} from other sites failed here. 'anabranch failed' lists them."


def _neighbours_shown(status: SiteStatus) -> list[tuple[str, NeighbourStatus]]:
    def rank(pair: tuple[str, NeighbourStatus]) -> tuple[bool, bool, int]:
        return not pair[1].held, pair[1].connected or pair[1].finished, -pair[1].unsent_bytes

    every = list(status.sites.items())
    return every if len(every) <= _ROWS else sorted(every, key=rank)[:_ROWS]


def _row(name: str, one: NeighbourStatus, is_running: bool) -> list[str]:
    link = "finished" if one.finished else "connected"
    if not one.connected and not one.finished:
        away = (
            None if one.since is None else format_long_duration(max(1.0, time.time() - one.since))
        )
        # A site that was killed could not note when its links ended.
        down = "down for" if is_running else "down for up to"
        link = f"{down} {away}" if away else "never connected"
    oldest, full_in = (
        "" if seconds is None else format_long_duration(seconds)
        for seconds in (one.oldest_unsent_seconds, one.full_in_seconds)
    )
    unsent = format_size(one.unsent_bytes) if one.unsent_bytes else "0"
    return [
        name,
        link,
        unsent,
        oldest,
        "full" if one.full_in_seconds == 0 else full_in,
        f"{one.dropped:,}",
    ]
