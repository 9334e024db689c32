"""Follows each site's statuses, and works out what waits where and how much gets through."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from anabranch.emulation.throughput import LEAST_RECORDS
from anabranch.flow.stages import Stage
from anabranch.model.placement.plan import Plan
from anabranch.model.placement.site_rules import resolved
from anabranch.model.placement.transfers import by_site
from anabranch.model.site_status import NeighbourStatus
from anabranch.runtime.supervisor.status import RunStatus

_COUNTS = {"": "records_out", "errors": "errors", "late": "late"}
# Records cross in bursts, so a line fitted to a second's reports errs by up to this part of the
# rate. That error falls with the power 1.5 of the time.
_NOISE = 0.4
_LEAST_SAMPLES, _LEAST_SPAN = 3, 1 / 3

TimedValues = Sequence[tuple[float, float]]
SiteOperator = tuple[int, str]


@dataclass(frozen=True)
class StepCount:
    """One of a step's counters in one site."""

    site: int
    step: str
    name: str = "records_in"

    def of(self, status: RunStatus) -> float:
        return float(getattr(status.operators[self.step], self.name))


@dataclass(frozen=True)
class CountedInput:
    """What an operator in one site sends to a reader's replicas in the same site or another."""

    sender: SiteOperator
    count: StepCount
    copies: int


class FleetMeter:
    def __init__(self, plan: Plan, stages: Mapping[str, Stage]) -> None:
        self.tree, self._stages = plan.network.tree, stages
        self.feeders = dict(_feeders(plan, stages))
        """For each operator in each of its sites, senders first."""
        self.latest: dict[int, RunStatus] = {}
        self.period: float | None = None
        """With traces, rates compare the samples with those that are this much later."""
        self._samples: dict[int, list[tuple[float, RunStatus]]] = defaultdict(list)

    def note(self, site: int, status: RunStatus, now: float) -> None:
        self.latest[site] = status
        self._samples[site].append((now, status))

    def reset(self) -> None:
        self._samples.clear()

    def uplink(self, site: int) -> NeighbourStatus:
        return self._neighbour(self.latest[site], self.tree.parents[site])

    def rate(self, count: StepCount) -> float:
        """Records per second since the last reset."""
        return self._growth(count.site, count.of)

    def waiting(self, reader: SiteOperator) -> float:
        """Records that were sent to it, or are due at a source, and that it has not taken."""
        site, name = reader
        own = self.latest[site].operators[name]
        if not self._stages[name].in_edges:
            return own.backlog
        feeders = self.feeders[reader]
        sent = sum(one.copies * one.count.of(self.latest[one.count.site]) for one in feeders)
        return sent - own.records_in if feeders else 0

    def sustained_fraction(
        self,
        offered: Mapping[SiteOperator, float],
        link_bytes: Mapping[tuple[int, int], float],
        seconds: float,
    ) -> float:
        """The least part of its input that any operator took, or any link between sites passed.

        `offered` has the sources' records per second, and `link_bytes` the links' bytes.
        """
        parts: dict[SiteOperator, float] = {}
        for reader, feeders in self.feeders.items():
            due = offered.get(reader, 0.0) + sum(
                one.copies * self.rate(one.count) / (parts[one.sender] or 1) for one in feeders
            )
            if due * seconds >= LEAST_RECORDS:
                parts[reader] = min(1.0, self.rate(StepCount(*reader)) / due)
            else:
                parts[reader] = min((parts[one.sender] for one in feeders), default=1.0)
        # Among many siblings, one that falls behind hardly shows in what their reader takes.
        on_links = (1 - self._unsent_growth(*ends) / size for ends, size in link_bytes.items())
        return min(1.0, max(0.01, min([*parts.values(), *on_links])) + _NOISE / seconds**1.5)

    def _unsent_growth(self, site: int, neighbour: int) -> float:
        return self._growth(site, lambda status: self._neighbour(status, neighbour).unsent_bytes)

    def _neighbour(self, status: RunStatus, neighbour: int) -> NeighbourStatus:
        assert status.site
        return status.site.sites[self.tree.names[neighbour]]

    def _growth(self, site: int, value: Callable[[RunStatus], float]) -> float:
        return growth_of([(at, value(status)) for at, status in self._samples[site]], self.period)


def growth_of(samples: TimedValues, period: float | None = None) -> float:
    """Per second. A value that swings with a `period` is compared with itself a period later."""
    if len(samples) < _LEAST_SAMPLES:
        return 0.0
    times, values = zip(*samples, strict=True)
    if not period or times[-1] < times[0] + period:
        return statistics.linear_regression(times, values).slope
    changes, later = [], 1
    for time, value in samples:
        if (then := time + period) > times[-1]:
            break
        while times[later] < then:
            later += 1
        part = (times[later] - then) / (times[later] - times[later - 1])
        changes.append(values[later] - part * (values[later] - values[later - 1]) - value)
    return float(statistics.median(changes) / period)


def reported_growth(samples: TimedValues) -> float:
    """Per second, of a value that is polled more often than it is reported.

    A repeated value is stale, and a run of them at either end would flatten the line. But if
    all changes fall in a small part of the time, they are a burst, and the repeats are real.
    """
    fresh = [after for before, after in pairwise(samples) if after[1] != before[1]]
    if len(fresh) < _LEAST_SAMPLES:
        return growth_of(samples)
    span = (fresh[-1][0] - fresh[0][0]) / (samples[-1][0] - samples[0][0])
    return growth_of(fresh if span >= _LEAST_SPAN else samples)


def _feeders(
    plan: Plan, stages: Mapping[str, Stage]
) -> Iterator[tuple[SiteOperator, list[CountedInput]]]:
    network = plan.network
    sites = {name: by_site(network, counts) for name, counts in plan.placement.items()}
    operators = resolved(plan.pipeline, network).operators
    for name, stage in stages.items():
        found: dict[int, list[CountedInput]] = {site: [] for site in sites[name]}
        for stream, (sender, edge) in zip(operators[name].inputs, stage.in_edges, strict=True):
            # Provisional results are not counted.
            for origin in sites[sender] if edge.input.side in _COUNTS else ():
                readers = list(found)
                if stream.grouping in ("nearest", "local") or stream.same_site:
                    readers = [site for site in network.tree.way_up(origin) if site in found][:1]
                count = StepCount(origin, edge.input.step, _COUNTS[edge.input.side])
                for site in readers:
                    copies = (
                        sum(sites[name][site].values()) if stream.grouping == "broadcast" else 1
                    )
                    found[site].append(CountedInput((origin, sender), count, copies))
        yield from (((site, name), feeders) for site, feeders in found.items())
