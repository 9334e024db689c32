"""A flow that runs on shaped links for as long as a script watches it."""

import contextlib
import itertools
import os
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from anabranch.emulation.namespaces import Namespaces
from anabranch.emulation.stand_ins import SharedRate
from anabranch.emulation.throughput import ThroughputMeter, kept_up
from anabranch.emulation.wiring import Wiring, address_of
from anabranch.emulation.workload import Workload
from anabranch.model.errors import InputError, warn_always
from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import crossings, replica_counts
from anabranch.model.placement.plan import Plan
from anabranch.model.placement.rates import rates_of
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.runtime import processes
from anabranch.runtime.supervisor.attempt import Attempt, Job
from anabranch.runtime.supervisor.deployment import Deployer

MOST_NODES, MOST_REPLICAS = 64, 400
_FLAT = 0.985
_LOOK_SECONDS, _DRAIN_SECONDS = 0.25, 20.0
_SMALL_BATCH_BYTES = 3_000

Script = Iterator[None]
"""It yields whenever it waits."""


@dataclass(frozen=True)
class Trial:
    """Rates are in bits per second, in the units of the network file."""

    offered_bps: float
    sustained_bps: float
    """The input that the slowest operator kept up with."""
    output_bps: float
    """What the sinks received."""
    busy: float
    """The part of this machine's cores that was in use."""

    @property
    def flat(self) -> bool:
        return self.sustained_bps >= _FLAT * self.offered_bps


@contextlib.contextmanager
def new_dial() -> Iterator[SharedRate]:
    if not hasattr(os, "memfd_create"):
        raise InputError("the testbed needs Linux, for its network namespaces.")
    dial = SharedRate(os.memfd_create("dial"))
    try:
        dial.set(0.0)
        yield dial
    finally:
        os.close(dial.descriptor)


class TestbedRun:
    def __init__(
        self,
        plan: Plan,
        workload: Workload,
        dial: SharedRate,
        shape_acks: bool = False,
        scaling: Scaling | None = None,
        also: Iterable[str] = (),
    ) -> None:
        """Without `scaling`, replicas stay as they are. `also` names more nodes to build."""
        deployer = Deployer(workload.stages, *_as_built(plan, workload), scaling, plan)
        deployment, index = deployer.deployment(), plan.network.index
        replicas = deployment.initial_replicas
        used = {replica.node for replica in replicas}
        hosts = [node for node in deployment.nodes if scaling or node.name in used]
        ends = {index[name] for name in (*(node.name for node in hosts), *also)}
        if len(ends) > MOST_NODES or len(replicas) > MOST_REPLICAS:
            raise InputError(
                f"the plan has {len(replicas):,} replicas on {len(ends):,} nodes, and "
                f"the testbed holds {MOST_REPLICAS} on {MOST_NODES}. Try a part of it."
            )
        # A lone node still needs its namespace.
        pairs = frozenset(itertools.permutations(ends, 2)) or frozenset((n, n) for n in ends)
        self.links = Namespaces(Wiring(plan.network, pairs, workload.scale, shape_acks))
        self.links.shared.append(dial.descriptor)
        self.gauge = ThroughputMeter(workload.stages)
        self.last: Trial
        self._deployment = replace(deployment, nodes=hosts)
        self._workload, self._dial = workload, dial
        self._pairs = defaultdict[tuple[str, str], float](float)
        """Real bytes between two addresses for each bit of input, while the plan stands."""
        sizes = replica_counts(plan.placement)
        streams = [] if scaling else rates_of(plan.pipeline, sizes).streams
        for receiver, senders in crossings(streams, plan.network, plan.placement, sizes).items():
            for sender, _, bits in senders:
                self._pairs[address_of(sender), address_of(receiver)] += bits * workload.scale / 8

    def run(self, script: Script) -> None:
        """The script starts when all replicas have."""
        workload = self._workload
        job = Job(
            workload.flow, workload.args, workload.stages, self.links, rewrite=workload.rewrite
        )
        steps = itertools.chain(self._until_started(), script)
        processes.allow_many_sockets()
        with contextlib.closing(self.links), contextlib.suppress(StopIteration):
            self.links.build()
            Attempt(job, self._deployment, self.gauge, None).run(None, (), lambda: next(steps))

    def offer(self, bps: float, seconds: float) -> Script:
        self._dial.set(bps)
        yield from self.wait(seconds)

    def wait(self, seconds: float) -> Script:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            yield

    def measure(self, seconds: float) -> Script:
        """Leaves its result in `last`."""
        gauge, workload, bps = self.gauge, self._workload, self._dial.get()[1]
        gauge.open()
        queues, looked_at = [], 0.0
        for _ in self.wait(seconds):
            if (now := time.monotonic()) > looked_at + _LOOK_SECONDS and self._pairs:
                queues.append((looked_at := now, self.links.queued()))
            yield
        offered = {name: bps * records for name, records in workload.records_per_bit.items()}
        output = 0.0
        for name, stage in workload.stages.items():
            sent = [(gauge.emitted(out.feed.step), sender) for sender, out in stage.in_edges]
            if not stage.out_edges and (records := sum(rate for rate, _ in sent)):
                bits = sum(rate * workload.record_bits[sender] for rate, sender in sent)
                output += gauge.rate(name) * bits / records
        # Credit takes seconds to pass a small excess on one link back to the source.
        record = max(_SMALL_BATCH_BYTES, max(workload.record_bits.values()) / 8)
        on_links = (
            kept_up([(at, sizes[pair]) for at, sizes in queues], bps * part, record)
            for pair, part in self._pairs.items()
        )
        passed = min([gauge.passed(offered), *on_links])
        self.last = Trial(bps, bps * passed, output / workload.scale, gauge.busy)

    def drain(self) -> Script:
        self._dial.set(0.0)
        for _ in self.wait(_DRAIN_SECONDS):
            yield from self.wait(0.3)
            waiting = [one.backlog for one in self.gauge.operators(0).values()]
            if not any(waiting) and not self.links.queued():
                return
        warn_always("the queues did not empty between two trials, so the result may be too low.")

    def _until_started(self) -> Script:
        while len(self.gauge.working) < len(self._deployment.initial_replicas):
            yield


def _as_built(plan: Plan, workload: Workload) -> tuple[Pipeline, Network]:
    """With the workload's groupings and scale, since replicas compare what they measure to it."""
    operators, network, scale = dict(plan.pipeline.operators), plan.network, workload.scale
    for name, operator in operators.items():
        if capacity := operator.capacity:
            capacity = replace(capacity, per_second=capacity.per_second * scale)
        streams = zip(operator.inputs, workload.stages[name].in_edges, strict=True)
        inputs = tuple(replace(one, grouping=edge.grouping) for one, (_, edge) in streams)
        operators[name] = replace(operator, capacity=capacity, inputs=inputs)
    nodes = tuple(
        replace(node, uplink_bps=node.uplink_bps * scale, downlink_bps=node.downlink_bps * scale)
        for node in network.nodes
    )
    bandwidths = array("d", (bps * scale for bps in network.bandwidths))
    return (
        replace(plan.pipeline, operators=operators),
        Network(nodes, bandwidths, {}, network.default_bps * scale),
    )
