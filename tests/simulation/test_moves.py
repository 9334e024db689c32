"""Scaling that knows the network."""

import pytest
from support.commands import ROOT
from support.simulations import C, finished, scaling_step, steps, sweep

from anabranch import check, load_network, load_pipeline
from anabranch.model.trace import Trace
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.simulation.experiment import Experiment
from benchmarks.network import drop, growth
from benchmarks.placement import cases


def star(**mbps):
    """Each named node has links of its own speed to `here` and `there`, which run nothing else."""
    nodes = {"here": {"slots": 1}, "there": {"slots": 1}} | {name: {"slots": 2} for name in mbps}
    links = [
        {"between": [end, name], "bandwidth": f"{speed} Mbit/s"}
        for name, speed in mbps.items()
        for end in ("here", "there")
    ]
    return load_network(
        {"nodes": {n: v | {"transit": False} for n, v in nodes.items()}, "links": links}
    )


def trial_on(network, step, first, *rows):
    """One C is 4 Mbit/s."""
    operators = {
        "in": {"pin": "here", "record_size": "1 kB"},
        "work": step | {"inputs": ["in"]},
        "out": {"inputs": ["work"], "pin": "there"},
    }
    pipeline = load_pipeline({"operators": operators})
    plan = check(pipeline, network, {"in": {"here": 1}, "work": first, "out": {"there": 1}})
    return Experiment(
        pipeline, {"in": Trace(*zip(*steps(*rows), strict=True))}, Scaling(), plan=plan
    )


def nodes_at(trial, time):
    found = []
    trial.simulator.at(
        time,
        lambda: found.extend(
            sorted(a.peer.node for a in trial.simulator.replicas["work"].values())
        ),
    )
    return found


def test_a_copy_goes_where_it_leaves_most_headroom_and_the_costliest_leaves_first():
    trial = trial_on(
        star(a=100, thin=1, fair=30, poor=5), scaling_step(), {"a": 1}, (0, 2.7), (15, 1.3), (30, 0)
    )
    grown, shrunk = nodes_at(trial, 14), nodes_at(trial, 29)
    finished(trial)
    assert (grown, shrunk) == (["a", "a", "fair", "fair"], ["a", "a"])


def test_behind_a_full_link_a_replica_moves_and_does_not_multiply():
    trial = trial_on(star(thin=1, wide=100), scaling_step(), {"thin": 1}, (0, 0.5), (60, 0))
    last = nodes_at(trial, 59)
    result = finished(trial)
    assert last == ["wide"]
    assert (result.operators["work"].moves, result.operators["work"].duplications) == (1, 0)
    assert result.timeline[58].backlog < C


@pytest.mark.parametrize("step", [{"pin": "thin"}, {"pin": {"thin": 1}}], ids=["pin", "counts"])
def test_a_pinned_replica_stays_and_the_link_is_named(step):
    result = finished(trial_on(star(thin=1, wide=100), step, {"thin": 1}, (0, 0.5), (20, 0)))
    assert result.operators["work"].moves == 0
    assert "the way from here to thin is full" in [note.cause for note in result.notes]


def test_nothing_moves_while_the_links_keep_up():
    result = finished(trial_on(star(fair=7, wide=100), {}, {"fair": 1}, (0, 1), (60, 0)))
    assert result.operators["work"].moves == 0


def dropped_cases():
    examples = (
        load_pipeline(ROOT / "examples/wordcount.yaml"),
        load_network(ROOT / "examples/edge.yaml"),
    )
    yield pytest.param(*examples, id="keyed")
    for case in (cases.known("paper")[index] for index in (5, 15)):
        yield sweep(case.pipeline, case.network, id=f"{case.name}, which takes two moves")


@pytest.mark.parametrize(("pipeline", "network"), [*dropped_cases()])
def test_throughput_comes_back_after_a_link_drops_and_nobody_chases(pipeline, network):
    one = drop.drop_in(pipeline, network)
    [bps], moves = drop.simulated(one, seconds=70)
    assert one.unmoved_bps < 0.3 * one.optimum_bps
    assert bps >= 0.8 * one.optimum_bps
    assert moves <= 6


@pytest.mark.sweep
def test_under_a_growing_load_it_beats_a_random_choice():
    one = growth.growth_on(cases.known("paper")[0].network)
    by_chance, aware = (growth.simulated(one, growth.CHOICES[n], seconds=60) for n in (0, 2))
    assert by_chance < 0.7 * one.top_bps < 0.9 * one.top_bps < aware
