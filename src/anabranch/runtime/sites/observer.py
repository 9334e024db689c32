"""Works out a site's status from its exchange, and tells of what changes."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from anabranch.exchange.exchange import Exchange
from anabranch.exchange.logs import size_of
from anabranch.exchange.stored import LogState
from anabranch.model.site_status import NeighbourStatus, SiteStatus
from anabranch.runtime.sites.status import write_status

_RATE_SECONDS, _HELD_SECONDS = 20.0, 3.0
_REPEAT_SECONDS, _MOST_REMEMBERED = 600.0, 2_000


class Observer:
    def __init__(
        self,
        exchange: Exchange,
        state: Path,
        earlier: SiteStatus | None,
        warn: Callable[[str], None],
    ) -> None:
        self._exchange, self._state, self._warn = exchange, state, warn
        before = earlier.sites if earlier else {}
        # A link that was up when the site was killed is known to be down only from now on.
        self._since = {
            name: time.time() if one.connected else one.since for name, one in before.items()
        }
        self._connected: set[str] = set()
        self._problems: dict[str, str] = {}
        self._told: dict[str, float] = {}
        self._sizes: deque[tuple[float, int]] = deque()
        self._oldest: dict[tuple[int, int], float] = {}
        self._written: object = None
        self.set_aside = earlier.set_aside if earlier else 0

    def note_connection(self, neighbour: str) -> None:
        self._since[neighbour] = time.time()
        self._connected.add(neighbour)

    def note_problem(self, neighbour: str | None, problem: str) -> None:
        if neighbour and neighbour not in self._exchange.sending:
            self._problems[neighbour] = problem
        self._tell(f"{neighbour}: {problem}." if neighbour else f"{problem}.")

    def status(self, now: float, is_finished: bool = False) -> SiteStatus:
        """The file is written only if more than the time has changed, so not while idle."""
        exchange, wall = self._exchange, time.time()
        for name in self._connected - exchange.sending.keys():
            self._since[name] = wall
        self._connected = set(exchange.sending)
        oldest, self._oldest = self._oldest, {}
        full_in, logs = self._full_in(now), exchange.logs.outgoing()
        sites = {
            name: self._neighbour(name, logs, oldest, full_in, wall) for name in exchange.neighbours
        }
        taken = (log for log in exchange.logs.all.values() if log.direction == "in")
        names = (name for log in taken for name in exchange.progress.waits_for.get(log.number, ()))
        waiting_for = tuple(dict.fromkeys(names))
        status = SiteStatus(
            exchange.routing.site, True, sites, waiting_for, self.set_aside, is_finished
        )
        # The last item changes when the wall clock is set, so the file's times are written anew.
        timeless = (
            replace(status, sites={}),
            [{**vars(one), "oldest_unsent_seconds": None} for one in sites.values()],
            round((wall - time.monotonic()) / 60),
        )
        if timeless != self._written:
            self._written = timeless
            write_status(self._state, status)
        return status

    def _neighbour(
        self,
        name: str,
        logs: list[LogState],
        oldest: dict[tuple[int, int], float],
        full_in: float | None,
        wall: float,
    ) -> NeighbourStatus:
        exchange = self._exchange
        size = records = 0
        dropped = sum(inlet.dropped for inlet in exchange.states.of_neighbour(name))
        times = []
        for log in logs:
            if cursor := exchange.logs.cursors(log).get(name):
                first = max(cursor.stored, log.first, key=lambda position: position.offset)
                first = cursor.stored if exchange.logs.keeps_rows(log) else first
                size, records = (
                    size + log.end.size - first.size,
                    records + log.end.records - first.records,
                )
                dropped += cursor.dropped + first.records - cursor.stored.records
                if first.offset < log.end.offset:
                    times.append(self._stored_at(log, first.offset, oldest))
        held: dict[str, str] = {}
        if name in self._connected:
            self._problems.pop(name, None)
            outlets = exchange.sending[name].outlets
            held = {
                str(one.log.stream): one.held for one in outlets if one.held and size_of(one.log)
            }
            inlets = exchange.receiving[name].inlets.items()
            held |= {
                str(stream): one.held
                for stream, one in inlets
                if one.held and not one.state.is_closed
            }
        # The root takes a moment to add the steps for a stream that its plan has no place for.
        for stream, reason in (
            held.items() if wall > (self._since.get(name) or 0) + _HELD_SECONDS else ()
        ):
            self._tell(f"{name}: the stream {stream} is held: {reason}.")
        is_finished = exchange.has_finished_with(name)
        return NeighbourStatus(
            name in self._connected,
            self._since.get(name),
            size,
            records,
            max(0.0, wall - min(times)) if times else None,
            dropped,
            full_in if size else None,
            held,
            None if is_finished else self._problems.get(name),
            is_finished,
        )

    def _stored_at(self, log: LogState, offset: int, known: dict[tuple[int, int], float]) -> float:
        key = log.number, offset
        if key not in known:
            entry = self._exchange.logs.entry_after(log, offset)
            known[key] = entry.stored_at if entry else time.time()
        self._oldest[key] = known[key]
        return known[key]

    def _full_in(self, now: float) -> float | None:
        logs = self._exchange.logs
        sizes, used = self._sizes, sum(map(size_of, logs.outgoing()))
        if not used:
            sizes.clear()
        sizes.append((now, used))
        while sizes[0][0] < now - _RATE_SECONDS:
            sizes.popleft()
        room = min(self._exchange.routing.buffer_bytes - used, logs.free_disk)
        if used and min(map(logs.room, logs.outgoing())) <= 0.01 * used:
            return 0.0
        seconds, growth = now - sizes[0][0], used - sizes[0][1]
        is_filling = growth > 0 and seconds > 2 and room < math.inf
        return float(f"{room * seconds / growth:.3g}") if is_filling else None

    def _tell(self, text: str) -> None:
        """A fault that lasts is told again only every ten minutes."""
        now = time.monotonic()
        if now > self._told.get(text, -math.inf) + _REPEAT_SECONDS:
            if len(self._told) >= _MOST_REMEMBERED:
                self._told.clear()
            self._told[text] = now
            self._warn("".join(one if one.isprintable() else "?" for one in text))
