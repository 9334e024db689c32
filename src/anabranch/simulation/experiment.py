"""A simulation that is set up and has not run yet, so that faults can be scheduled in it."""

from collections.abc import Callable, Mapping

from anabranch.model.errors import NoPlacementError, counted
from anabranch.model.history import Moment
from anabranch.model.network import Node
from anabranch.model.pipeline import MAX_REPLICAS, Pipeline
from anabranch.model.placement.plan import Plan
from anabranch.model.trace import Trace
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.simulation.central import CentralPolicy, Controller
from anabranch.simulation.links import Links
from anabranch.simulation.operators import (
    OperatorBuilder,
    batch_seconds_for,
    least_sizes,
    starting_sizes,
)
from anabranch.simulation.recorder import Recorder
from anabranch.simulation.result import Simulation
from anabranch.simulation.simulator import Simulator

_ONLY_NODE = "local"


class Experiment:
    def __init__(
        self,
        pipeline: Pipeline,
        traces: Mapping[str, Trace],
        policy: Scaling | CentralPolicy,
        *,
        plan: Plan | None = None,
        slots: int | None = None,
        seed: int = 0,
        batch_seconds: float | None = None,
        backpressure: bool = True,
        moves: bool = True,
        on_moment: Callable[[Moment], None] | None = None,
    ) -> None:
        """`traces` are by source. Without a plan, one node holds everything."""
        scaling = policy if isinstance(policy, Scaling) else None
        period = policy.period_seconds if isinstance(policy, Scaling) else policy.interval
        sizes = starting_sizes(pipeline, traces, policy.target_load)
        if plan:
            placement, nodes = plan.placement, plan.network.nodes
        else:
            sizes = _within(slots, sizes, pipeline)
            placement = {name: {_ONLY_NODE: size} for name, size in sizes.items()}
            nodes = (Node(_ONLY_NODE, slots or MAX_REPLICAS * len(sizes)),)
        batch_seconds = batch_seconds or batch_seconds_for(pipeline, traces, sizes, period)
        builder = OperatorBuilder(
            pipeline, traces, placement, plan, scaling, batch_seconds, backpressure, moves
        )
        operators = builder.operators()
        self.simulator = Simulator(
            operators, nodes, Links(plan.network) if plan else None, batch_seconds, seed
        )
        self._recorder = Recorder(self.simulator, pipeline, traces, placement, on_moment)
        if isinstance(policy, CentralPolicy):
            Controller(policy, self.simulator, pipeline, traces)
        name = scaling.policy if scaling else type(policy).__name__.lower()
        self._facts = name, seed, batch_seconds, plan

    def run(self) -> Simulation:
        self.simulator.run()
        return self._recorder.result(*self._facts)


def _within(slots: int | None, sizes: dict[str, int], pipeline: Pipeline) -> dict[str, int]:
    """Where slots are short, every operator gets the same part of what it needs above its least."""
    if slots is None or sum(sizes.values()) <= slots:
        return sizes
    least = least_sizes(pipeline)
    needed = sum(least.values())
    if slots < needed:
        raise NoPlacementError(
            f"the pipeline has at least {counted(needed, 'replica')} and {counted(slots, 'slot')}. "
            f"Give it {needed} or more."
        )
    part = (slots - needed) / (sum(sizes.values()) - needed)
    return {name: least[name] + int(part * (size - least[name])) for name, size in sizes.items()}
