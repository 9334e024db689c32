"""Cuts sites off as scheduled, and measures how their buffers fill and how they catch up."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anabranch.emulation.fleet.meter import StepCount, growth_of, reported_growth
from anabranch.emulation.fleet.run import SNAPSHOT_SECONDS, FleetRun
from anabranch.emulation.prediction import Prediction
from anabranch.emulation.run import Script, wait
from anabranch.model.placement.outage import ScheduledOutage, SiteOutage

_SETTLE_SECONDS = 2.0
# While all goes well, an operator is up to this much input behind its senders, for each crossing.
_USUAL_LAG_SECONDS = 4 * SNAPSHOT_SECONDS
_TIMEOUT_FACTOR, _TIMEOUT_SECONDS = 3, 60.0


@dataclass(frozen=True)
class OutageTrial:
    """One outage. Times and rates are in the units of the network file."""

    site: str
    start_seconds: float
    """Since the schedule began."""
    outage_seconds: float
    filled: bool
    """Whether the buffer filled. If not, the measured `holds_seconds` is from how fast it grew."""
    redial_seconds: float
    """From the link's return until the site was connected again. No time scale shortens it."""
    predicted: SiteOutage
    measured: SiteOutage
    """Its `catch_up_seconds` is `math.inf` if the site had not caught up when the wait ended."""


def play_outages(
    run: FleetRun,
    schedule: Sequence[ScheduledOutage],
    prediction: Prediction,
    rate_bps: float,
    on_outage: Callable[[OutageTrial], None],
) -> Script:
    yield from run.drain()
    yield from run.offer(rate_bps, 0)
    run.meter.reset()
    yield from wait(_SETTLE_SECONDS)
    usual = {reader: run.meter.rate(StepCount(*reader)) for reader in run.meter.feeders}
    waiting, going = deque(schedule), list[_OpenOutage]()
    began_at = now = time.monotonic()
    while waiting or going:
        seconds = (now - began_at) / run.time_scale
        if waiting and _is_due(waiting[0], going, seconds):
            outage = waiting.popleft()
            predicted = prediction.outage(outage.site, rate_bps, outage.seconds)
            start = seconds if outage.start_seconds is None else outage.start_seconds
            going.append(_OpenOutage(run, outage, start, predicted, usual, rate_bps))
        yield
        run.meter.reset()  # Only the latest statuses are needed, and a schedule may last a day.
        now = time.monotonic()
        for one in list(going):
            if trial := one.advance(now):
                going.remove(one)
                on_outage(trial)


def _is_due(outage: ScheduledOutage, going: Sequence["_OpenOutage"], seconds: float) -> bool:
    if outage.start_seconds is None:
        return not going
    is_down = any(one.is_down for one in going if one.outage.site == outage.site)
    return seconds >= outage.start_seconds and not is_down


