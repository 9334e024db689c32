"""Run with `make steps`: how five operators follow a step, and how fast the simulator is."""

import math
import time
from statistics import median

from anabranch.protocol.autoscale.policy import POLICIES, Scaling
from anabranch.simulation.experiment import Experiment
from benchmarks.scaling.chains import as_published, chain, play, trace_of

NAMES, PERIOD, STARTUP, SEEDS = "abcde", 5, 1, 5


def follow(policy, load, seed):
    """Rounds until every operator is at its size, and the largest size as a multiple of it."""
    at, needed = PERIOD * (3 + seed / SEEDS), round(load / Scaling.target_load)
    rounds = 4 if policy == "lookahead" else 16
    trace = trace_of((0, 14), (at, load), (at + rounds * PERIOD, 0))
    result = play(
        NAMES, trace, Scaling(policy, PERIOD), seed=seed, batch_seconds=0.2, **as_published(policy)
    )
    sizes = [(m.time, [m.replicas[name] for name in NAMES]) for m in result.timeline if m.time > at]
    if load > 14:
        arrived = (when for when, now in sizes if min(now) >= load / Scaling.grow_at)
    else:
        arrived = (when for when, now in sizes if max(now) <= math.ceil(load / Scaling.shrink_at))
    seconds = next(arrived, math.inf) - at - STARTUP * (load > 14)
    return -(-seconds // PERIOD), max(max(now) for _, now in sizes) / needed


def speed():
    # At a load of 0.7, a batch of 0.35 s makes two batches a second.
    trial = Experiment(
        chain(NAMES), {"in": trace_of((0, 56), (200, 0))}, Scaling(), batch_seconds=0.35
    )
    began = time.perf_counter()
    trial.run()
    seconds, batches = time.perf_counter() - began, trial.simulator.counters.batches
    print(f"200 s of 5 x 80 replicas, {batches:,} batches: {seconds:.1f} s")


def main():
    speed()
    for policy in POLICIES:
        for load in (56, 3.5):
            rounds, peaks = zip(*(follow(policy, load, seed) for seed in range(SEEDS)), strict=True)
            peak = f"; peak {median(peaks):.2f} times the size needed, {max(peaks):.2f} at most"
            print(f"{policy}, 14 C to {load} C: rounds {sorted(rounds)}{peak * (load > 14)}")
        actions = [
            play(
                NAMES,
                trace_of((0, load), (200, 0)),
                Scaling(policy, PERIOD),
                **as_published(policy),
            ).actions
            for load in (1.0, 1.7)
        ]
        print(f"{policy}, 200 s at 1.0 C and at 1.7 C: {actions} actions", flush=True)


if __name__ == "__main__":
    main()
