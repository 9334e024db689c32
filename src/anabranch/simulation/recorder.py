"""Watches a simulation, and sums it up."""

import math
from collections import Counter
from collections.abc import Callable, Mapping

from anabranch.model.errors import RunError
from anabranch.model.history import Moment, Note, NoteDeduplicator
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import Placement, replica_counts
from anabranch.model.placement.plan import Plan
from anabranch.model.trace import Trace
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.protocol.membership import Phase
from anabranch.simulation.costs import needs_of
from anabranch.simulation.result import OperatorSummary, Simulation
from anabranch.simulation.simulator import Simulator

MAX_SECONDS = 200_000
_STARTING_OR_DONE = (Phase.WAITING, Phase.DEPARTING)
_LEAVING = (Phase.CLOSING, Phase.DRAINING, Phase.DEPARTING)
_LOOKS_PER_SECOND = 4


class Recorder:
    def __init__(
        self,
        simulator: Simulator,
        pipeline: Pipeline,
        traces: Mapping[str, Trace],
        placement: Placement,
        on_moment: Callable[[Moment], None] | None,
    ) -> None:
        self._simulator, self._pipeline, self._traces = simulator, pipeline, traces
        self._sizes, self._on_moment = replica_counts(placement), on_moment
        self._seconds = max(trace.seconds for trace in traces.values())
        self._timeline: list[Moment] = []
        self._notes: list[Note] = []
        self._deduplicator = NoteDeduplicator()
        self._replica_seconds: dict[str, float] = dict.fromkeys(pipeline.operators, 0.0)
        self._peaks = Counter(self._sizes)
        self._under = self._over = 0.0
        self._before = (0, 0)
        self._scaling = [name for name in pipeline.operators if simulator.parts[name].spec.scales]
        simulator.every(1, self._record, first=0)
        simulator.every(1 / _LOOKS_PER_SECOND, self._count_cost)

    def result(self, policy: str, seed: int, batch_seconds: float, plan: Plan | None) -> Simulation:
        simulator, counters = self._simulator, self._simulator.counters
        operators = {
            name: OperatorSummary(
                self._peaks[name],
                replica_seconds / max(simulator.now, 1 / _LOOKS_PER_SECOND),
                counters.duplications[name],
                counters.deletions[name],
                counters.moves[name],
            )
            for name, replica_seconds in self._replica_seconds.items()
        }
        counters.delays.sort()
        return Simulation(
            policy,
            seed,
            simulator.now,
            counters.records_in,
            counters.records_out,
            simulator.tracker.outstanding,
            simulator.tracker.duplicated,
            counters.control_messages,
            sum(self._replica_seconds.values()),
            _percentile(counters.delays, 0.5),
            _percentile(counters.delays, 0.99),
            self._under,
            self._over,
            batch_seconds,
            operators,
            self._notes,
            counters.decisions,
            self._timeline,
            plan,
        )

    def _count_cost(self) -> None:
        """A replica costs from when it gets its slot until it stops taking input."""
        for name in self._replica_seconds:
            phases = [
                actor.replica.membership.phase for actor in self._simulator.actors[name].values()
            ]
            staying = len(phases) - sum(map(phases.count, _LEAVING))
            self._replica_seconds[name] += staying / _LOOKS_PER_SECOND

    def _record(self) -> None:
        simulator, now = self._simulator, self._simulator.now
        if now > 2 * MAX_SECONDS:
            raise RunError(
                f"the backlog is still there {now - self._seconds:,.0f} s after the trace ended. "
                "Lower its peak, or allow more replicas."
            )
        rates = {name: trace.mean(now - 1, now) for name, trace in self._traces.items()}
        load = {
            n: need.replicas for n, need in needs_of(self._pipeline, rates, self._sizes).items()
        }
        speeds = {
            name: [
                actor.speed
                for actor in simulator.actors[name].values()
                if actor.replica.membership.phase not in _STARTING_OR_DONE
            ]
            for name in load
        }
        replicas = {name: len(speeds[name]) for name in load} if now else dict(self._sizes)
        self._peaks |= Counter(replicas)
        for name in self._scaling if 0 < now <= self._seconds else ():
            capacity, share = sum(speeds[name]), 1 / len(self._scaling)
            self._under += share * (capacity < load[name])
            spare = capacity - min(speeds[name], default=math.inf)
            self._over += share * (
                len(speeds[name]) > 1 and spare * Scaling.shrink_at >= load[name]
            )
        counters, (records_out, messages) = simulator.counters, self._before
        self._before = counters.records_out, counters.control_messages
        backlog = simulator.tracker.outstanding + sum(
            source.due(now) for source in simulator.sources
        )
        moment = Moment(
            now,
            replicas,
            backlog,
            load,
            sum(rates.values()),
            counters.records_out - records_out,
            counters.control_messages - messages,
        )
        self._timeline.append(moment)
        self._gather_notes()
        if self._on_moment:
            self._on_moment(moment)

    def _gather_notes(self) -> None:
        actors = (actor for pool in self._simulator.actors.values() for actor in pool.values())
        causes = (one for a in actors if a.peer.is_reporter for one in a.replica.notes.items())
        self._notes += self._deduplicator.new_notes(causes, self._simulator.now)


def _percentile(delays: list[tuple[float, int]], part: float) -> float:
    left = part * sum(records for _, records in delays)
    for seconds, records in delays:
        left -= records
        if left <= 0:
            return seconds
    return 0.0
