"""Figure 2 of Lambert, Guyon and Ibrahim, from their generator. Run with `make figure2`."""

import argparse
import math
from collections import defaultdict
from statistics import geometric_mean, mean

from anabranch import compare
from benchmarks.placement import cases

BASELINES = ["greedy-slots", "greedy-distance", "graph-partitioning"]
STRATEGIES = ["optimal", *BASELINES, "round-robin"]
MEASURES = {
    "MST (Mbit/s)": lambda plan: plan.mst_bps / 1e6,
    "nodes used": lambda plan: plan.nodes_used,
    "traffic between nodes, for each bit of input": lambda plan: plan.evaluation.traffic,
}


def solve(chosen):
    """A pipeline that fits on one node has no finite MST to average, and is left out."""
    rows = [compare(case.pipeline, case.network, strategies=STRATEGIES) for case in chosen]
    return [plans for plans in rows if math.isfinite(plans["optimal"].mst_bps)]


def summarise(title, chosen):
    rows = solve(chosen)
    proved = sum(plans["optimal"].optimal for plans in rows)
    print(
        f"\n{title}: means over the {len(rows)} of {len(chosen)} with a finite MST, {proved} proved"
    )
    print(f"  {'strategy':20}{'Mbit/s':>8}{'nodes':>8}{'traffic':>9}{'optimal is':>12}")
    for strategy in STRATEGIES:
        mst, nodes, traffic = (
            mean(f(plans[strategy]) for plans in rows) for f in MEASURES.values()
        )
        gain = geometric_mean(plans["optimal"].mst_bps / plans[strategy].mst_bps for plans in rows)
        print(f"  {strategy:20}{mst:8.0f}{nodes:8.1f}{traffic:9.2f}{gain:11.1f}x")
    best = geometric_mean(p["optimal"].mst_bps / max(p[s].mst_bps for s in BASELINES) for p in rows)
    print(f"  optimal is {best:.1f}x the best of the paper's three baselines on each case")
    return rows


def draw(rows, path):
    import matplotlib.pyplot as plt

    by_stages = defaultdict(list)
    for plans in rows:
        by_stages[len(plans["optimal"].placement)].append(plans)
    stages = sorted(by_stages)
    figure, panels = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    for panel, (label, measure) in zip(panels, MEASURES.items(), strict=True):
        for strategy, marker in zip(STRATEGIES, "osD^v", strict=True):
            means = [mean(measure(plans[strategy]) for plans in by_stages[n]) for n in stages]
            panel.plot(stages, means, marker=marker, label=strategy)
        panel.set(title=label, xlabel="stages", xticks=stages, ylim=(0, None))
        panel.grid(alpha=0.3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", default="docs/figure2.png")
    options = parser.parse_args()
    rows = summarise("The paper's generator", [cases.generated(f"figure {i}") for i in range(100)])
    draw(rows, options.output)
    summarise("paper.jsonl", cases.known("paper"))
    summarise("uplinks.jsonl", cases.known("uplinks"))
    print(f"\nThe plots are in {options.output}.")


if __name__ == "__main__":
    main()
