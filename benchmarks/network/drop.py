"""The link that limits a plan drops to a fifth, and nobody tells the replicas."""

import time
from dataclasses import dataclass, replace
from statistics import mean

from anabranch import Plan, plan
from anabranch.emulation import workload
from anabranch.emulation.run import TestbedRun, shared_rate, wait
from anabranch.model.placement.loads import evaluate, replica_counts
from anabranch.model.placement.rates import rates_of
from anabranch.model.trace import Trace
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.simulation.experiment import Experiment

LOAD, RECORDS_PER_SECOND = 0.9, 2_000


@dataclass(frozen=True)
class Drop:
    before: Plan
    link: tuple[str, str]
    bps: float
    optimum_bps: float
    """Afterwards, with sources and sinks where they are, and no more than is offered."""
    unmoved_bps: float

    @property
    def offered_bps(self):
        return LOAD * self.before.mst_bps


def drop_in(pipeline, network):
    before = plan(pipeline, network)
    fullest = next(load for load in before.evaluation.loads if load.kind == "link")
    sender, receiver = map(network.index.get, fullest.names)
    bandwidths = network.bandwidths[:]
    bandwidths[sender * len(network.nodes) + receiver] = bps = fullest.capacity / 5
    after = replace(network, bandwidths=bandwidths)
    senders = {one.sender for operator in pipeline.operators.values() for one in operator.inputs}
    operators = {
        name: operator
        if operator.inputs and name in senders
        else replace(operator, pin=(), on_each=None, pin_counts=before.placement[name])
        for name, operator in pipeline.operators.items()
    }
    optimum = min(
        plan(replace(pipeline, operators=operators), after).mst_bps, LOAD * before.mst_bps
    )
    return Drop(
        before, fullest.names, bps, optimum, evaluate(pipeline, after, before.placement).mst_bps
    )


def with_record_sizes(pipeline, bits):
    operators = {
        name: one if one.inputs else replace(one, record_bits=bits)
        for name, one in pipeline.operators.items()
    }
    return replace(pipeline, operators=operators)


def simulated(drop, seconds=120, seed=0):
    """For a chain: the input that gets through in the last 20 s, and the number of moves."""
    [source] = drop.before.pipeline.sources
    bits = drop.offered_bps * source.selectivity / RECORDS_PER_SECOND
    pipeline = with_record_sizes(drop.before.pipeline, bits)
    traces = {source.name: Trace((0, 10 + seconds), (RECORDS_PER_SECOND, 0))}
    trial = Experiment(pipeline, traces, Scaling(), plan=drop.before, seed=seed)
    trial.simulator.at(10, lambda: trial.simulator.links.narrow(*drop.link, drop.bps))
    result = trial.run()
    assert (result.lost, result.duplicated) == (0, 0)
    passed = mean(m.throughput for m in result.timeline[seconds - 10 : seconds + 10])
    moves = sum(operator.moves for operator in result.operators.values())
    return [drop.offered_bps * passed / RECORDS_PER_SECOND], moves


def on_the_testbed(drop, spans=((42, 50), (100, 120))):
    """The input whose output reaches the sinks in each span of seconds, and the number of moves."""
    pipeline, passed = drop.before.pipeline, []
    streams = rates_of(pipeline, replica_counts(drop.before.placement)).streams
    senders = {stream.sender for stream in streams}
    output_per_bit = sum(stream.bits for stream in streams if stream.reader not in senders)
    with shared_rate() as input_rate:
        load = workload.synthetic(drop.before, input_rate, drop.before.mst_bps, None)
        run = TestbedRun(drop.before, load, input_rate, scaling=Scaling())

        def script():
            yield from run.offer(drop.offered_bps, 4)
            run.links.narrow(*drop.link, drop.bps)
            dropped_at = time.monotonic()
            for start, end in spans:
                yield from wait(dropped_at + start - time.monotonic())
                yield from run.measure(end - start)
                passed.append(run.last.output_bps / output_per_bit)

        run.run(script())
    moves = sum(run.meter.operators(0)[name].moves for name in load.stages)
    return passed, moves
