"""Run with `make chaos`. Needs Linux, to find a run's processes.

Its tiny caches and short periods cost much CPU time, so on busy cores a job may time out.
"""

import argparse
import itertools
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.chaos.trial import run_trial


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0, help="of the first job")
    options, kills = parser.parse_args(), Counter()
    for jobs in itertools.count(1):
        with tempfile.TemporaryDirectory() as folder:
            left = min(8, options.kills - kills.total())
            kills += run_trial(options.seed + jobs - 1, Path(folder), left)
        print(
            f"{jobs} jobs equal the reference after {kills.total()} kills: {dict(kills)}",
            flush=True,
        )
        if kills.total() >= options.kills:
            return


if __name__ == "__main__":
    main()
