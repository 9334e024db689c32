"""Run with `make benchmark`. Each case goes to every solver in turn, on the same core."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks.placement import cases, solvers

PEERS = {"CP Optimizer": solvers.cp_optimizer, "CP-SAT": solvers.cp_sat}
OUR_LIMIT_SECONDS = 10


def race(title, chosen, peers, peer_limit):
    results = {name: [] for name in ("ours", *peers)}
    for index, case in enumerate(chosen):
        print(f"\r{title}: {index + 1} of {len(chosen)}", end="", file=sys.stderr, flush=True)
        results["ours"].append(solvers.ours(case, OUR_LIMIT_SECONDS))
        for peer in peers:
            results[peer].append(PEERS[peer](case, peer_limit))
    print(file=sys.stderr)
    print(f"\n{title}")
    for name, own in results.items():
        seconds = [result.seconds for result in own]
        line = (
            f"  {name:13} proved {sum(r.proved for r in own)} of {len(own)}, "
            f"median {median(seconds):.4f} s, geometric mean {geometric_mean(seconds):.4f} s, "
            f"slowest {max(seconds):.2f} s, {sum(s > 1 for s in seconds)} over 1 s"
        )
        if name != "ours":
            pairs = list(zip(own, results["ours"], strict=True))
            ratio = geometric_mean(peer.seconds / ours.seconds for peer, ours in pairs)
            shares = [
                peer.mst_bps / ours.mst_bps for peer, ours in pairs if peer.mst_bps != ours.mst_bps
            ]
            line += f"; ours is {ratio:,.0f}x as fast"
            line += f"; its MST is {min([*shares, 1]):.1%} to {max([*shares, 1]):.1%} of ours"
        elif chosen[0].best_bps:
            reached = sum(
                r.mst_bps >= c.best_bps * (1 - 1e-9) for r, c in zip(own, chosen, strict=True)
            )
            line += f"; {reached} at the best known MST or above"
        print(line, flush=True)


def whole_command(pipeline, network):
    """The plan, the command's seconds and its peak memory in MB."""
    command = [sys.executable, "-m", "anabranch", "plan", pipeline, network, "--json"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        plan = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return plan, time.perf_counter() - began, usage.ru_maxrss / 1000


def commands(title, count, **shape):
    runs = []
    for index in range(count):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(
                whole_command(*cases.write_generated(f"{title} {index}", Path(folder), **shape))
            )
    plans, seconds, megabytes = zip(*runs, strict=True)
    gaps = [
        f"{p['upper_bound_bps'] / p['mst_bps'] - 1:.1%}"
        for p in plans
        if not p["optimal"] and p["upper_bound_bps"]
    ]
    print(
        f"\n{title}\n  proved {sum(plan['optimal'] for plan in plans)} of {count}, "
        f"median solve {median(plan['solve_seconds'] for plan in plans):.4f} s; whole command: "
        f"median {median(seconds):.2f} s, slowest {max(seconds):.2f} s, "
        f"at most {max(megabytes):.0f} MB; gaps: {', '.join(gaps) or 'none'}",
        flush=True,
    )


def main():
    suites = {
        # First, while this process is small: a child's peak memory starts from its parent's.
        "command": lambda: commands("15 nodes, as a command", 11, size=15),
        "1000": lambda: commands(
            "1,000 nodes, as a command", 11, size=1000, stages=(20, 30), replicas=(20, 100)
        ),
        "paper": lambda: race("paper", cases.known("paper"), list(PEERS), options.peer_limit),
        "families": lambda: [
            race(family, cases.known(family), ["CP-SAT"], options.peer_limit)
            for family in ("dag", "tiers", "uplinks")
        ],
        "fresh": lambda: race(
            "500 fresh paper cases", [cases.generated(f"fresh {i}") for i in range(500)], [], 0
        ),
        "50": lambda: [
            race(
                f"50 nodes, {count} cases",
                [fifty(i) for i in range(count)],
                peers,
                options.peer_limit,
            )
            for count, peers in ((41, []), (3, ["CP-SAT"]))
        ],
    }

    def fifty(index):
        return cases.generated(f"fifty {index}", 50, stages=(10, 15), replicas=(5, 25))

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of: {', '.join(suites)}; default: all")
    parser.add_argument("--peer-limit", type=float, default=20, help="seconds for each case")
    options = parser.parse_args()
    if unknown := set(options.suites) - suites.keys():
        parser.error(f"unknown suite: {', '.join(unknown)}")
    if hasattr(os, "sched_setaffinity"):  # Child processes inherit the one core.
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for name in options.suites or suites:
        suites[name]()


if __name__ == "__main__":
    main()
