"""Seeded properties: a random graph comes back from each format, and damage is refused plainly."""

import html
import json
from contextlib import suppress
from random import Random

import pytest
import yaml
from support.conversions import converted, links, stated, streams
from support.other_tools import CHAIN, DESCRIPTION, FLUX, execution_plan, graphml, job, run
from support.saving import NAMES, damaged, encoded, table, with_junk_value

from anabranch import InputError

pytestmark = pytest.mark.usefixtures("folder")


def random_pipeline(rng):
    names = rng.sample(NAMES, rng.randint(2, 6))
    edges = {
        (sender, reader): rng.choice(["shuffle", "key", "broadcast"])
        for index, reader in enumerate(names[1:], 1)
        for sender in rng.choices(names[:index], k=2)
    }
    return {name: rng.randint(1, 9) for name in names}, edges


def as_flux(rng, replicas, edges):
    kinds = {"shuffle": "SHUFFLE", "key": "FIELDS", "broadcast": "ALL"}
    spout, *bolts = ({"id": name, "parallelism": count} for name, count in replicas.items())
    lines = [{"from": a, "to": b, "grouping": {"type": kinds[k]}} for (a, b), k in edges.items()]
    data = {"spouts": [spout], "bolts": rng.sample(bolts, len(bolts)), "streams": lines}
    return yaml.safe_dump(data, allow_unicode=True)


def as_flink(rng, replicas, edges):
    kinds = {"shuffle": "REBALANCE", "key": "HASH", "broadcast": "BROADCAST"}
    nodes = [
        {
            "id": name,
            "description": f"{html.escape(name)}<br/>",
            "parallelism": count,
            "inputs": [{"id": a, "ship_strategy": kinds[k]} for (a, b), k in edges.items() if b == name],
        }
        for name, count in replicas.items()
    ]  # fmt: skip
    return json.dumps({"plan": {"nodes": rng.sample(nodes, len(nodes))}})


@pytest.mark.parametrize("write", [as_flux, as_flink])
def test_a_pipeline_comes_back(write):
    for seed in range(60):
        rng = Random(seed)
        replicas, edges = random_pipeline(rng)
        result = converted(encoded(rng, write(rng, replicas, edges)))
        assert (stated(result, "replicas"), streams(result)) == (replicas, edges), seed


def test_sub_topologies_come_back():
    for seed in range(60):
        rng, topics, text, edges = Random(seed), ["no", "010"], "Topologies:\n", set()
        for index in range(rng.randint(1, 5)):
            name, reads = f"sub-topology-{index}", rng.sample(topics, rng.randint(1, 2))
            topics.append(f"app.v{index}-repartition")
            text += f"  Sub-topology: {index}\n    Source: s (topics: [{', '.join(reads)}])\n"
            text += f"      --> k\n    Sink: k (topic: {topics[-1]})\n      <-- s\n"
            edges |= {(name, topics[-1]), *((topic, name) for topic in reads)}
        assert streams(converted(encoded(rng, text))).keys() == edges, seed


def as_pairs(rng, names, rates):
    order = rng.sample(range(3), 3)
    rows = [("from", "to", "Mbit/s"), *((*pair, mbps) for pair, mbps in rates.items())]
    return table(rng, [[row[column] for column in order] for row in rows])


def as_matrix(rng, names, rates):
    rows = [[a, *(rates.get((a, b), "") for b in names)] for a in names]
    return table(rng, [["Mbit/s", *names], *rows])


def as_iperf(rng, names, rates):
    runs = [rng.choice([run(mbps, a, b), run(mbps, b, a, reverse=1)]) for (a, b), mbps in rates.items()]  # fmt: skip
    return encoded(rng, rng.choice(["", "\n", "\nwarning: slow\n"]).join(map(json.dumps, runs)))


def as_graphml(rng, names, rates):
    edges = [(names.index(a), names.index(b), mbps * 1e6) for (a, b), mbps in rates.items()]
    return encoded(rng, graphml(map(html.escape, names), edges, "directed"))


@pytest.mark.parametrize("write", [as_pairs, as_matrix, as_iperf, as_graphml])
def test_a_network_comes_back(write):
    for seed in range(100):
        rng = Random(seed)
        names = rng.sample(NAMES, rng.randint(2, 4))
        rates = {(a, b): rng.randint(1, 500_000) / 100 for a in names for b in names if a != b}
        assert links(converted(write(rng, names, rates)).data) == rates, seed


@pytest.mark.parametrize(
    "sample",
    [
        yaml.safe_load(FLUX) | {"config": {"topology.tasks": 2}, "includes": [{"file": "absent"}]},
        execution_plan(),
        job(**CHAIN),
        run(90),
        DESCRIPTION,
        graphml("abc", [(0, 1, 1e6), (1, 2, None)]),
        "from,to,Mbit/s,rtt_ms,status\na,b,10,4,ok\nb,a,2.5,4,ok\n",
        "Mbit/s;a;b\na;;1,5\nb;2;\n",
    ],
    ids=["flux", "plan", "job", "iperf", "kafka", "graphml", "pairs", "matrix"],
)
def test_no_damage_gives_a_traceback_or_a_file_that_does_not_load(sample):
    read, tries = 0, 200
    for seed in range(tries):
        rng = Random(seed)
        if isinstance(sample, str):
            text = damaged(rng, sample)
        else:
            junk = json.dumps(with_junk_value(rng, sample))
            text = rng.choice([junk, junk, damaged(rng, json.dumps(sample))])
        with suppress(InputError):
            read += bool(converted(text))
    assert 0 < read < tries
