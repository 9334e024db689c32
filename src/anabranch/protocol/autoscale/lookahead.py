"""The `lookahead` policy: each replica works out its own part of the size that its pool needs.

docs/autoscaling.md gives the rules and their reasons.
"""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from anabranch.model.errors import counted
from anabranch.model.pipeline import Grouping
from anabranch.protocol.autoscale.forecast import LOOKS_PER_PERIOD, Forecast
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.protocol.autoscale.reporter import PoolReporter
from anabranch.protocol.autoscale.reports import (
    UNLIMITED,
    CapacityReport,
    Demand,
    DemandReport,
    LoadReport,
    PoolSummary,
    ReplicaMetrics,
    differ,
)
from anabranch.protocol.membership import Membership, Phase
from anabranch.protocol.messages import Peer, Send, reporters_among
from anabranch.protocol.route import Route

# In replicas, so that noise in a rate that fits a size exactly does not ask for the next.
_SLACK = 0.05
_CATCH_UP_MARGIN = 1.1
_NEWS, _CHANGE = 0.05, 0.25


def own_part(scaling: Scaling, demand: Demand, outlook: DemandReport) -> int:
    """How many copies the replica of this rank should make, or -1 if it should leave."""
    pool, rank = outlook.pool, outlook.rank
    demand = demand.within(min(pool.onward, pool.hot))
    if pool.is_link_bound:  # Neither a backlog nor the rest of a file can reach more replicas.
        rate = demand.rate / 2 if demand.is_unpaced else demand.rate
        demand = Demand(rate, rate, demand.keep)
    if rank.leavers_ahead < pool.size - pool.most and not pool.starting:
        return -1
    level = max(demand.rate, demand.keep)
    if not pool.capacity:
        return 0 if level else -1
    each = pool.capacity / pool.size
    if demand.rate >= scaling.grow_at * pool.capacity or demand.urgent > pool.capacity:
        needed = max(demand.rate / scaling.target_load, demand.urgent * _CATCH_UP_MARGIN)
        missing = min(math.ceil((needed - pool.capacity) / each - _SLACK), pool.most - pool.size)
        return max(0, missing - rank.copies_ahead)
    if level <= scaling.shrink_at * pool.capacity and not pool.starting:
        surplus = pool.capacity - level / scaling.target_load
        return -(rank.capacity_ahead <= surplus + _SLACK * each)
    return 0


