"""What the default policy promises."""

import math
from random import Random

import pytest
from support.simulations import (
    C,
    backlogs,
    chain_of,
    experiment,
    finished,
    scaling_step,
    sizes,
    steps,
    sweep,
    uniform_chain,
)

from anabranch import load_network, load_pipeline, simulate
from anabranch.protocol.autoscale.policy import Scaling


@pytest.mark.parametrize(
    ("period", "at", "seed"), [(1, 10, 0), sweep(5, 21.3, 1), sweep(5, 23.9, 2)]
)
@pytest.mark.parametrize(("load", "needed"), [sweep(56, 80), (3.5, 5)], ids=["up", "down"])
def test_a_fourfold_step_sizes_every_operator_in_one_round(load, needed, period, at, seed):
    rows = (0, 14), (at, load), (at + period + 12, 0)
    policy = Scaling(period_seconds=period)
    result = finished(experiment(uniform_chain(), *rows, policy=policy, seed=seed))
    for name in "abcde":
        assert set(sizes(result, name, end=at)) == {20}
        # A new replica takes a second to start, and one that leaves works off what it holds.
        assert set(sizes(result, name, at + period + 1.5)) == {needed}
        operator = result.operators[name]
        assert operator.duplications + operator.deletions == abs(needed - 20)


@pytest.mark.parametrize("load", [0.8, 1.0, *map(sweep, (0.3, 0.79, 1.2, 1.7, 2.4, 14))])
@pytest.mark.parametrize("before", [0, 6])
def test_a_constant_load_brings_no_action_and_no_message_once_settled(load, before):
    result = finished(experiment(uniform_chain("abc"), (0, before), (5, load), (45, 0)))
    for name in "abc":
        [size] = set(sizes(result, name, 15))
        assert load / size < 0.81
        assert size == 1 or load / size > 0.6 or load / (size - 1) > 0.7
    assert sum(moment.control_messages for moment in result.timeline[25:45]) == 0


def test_a_steady_load_that_comes_in_lumps_is_sized_for_its_mean():
    rows = [(second + part, load) for second in range(60) for part, load in ((0, 70), (0.1, 0))]
    result = finished(experiment(uniform_chain("ab", replicas=[1, 30]), *rows, (60, 0)))
    assert 9 <= min(sizes(result, "b", 25)) <= max(sizes(result, "b", 25)) <= 14


def test_noise_in_the_load_does_not_make_replicas_come_and_go():
    random = Random(3)
    rows = [(quarter / 4, random.gauss(7, 1)) for quarter in range(400)]
    result = finished(experiment(uniform_chain("ab"), *rows))
    assert len(set(sizes(result, "b", 20))) <= 2


def test_replicas_stay_for_bursts_that_keep_coming_and_leave_when_they_stop():
    rows = [(time + part, load) for time in range(0, 60, 10) for part, load in ((0, 1), (7, 7))]
    result = finished(experiment(uniform_chain("a"), *rows, (60, 1), (140, 0)))
    assert set(sizes(result, "a", 20, 60)) == {10}
    assert sizes(result, "a")[-1] == 2


def test_selectivities_fractions_and_merges_are_looked_ahead_through():
    operators = {
        "left": {"record_size": "100 B", "replicas": 3},
        "right": {"record_size": "100 B"},
        "split": scaling_step(inputs=["left"], selectivity=1, record_size="25 B"),
        "some": scaling_step(inputs=[{"from": "split", "fraction": 0.5}]),
        "both": scaling_step(inputs=["split", "right"]),
    }
    load = {"left": steps((0, 0.7), (10, 2.8), (25, 0)), "right": steps((0, 2.8), (25, 0))}
    result = simulate(load_pipeline({"operators": operators}), load=load)
    assert result.timeline[9].replicas == {"left": 3, "right": 1, "split": 1, "some": 2, "both": 8}
    for name, needed in {"split": 4, "some": 8, "both": 20}.items():
        [size] = set(sizes(result, name, 13))
        assert needed * 0.7 / 0.8 < size <= needed
    assert result.records_out == (7 + 42) * C * 6 + 70 * C


def test_the_size_stays_within_its_range_and_can_reach_its_top_again():
    rows = [(0, 1), (5, 20), (15, 0), (80, 20), (90, 0)]
    result = finished(experiment(uniform_chain("a", replicas=[2, 12]), *rows))
    assert [sizes(result, "a")[time] for time in (4, 10, 79, 84)] == [2, 12, 2, 12]
    assert result.operators["a"].peak_replicas == 12


UNEQUAL = {
    "nodes": {"fast": {"slots": 4, "speed": 2}, "slow": {"slots": 30, "speed": 0.25}},
    "default_bandwidth": "unlimited",
}


def test_nodes_of_unequal_speed_are_sized_by_capacity_and_loaded_alike():
    pipeline, network = uniform_chain("a"), load_network(UNEQUAL)
    plan = {"in": {"slow": 1}, "a": {"fast": 4}}
    result = simulate(pipeline, network, plan=plan, load=steps((0, 5), (5, 8.4), (60, 0)))
    # Four fast replicas take 8 C, and 12 C is wanted.
    assert set(sizes(result, "a", 20)) <= {*range(4 + math.ceil((8.4 / 0.8 - 8) / 0.25), 21)}
    # With an even split the slow ones would be full, and their queues would set the delay.
    assert max(backlogs(result, 30)) < 0.25 * 8.4 * C


def test_behind_local_each_node_scales_by_itself():
    network = load_network(
        {
            "nodes": {name: {"slots": 20, "labels": ["site"]} for name in ("x", "y")},
            "default_bandwidth": "unlimited",
        }
    )
    operators = {
        "in": {"on_each": "site"},
        "near": scaling_step(inputs=[{"from": "in", "grouping": "local"}], replicas=[2, 30]),
        "far": scaling_step(inputs=["near"]),
    }
    result = simulate(
        load_pipeline({"operators": operators}), network, load=steps((0, 1.4), (9, 7), (25, 0))
    )
    assert set(sizes(result, "near", 13)) == set(sizes(result, "far", 13)) == {10}


@pytest.mark.sweep
def test_the_slides_rule_needs_a_round_for_each_stage():
    def first_full(policy):
        pipeline = chain_of(**{name: scaling_step() for name in "abcde"})
        rows = (0, 2.8), (10, 11.2), (80, 0)
        result = finished(experiment(pipeline, *rows, policy=Scaling(policy, 5)))
        return next(m.time for m in result.timeline if min(m.replicas[n] for n in "abcde") >= 14)

    assert first_full("lookahead") <= 10 + 5 + 1 < 10 + 4 * 5 < first_full("probabilistic")
