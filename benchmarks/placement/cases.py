"""The generator of Lambert, Guyon and Ibrahim (section 4.2), and the cases with known answers."""

import json
import random
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from anabranch import Network, Pipeline, load_network, load_pipeline

KNOWN = Path(__file__).parents[2] / "tests" / "cases"


@dataclass(frozen=True)
class Case:
    name: str
    pipeline: Pipeline
    network: Network
    best_bps: float | None = None


def known(family):
    rows = map(json.loads, (KNOWN / f"{family}.jsonl").read_text().splitlines())
    return [
        Case(
            r["name"],
            load_pipeline(r["pipeline"]),
            load_network(r["network"]),
            r["best_mbps"] * 1e6,
        )
        for r in rows
    ]


def chain(rng, stages=(5, 10), replicas=(2, 10)):
    """The end stages have one replica; a stage is as likely to shrink data as to grow it."""
    count = rng.randint(*stages)
    operators = {"s0": {}}
    for stage in range(1, count):
        operators[f"s{stage}"] = {
            "inputs": [f"s{stage - 1}"],
            "replicas": 1 if stage == count - 1 else rng.randint(*replicas),
            "selectivity": round(rng.uniform(*rng.choice([(1 / 3, 1), (1, 3)])), 3),
        }
    return {"operators": operators}


def platform(rng, size):
    """Each node's slots, and each pair's bandwidth in Mbit/s."""
    nodes = {f"n{index}": {"slots": rng.randint(5, 10)} for index in range(size)}
    return nodes, {pair: round(rng.uniform(10, 100), 1) for pair in combinations(nodes, 2)}


def generated(name, size=15, **shape):
    """The name is the seed."""
    rng = random.Random(name)
    pipeline = chain(rng, **shape)
    nodes, bandwidths = platform(rng, size)
    links = [{"between": pair, "bandwidth": f"{mbps} Mbit/s"} for pair, mbps in bandwidths.items()]
    return Case(name, load_pipeline(pipeline), load_network({"nodes": nodes, "links": links}))


def write_generated(name, folder, size, **shape):
    """The same as a pipeline file and a network file, with the bandwidths in a matrix."""
    rng = random.Random(name)
    (folder / "pipeline.json").write_text(json.dumps(chain(rng, **shape)))
    nodes, bandwidths = platform(rng, size)
    with (folder / "bandwidth.csv").open("w") as matrix:
        print("", *nodes, sep=",", file=matrix)
        for a in nodes:
            row = (bandwidths.get((a, b)) or bandwidths.get((b, a), "") for b in nodes)
            print(a, *row, sep=",", file=matrix)
    network = {"nodes": nodes, "matrix": {"file": "bandwidth.csv", "unit": "Mbit/s"}}
    (folder / "network.json").write_text(json.dumps(network))
    return folder / "pipeline.json", folder / "network.json"
