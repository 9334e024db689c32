"""Run with `make network`, on a machine that does nothing else."""

import argparse
import itertools
import math
import os
from pathlib import Path
from statistics import geometric_mean, mean, median

from anabranch import compare, plan, testbed
from benchmarks.network import drop, figure1c, fleets, growth
from benchmarks.placement import cases

ROOT = Path(__file__).parents[2]
BASELINES = ["greedy-slots", "greedy-distance", "graph-partitioning"]
OTHER_FAMILIES = ("dag", "tiers", "uplinks")


def accuracy():
    """Beside `optimal` runs the paper's baseline that is predicted to do best on the case."""
    others = [case for family in OTHER_FAMILIES for case in cases.known(family)[:2]]
    parts, gains = [], []
    for case in [*cases.known("paper")[:10], *others]:
        plans = compare(case.pipeline, case.network, strategies=["optimal", *BASELINES])
        measured = []
        for name in ("optimal", max(BASELINES, key=lambda name: plans[name].mst_bps)):
            result = testbed(case.pipeline, case.network, plan=plans[name])
            measured.append(result.measured_mst_bps)
            parts.append(result.measured_mst_bps / result.predicted_mst_bps)
            busy = max(trial.busy for trial in result.trials)
            print(
                f"{case.name:10} {name:19} predicted {result.predicted_mst_bps / 1e6:8.2f} Mbit/s, "
                f"measured {parts[-1]:.3f} of it; {len(result.trials)} trials, cores {busy:.0%} "
                f"busy, limited by a {plans[name].bottleneck.kind}",
                flush=True,
            )
        gains += [measured[0] / measured[1]] * case.name.startswith("paper")
    close = sum(abs(part - 1) <= 0.1 for part in parts)
    print(f"{close} of {len(parts)} within 10%: median {median(parts):.3f}, least {min(parts):.3f}")
    print(f"optimal: {geometric_mean(gains):.1f}x the best baseline, least {min(gains):.1f}x")


def fresh_cases(count):
    """From the paper's generator, but none that fits on one node."""
    found = filter(_is_limited, (cases.generated(f"drop-{n}") for n in itertools.count()))
    return [next(found) for _ in range(count)]


def _is_limited(case):
    return math.isfinite(plan(case.pipeline, case.network).mst_bps)


def recover(play, count):
    """`play` gives a rate for each span of time that it measures."""
    rows = []
    for case in fresh_cases(count):
        one = drop.drop_in(case.pipeline, case.network)
        rates, moves = play(one)
        rows.append([bps / one.optimum_bps for bps in rates])
        shown = ", then ".join(f"{part:.2f}" for part in rows[-1])
        unmoved = one.unmoved_bps / one.optimum_bps
        print(f"{case.name}: {shown} after {moves} moves; {unmoved:.2f} without", flush=True)
    for parts in zip(*rows, strict=True):
        good = sum(part >= 0.8 for part in parts)
        print(f"{good} of {count} at 80%: median {median(parts):.2f}, least {min(parts):.2f}")


def grow(play, count):
    loads = [growth.growth_on(case.network) for case in cases.known("paper")[:count]]
    for choice in growth.CHOICES:
        parts = [play(one, choice) / one.top_bps for one in loads]
        print(f"{choice}: {mean(parts):.2f} of the load passes, least {min(parts):.2f}", flush=True)


SUITES = {
    "drop": lambda: recover(drop.simulated, 50),
    "growth": lambda: grow(growth.simulated, 20),
    "real-drop": lambda: recover(drop.on_the_testbed, 5),
    "real-growth": lambda: grow(growth.on_the_testbed, 3),
    "accuracy": accuracy,
    "fleets": fleets.outages,
    "short-outages": fleets.short_outages,
    "compressed": fleets.compressed,
    "link-trace": fleets.traced,
    "figure1c": lambda: figure1c.draw(ROOT / "docs/figure1c.png"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(SUITES)}; default: all")
    chosen = parser.parse_args().suites or SUITES
    if unknown := set(chosen) - SUITES.keys():
        parser.error(f"unknown suite: {', '.join(unknown)}")
    os.environ["PYTHONPATH"] = os.fspath(ROOT)  # The workers import `growth` too.
    for name in chosen:
        print(f"\n{name}", flush=True)
        SUITES[name]()


if __name__ == "__main__":
    main()