class Lookahead:
    """One replica's share of the policy. A replica of fixed size still passes the figures on."""

    def __init__(
        self,
        scaling: Scaling,
        membership: Membership,
        upstream: Mapping[str, Grouping],
        routes: Sequence[Route],
    ) -> None:
        me = membership.me
        self.reporter = PoolReporter(me, routes, scaling) if me.is_reporter and routes else None
        self.tick_seconds = scaling.period_seconds / (LOOKS_PER_PERIOD if self.reporter else 1)
        self._scaling, self._membership = scaling, membership
        self._upstream = upstream
        self._forecast = None if upstream else Forecast(scaling.period_seconds)
        self._reporters: list[Peer] = []
        self._outflow = Forecast(scaling.period_seconds)
        self._least_demand: Demand | None = None
        self._read = self._emitted = 0
        self._demands: dict[int, Demand] = {}
        self._bound, self._size = math.inf, 1
        self._outlook: DemandReport | None = None
        """The latest, until the replica has changed the pool that it describes."""
        self._reported: dict[int, CapacityReport] = {}
        self._starting = 0
        self._wanted = 0
        self._refused = False
        self.reason = ""
        """For its latest action."""
        self._now = self._retry_at = 0.0
        self._spoken = 0.0
        self._spoke_at = self._changed_at = -math.inf

    def find_reporters(self, predecessors: Mapping[int, Peer]) -> None:
        node = self._membership.me.node
        self._reporters = [
            peer
            for peer in reporters_among(predecessors.values())
            if self._upstream[peer.operator] != "local" or peer.node == node
        ]

    def stop_reporting(self) -> None:
        self.reporter = None

    def note_work(self, records_in: int, records_out: Sequence[int]) -> None:
        self._read += records_in
        self._emitted += sum(records_out)
        if self.reporter:
            self.reporter.note_work(records_in, records_out)

    def receive(self, sender: Peer, message: LoadReport, metrics: ReplicaMetrics) -> list[Send]:
        if isinstance(message, CapacityReport):
            if self.reporter:
                self.reporter.hear(sender, message)
            return []
        self._demands[sender.id] = message.demand
        self._bound, self._size = message.pool.bound, message.pool.size
        # Until the reporter has acknowledged this replica's copies, it may ask for them again.
        is_stale = self._membership.phase is Phase.ANNOUNCING
        self._outlook = None if is_stale and message.rank.copies_ahead < UNLIMITED else message
        if message.wants_answer:
            self._reported.pop(sender.id, None)
        if not self.reporter or not self._membership.is_taking_input:
            return []
        self.reporter.count(self._membership.successors, metrics)
        demand = self._passed_on(metrics)
        return self._speak(
            self._at_least_the_outflow(demand) if demand and demand.is_unpaced else demand
        )

    def tick(self, now: float, due: int, metrics: ReplicaMetrics) -> list[Send]:
        self._now = now
        has_ended = self._membership.phase is Phase.DRAINING
        if not self.reporter or not (self._membership.is_taking_input or has_ended):
            return []
        self.reporter.look(now, self._membership.successors, metrics)
        demand = self._passed_on(metrics)
        if self._forecast:
            demand = self._forecast.look(now, self._read, due, metrics.is_blocked)
            if demand and metrics.capacity:
                demand = demand.within(metrics.capacity)
        if has_ended or (demand and demand.is_unpaced):
            self._watch_outflow(now, metrics)
            demand = self._at_least_the_outflow(None if has_ended else demand)
        if not demand:
            return []
        # A round a period; but one that only corrected a figure must not hold up a real change.
        last = self._changed_at if differ(self._spoken, demand.rate, _CHANGE) else self._spoke_at
        is_due = now - last > self._scaling.period_seconds - self.tick_seconds / 2
        return self._speak(demand) if is_due else []

    def decide(self, metrics: ReplicaMetrics) -> int:
        """How many copies to make, or -1 to leave."""
        if not self._outlook or not self._has_heard_all():
            return 0
        demand = self._demand()
        if demand.is_unpaced and metrics.is_behind and not metrics.is_blocked:
            # While a long queue is worked off here, the source gets no credit and reads nothing.
            demand = replace(demand, rate=max(demand.rate, self._outlook.pool.capacity))
        part = own_part(self._scaling, demand, self._outlook)
        if part:
            self.reason = _reason(self._scaling, demand, self._outlook.pool, part)
        self._refused &= part > 0 or self._outlook.pool.starting > 0
        if part < 0 and metrics.is_behind and demand.rate < self._outlook.pool.onward:
            return 0
        return 0 if self._refused and self._now < self._retry_at else part

    def note_requested(self, copies: int) -> None:
        # A retry will most likely fail again, and counting it would mislead the operators before.
        self._wanted, self._starting = copies, 0 if self._refused else copies

    def note_granted(self, copies: int) -> None:
        self._starting, self._refused = 0, copies < self._wanted
        self._retry_at = self._now + self._scaling.period_seconds / 2
        if copies:
            self._outlook = None

    def report(self, metrics: ReplicaMetrics, scales: bool) -> list[Send]:
        """Tell the reporters before this replica whatever is news to them."""
        membership = self._membership
        permits = UNLIMITED if membership.permits is None else membership.permits
        is_free = scales and (membership.phase is Phase.ACTIVE or self._refused)
        room = permits * (is_free and not metrics.is_releasing_groups)
        is_leaving = metrics.is_releasing_groups
        status = CapacityReport(
            metrics.capacity, room, self._starting, self._refused, is_leaving, *metrics.links
        )
        if self.reporter:
            onward, bottleneck = self.reporter.onward
            status = replace(status, onward=onward, bottleneck=bottleneck)
        total = self._demand().rate if membership.me.is_reporter else 0
        sends = []
        for reporter in self._reporters:
            if total and reporter.id in self._demands:
                # Never none, or a pool that offers nothing for now could not start to.
                share = max(self._demands[reporter.id].rate / total, 1 / len(self._demands) ** 2)
                status = replace(status, share=share)
            if _is_news(self._reported.get(reporter.id), status):
                self._reported[reporter.id] = status
                sends.append(Send(reporter, status))
        return sends

    def _has_heard_all(self) -> bool:
        return bool(self._reporters) and all(peer.id in self._demands for peer in self._reporters)

    def _demand(self) -> Demand:
        nothing = Demand()
        return sum((self._demands.get(peer.id, nothing) for peer in self._reporters), nothing)

    def _passed_on(self, metrics: ReplicaMetrics) -> Demand | None:
        if not self._has_heard_all():
            return None
        demand = self._demand()
        return (replace(demand, keep=math.inf) if metrics.is_behind else demand).within(self._bound)

    def _watch_outflow(self, now: float, metrics: ReplicaMetrics) -> None:
        """Output that waits here is like a file, though no input comes: a count's, for one."""
        assert self.reporter
        sent = self._outflow.look(now, self._emitted - metrics.unsent, 0, metrics.unsent > 0)
        selectivity = self.reporter.selectivity
        self._least_demand = sent.times(self._size / selectivity) if sent and selectivity else None

    def _at_least_the_outflow(self, demand: Demand | None) -> Demand | None:
        known = [one for one in (demand, self._least_demand) if one]
        return max(known, key=lambda one: one.rate, default=None)

    def _speak(self, demand: Demand | None) -> list[Send]:
        sends = self.reporter.speak(demand) if self.reporter and demand else []
        if sends and demand:
            if differ(self._spoken, demand.rate, _CHANGE):
                self._changed_at = self._now
            self._spoken, self._spoke_at = demand.rate, self._now
        return sends


def _reason(scaling: Scaling, demand: Demand, pool: PoolSummary, part: int) -> str:
    size, rate = counted(pool.size, "replica"), demand.rate
    if pool.size > pool.most:
        return f"{size} got no more done than {pool.most}"
    if not pool.capacity:
        return "no records came"
    can = f"{size} can take {pool.capacity:,.0f} records/s"
    if (limit := min(pool.onward, pool.hot)) < rate:
        who = "a hot key lets" if pool.hot < pool.onward else "the steps after it let"
        return f"{can}, and {who} {limit / pool.capacity:.0%} of that through"
    if part > 0 and demand.is_unpaced:
        return f"more input waits, and {can}"
    if part > 0 and rate < scaling.grow_at * pool.capacity:
        return f"a backlog must be worked off, and {can}"
    return f"{can}, and {rate / pool.capacity:.0%} of that is offered"


def _is_news(old: CapacityReport | None, new: CapacityReport) -> bool:
    return (
        old is None
        or (old.room, old.starting, old.refused) != (new.room, new.starting, new.refused)
        or (old.is_leaving, old.full_link) != (new.is_leaving, new.full_link)
        or differ(old.cost, new.cost, _CHANGE)
        or differ(old.capacity, new.capacity, _NEWS)
        or differ(old.onward, new.onward, _NEWS)
        or differ(old.share, new.share, _NEWS)
        or (old.bottleneck != new.bottleneck and new.onward < math.inf)
    )
