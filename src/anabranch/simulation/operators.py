"""The operators of a simulation: their specs, and the replicas that they start with."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from anabranch.model.key_groups import MOST_OWNERS
from anabranch.model.pipeline import Grouping, Operator, Pipeline
from anabranch.model.placement.loads import Placement, replica_counts
from anabranch.model.placement.plan import Plan
from anabranch.model.trace import Trace
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.protocol.channels.route import Route, upstream_of
from anabranch.protocol.limits import ReplicaLimits
from anabranch.protocol.operator_spec import OperatorSpec
from anabranch.protocol.placement.view import placement_views
from anabranch.protocol.seats import InitialReplica, first_seats
from anabranch.simulation.costs import Need, needs_of

# Names that no file can hold.
_FEEDER, _DRAIN = "{}\0input", "{}\0output"
_BATCHES_WANTED = 40_000
_SHORTEST_BATCH_SECONDS, _LONGEST_BATCH_SECONDS = 0.05, 0.5


@dataclass(frozen=True)
class SimulatedOperator:
    operator: Operator
    spec: OperatorSpec
    seats: list[InitialReplica]
    fractions: list[float] = field(default_factory=list)
    """For each route."""
    trace: Trace | None = None
    is_outside: bool = False
    """It stands for a broker or a database, takes no slot, and uses no link."""
    is_sink: bool = False


def size_range(operator: Operator) -> tuple[int, int]:
    least, most = operator.replicas or (1, 1)
    if any(stream.grouping == "key" for stream in operator.inputs):
        return min(least, MOST_OWNERS), min(most, MOST_OWNERS)
    return least, most


def least_sizes(pipeline: Pipeline) -> dict[str, int]:
    return {name: size_range(operator)[0] for name, operator in pipeline.operators.items()}


def can_scale(pipeline: Pipeline, name: str) -> bool:
    operator = pipeline.operators[name]
    least, most = size_range(operator)
    groupings = {stream.grouping for stream in operator.inputs}
    is_tied = "broadcast" in groupings or ("key" in groupings and pipeline.is_local(name))
    return least < most and not is_tied


def peak_needs(pipeline: Pipeline, traces: Mapping[str, Trace]) -> dict[str, Need]:
    peaks = {name: trace.peak for name, trace in traces.items()}
    return needs_of(pipeline, peaks, least_sizes(pipeline))


def starting_sizes(
    pipeline: Pipeline, traces: Mapping[str, Trace], target_load: float
) -> dict[str, int]:
    """What the first rate needs; or the highest, for an operator that cannot change its size."""
    least = least_sizes(pipeline)
    first = needs_of(pipeline, {name: trace.rates[0] for name, trace in traces.items()}, least)
    peak = peak_needs(pipeline, traces)
    sizes = {}
    for name, operator in pipeline.operators.items():
        need = (first if can_scale(pipeline, name) else peak)[name]
        wanted = math.ceil(need.replicas / target_load - 1e-9)
        sizes[name] = min(max(least[name], wanted), size_range(operator)[1])
    return sizes


def batch_seconds_for(
    pipeline: Pipeline, traces: Mapping[str, Trace], sizes: Mapping[str, int], period: float
) -> float:
    """Coarser batches keep a large simulation quick, and add to the delay that it reports."""
    totals = {name: trace.records_by(trace.seconds) for name, trace in traces.items()}
    seconds = max(trace.seconds for trace in traces.values())
    needs = needs_of(pipeline, totals, sizes)
    busy = sum(max(need.replicas, seconds * sizes[name] / 2) for name, need in needs.items())
    fitting = max(_SHORTEST_BATCH_SECONDS, busy / _BATCHES_WANTED)
    return min(fitting, _LONGEST_BATCH_SECONDS, period / 2)


@dataclass(frozen=True)
class OperatorBuilder:
    pipeline: Pipeline
    traces: Mapping[str, Trace]
    placement: Placement
    plan: Plan | None
    scaling: Scaling | None
    """None under a central policy."""
    batch_seconds: float
    backpressure: bool
    """Without it queues have no bound, as in the slides."""
    moves: bool

    def parts(self) -> dict[str, SimulatedOperator]:
        """A source or a sink that scales gets an outside neighbour, as the protocol needs one."""
        pipeline, plan = self.pipeline, self.plan
        readers: dict[str, list[tuple[Route, float]]] = {name: [] for name in pipeline.operators}
        for name, operator in pipeline.operators.items():
            for stream in operator.inputs:
                even = plan is not None and not can_scale(pipeline, name)
                route = Route(name, stream.grouping, even, pipeline.is_local(name))
                readers[stream.sender].append((route, stream.fraction))
        slices = self._slices()
        ends = [n for n, op in pipeline.operators.items() if not (op.inputs and readers[n])]
        anchored = ends if self.moves else pipeline.operators
        views = (
            placement_views(plan.pipeline, plan.network, self.placement, anchored) if plan else {}
        )
        parts = {}
        for name, operator in pipeline.operators.items():
            upstream = upstream_of((i.sender, i.grouping) for i in operator.inputs)
            out_edges, trace, scales = (
                list(readers[name]),
                self.traces.get(name),
                can_scale(pipeline, name),
            )
            places = [node for node, count in self.placement[name].items() for _ in range(count)]
            if scales and trace:
                route = Route(name, "shuffle", by_node=pipeline.is_local(name))
                feeder = self._outside(_FEEDER.format(name), {}, [route], slices[name], trace)
                parts[feeder.operator.name] = feeder
                upstream, trace = {feeder.operator.name: "shuffle"}, None
            if scales and not out_edges:
                drain = self._outside(_DRAIN.format(name), {name: "shuffle"}, [], 1, None)
                parts[drain.operator.name] = drain
                out_edges = [(Route(drain.operator.name, "shuffle"), 0.0)]
            slice = slices[name]
            if trace:  # What a source reads at once should suit its readers.
                slice = min([slice, *(slices[route.reader] for route, _ in out_edges)])
            sizes = size_range(operator) if scales else (len(places), len(places))
            placement_view = views.get(name)
            moves = bool(placement_view and name in placement_view.movable)
            limits = self._limits(slice, placement_view.round_trip if placement_view else 0.0)
            routes = [route for route, _ in out_edges]
            parts[name] = SimulatedOperator(
                operator,
                OperatorSpec(
                    upstream, routes, self.scaling, scales, limits, None, moves, placement_view
                ),
                first_seats(name, places, sizes, not upstream, pipeline.is_local(name)),
                [fraction for _, fraction in out_edges],
                trace,
                is_sink=not readers[name],
            )
        return parts

    def _outside(
        self,
        name: str,
        upstream: Mapping[str, Grouping],
        routes: list[Route],
        slice: int,
        trace: Trace | None,
    ) -> SimulatedOperator:
        spec = OperatorSpec(upstream, routes, self.scaling, False, self._limits(slice, 0.0))
        seats = first_seats(name, [""], (1, 1), not upstream, False)
        return SimulatedOperator(
            Operator(name), spec, seats, [1.0] * len(routes), trace, is_outside=True
        )

    def _slices(self) -> dict[str, int]:
        """A batch's worth of work, or twice a replica's share of the peak input if that is less."""
        sizes = replica_counts(self.placement)
        peaks = {name: trace.peak for name, trace in self.traces.items()}
        return {
            name: max(
                1, round(self.batch_seconds * need.records / max(need.replicas, sizes[name] / 2))
            )
            for name, need in needs_of(self.pipeline, peaks, sizes).items()
        }

    def _limits(self, slice: int, round_trip: float) -> ReplicaLimits:
        # With room for fewer batches, neighbours would take turns instead of working together.
        window = max(ReplicaLimits.window_seconds, 3 * self.batch_seconds) + round_trip
        # A channel's first credit must last until the next arrives.
        least = ReplicaLimits.least_records + int(slice * round_trip / self.batch_seconds)
        least = least if self.backpressure else 2**40
        return ReplicaLimits(self.batch_seconds, slice, slice, window, least, 2**60, 2**60)