class _OpenOutage:
    """An outage from its start until its site has caught up. All of its own times are real."""

    def __init__(
        self,
        run: FleetRun,
        outage: ScheduledOutage,
        start_seconds: float,
        predicted: SiteOutage,
        usual: dict[tuple[int, str], float],
        rate_bps: float,
    ) -> None:
        """`usual` has the records that each operator takes in a second."""
        self._run, self._meter, self._tree = run, run.meter, run.meter.tree
        self.outage, self._start_seconds, self._predicted = outage, start_seconds, predicted
        self._site = self._tree.index[outage.site]
        self._usual, self._rate_bps = usual, rate_bps
        self._sizes: list[tuple[float, float]] = []
        self._dropped = self._meter.uplink(self._site).dropped
        self._full_at = self._back_at = math.inf
        self._redial_seconds: float | None = None
        self._last_sizes = deque[tuple[float, float]](maxlen=6)
        self._others_behind_at = 0.0
        run.links.set_uplink(self._site, is_up=False)
        self._cut_at = time.monotonic()

    @property
    def is_down(self) -> bool:
        return self._back_at == math.inf

    def advance(self, now: float) -> OutageTrial | None:
        time_scale = self._run.time_scale
        if self.is_down:
            self._note_buffer(now)
            if now >= self._cut_at + self.outage.seconds * time_scale:
                self._run.links.set_uplink(self._site, is_up=True)
                self._back_at = time.monotonic()
            return None
        has_caught_up = self._note_backlog(now)
        if self._redial_seconds is None:
            self._note_connection(now, has_caught_up)
        if self._redial_seconds is not None and has_caught_up:
            seconds = max(self._caught_up_at(now) - self._back_at, self._redial_seconds)
            return self._trial(self._unscaled(seconds, self._redial_seconds))
        expected = self._predicted.catch_up_seconds * time_scale + (self._meter.period or 0)
        is_overdue = now > self._back_at + _TIMEOUT_FACTOR * expected + _TIMEOUT_SECONDS
        return self._trial(math.inf) if is_overdue else None

    def _note_buffer(self, now: float) -> None:
        uplink = self._meter.uplink(self._site)
        if uplink.full_in_seconds == 0 or uplink.dropped > self._dropped:
            self._full_at = min(self._full_at, now)
        if now < self._full_at:
            self._sizes.append((now, uplink.unsent_bytes))

    def _note_backlog(self, now: float) -> bool:
        """Returns whether the backlog is gone."""
        size = self._meter.uplink(self._site).unsent_bytes
        is_behind = size > self._planned_bytes(self._site) * SNAPSHOT_SECONDS
        if is_behind and (not self._last_sizes or size != self._last_sizes[-1][1]):
            self._last_sizes.append((now, size))
        if self._is_behind_below():
            self._others_behind_at, is_behind = now, True
        return not is_behind

    def _caught_up_at(self, now: float) -> float:
        """A site reports its buffer only now and then, so the last part is extrapolated."""
        if (growth := growth_of(list(self._last_sizes))) >= 0:
            return now
        at, size = self._last_sizes[-1]
        return min(now, max(at - size / growth, self._others_behind_at))

    def _planned_bytes(self, site: int) -> float:
        return self._run.plan.evaluation.to_parent[site] * self._rate_bps * self._run.scale / 8

    def _note_connection(self, now: float, has_caught_up: bool) -> None:
        """A connection that seems to have lasted counts once the site has caught up."""
        uplink = self._meter.uplink(self._site)
        if uplink.connected and uplink.since:
            seconds = now - self._back_at - (time.time() - uplink.since)
            if seconds > 0 or has_caught_up:
                self._redial_seconds = max(0.0, seconds)

    def _unscaled(self, seconds: float, redial_seconds: float) -> float:
        """A real time to catch up, as it would be without the time scale.

        The redial is not stretched, nor is sending what came in during it. Neither would take
        longer after an outage of full length.
        """
        run, site = self._run, self._tree.sites[self._site]
        sending = seconds - redial_seconds
        if site.when_full == "block" or self._full_at == math.inf:
            outage = self._back_at - self._cut_at
            sending *= outage / (outage + redial_seconds)
        return sending / run.time_scale + seconds - sending

    def _is_behind_below(self) -> bool:
        """A site that blocks has left records with its sources and children, so they count too."""
        meter, below = self._meter, self._tree.subtree(self._site)
        for site in below[1:]:
            if meter.uplink(site).unsent_bytes > self._planned_bytes(site) * _USUAL_LAG_SECONDS:
                return True
        dropped = sum(meter.uplink(site).dropped for site in below[1:])
        for reader, feeders in meter.feeders.items():
            origins = [reader[0], *(one.count.site for one in feeders)]
            if set(origins).issubset(below):
                depths = [self._tree.depths[site] for site in origins]
                lag = _USUAL_LAG_SECONDS * (1 + max(depths) - min(depths))
                if meter.waiting(reader) > self._usual[reader] * lag + dropped + 1:
                    return True
        return False

    def _trial(self, catch_up_seconds: float) -> OutageTrial:
        run, filled = self._run, self._full_at < math.inf
        outbound_bps = max(0.0, 8 * reported_growth(self._sizes) / run.scale)
        holds = (self._full_at - self._cut_at) / run.time_scale
        if not filled and outbound_bps:
            holds = 8 * self._tree.sites[self._site].buffer_bytes / outbound_bps
        measured = SiteOutage(outbound_bps, holds, catch_up_seconds)
        site, seconds = self.outage.site, self.outage.seconds
        redial = math.inf if self._redial_seconds is None else self._redial_seconds
        return OutageTrial(
            site, self._start_seconds, seconds, filled, redial, self._predicted, measured
        )
