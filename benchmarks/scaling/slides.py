"""The simulation of Belkhiria and Tedeschi, with `lookahead` beside it. Run with `make slides`.

The slides give no load curve or number of operators, so these are ours. A step is a second.
"""

import argparse
import math
from statistics import mean

from anabranch.protocol.autoscale.policy import POLICIES, Scaling
from benchmarks.scaling.chains import C, as_published, play, trace_of

NAMES, STEPS, PERIOD = "abcde", 200, 5


def load_at(step):
    """Two humps, from 2 C to 14 C."""
    return 8 - 6 * math.cos(2 * math.pi * step / 100)


def draw(results, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(
        4, 2, figsize=(11, 9), sharex=True, sharey="row", layout="constrained"
    )
    for column, (policy, result) in zip(panels.T, results.items(), strict=True):
        moments = result.timeline[1 : STEPS + 1]
        times = [moment.time for moment in moments]
        each, total, throughput, messages = column
        needed = [moment.load["a"] / Scaling.target_load for moment in moments]
        for name in NAMES:
            each.step(times, [m.replicas[name] for m in moments], linewidth=1, label=name)
        each.plot(times, needed, "k--", label="load / rC")
        total.step(
            times, [sum(m.replicas[name] for name in NAMES) for m in moments], label="replicas"
        )
        total.plot(times, [len(NAMES) * size for size in needed], "k--", label="load / rC")
        throughput.plot(times, [moment.throughput for moment in moments], label="obtained")
        throughput.plot(times, [moment.offered for moment in moments], "k--", label="ideal")
        messages.bar(times, [moment.control_messages for moment in moments], width=1)
        each.set_title(policy)
        messages.set_xlabel("step")
        for panel in column:
            panel.grid(alpha=0.3)
    labels = "replicas of each operator", "replicas in all", "records/s", "control messages"
    for panel, label in zip(panels[:, 0], labels, strict=True):
        panel.set_ylabel(label)
    for panel in panels[:3, 1]:
        panel.legend(loc="upper right", ncols=3, fontsize="small")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="docs/slides.png")
    options = parser.parse_args()
    trace = trace_of(*((step, load_at(step)) for step in range(STEPS + 1)))
    results = {
        policy: play(
            NAMES,
            trace,
            Scaling(policy, PERIOD, 0.7, 0.8, 0.6),
            batch_seconds=0.1,
            **as_published(policy),
        )
        for policy in reversed(POLICIES)
    }
    print(f"C = {C}, r = 0.7, thresholds 0.8 and 0.6, a decision every {PERIOD} of {STEPS} steps")
    for policy, result in results.items():
        moments = result.timeline[1 : STEPS + 1]
        error = mean(abs(m.throughput - m.offered) for m in moments) / mean(
            m.offered for m in moments
        )
        print(
            f"{policy:14} {result.replica_seconds:7,.0f} replica-steps, throughput {error:.0%} off "
            f"the ideal, p99 delay {result.p99_delay_seconds:.1f}, {result.actions:,} actions, "
            f"{result.control_messages:,} control messages for {result.records_in:,} records"
        )
    draw(results, options.output)
    print(f"The plots are in {options.output}.")


if __name__ == "__main__":
    main()
