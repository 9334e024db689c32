import signal
import sys

import pytest
from support.cases import known_cases, seed_blocks, small_case
from support.reference import Reference

from anabranch import InputError, NoPlacementError, compare, load_network, load_pipeline, plan
from anabranch.planning.encoding.budgets import BudgetEncoder

BASELINES = ["greedy-slots", "greedy-distance", "graph-partitioning", "round-robin"]

CHAIN = load_pipeline(
    {"operators": {"a": {"replicas": 2}, "b": {"inputs": ["a"], "replicas": 3}, "c": {"inputs": ["b"], "replicas": 2}}}
)  # fmt: skip
NETWORK = load_network(
    {
        "nodes": {"near": {"slots": 2}, "big": {"slots": 4}, "far": {"slots": 3}},
        "links": [
            {"between": ["big", "near"], "bandwidth": "90 Mbit/s"},
            {"between": ["big", "far"], "bandwidth": "10 Mbit/s"},
        ],
    }
)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("greedy-slots", {"a": {"big": 2}, "b": {"big": 2, "far": 1}, "c": {"far": 2}}),
        ("greedy-distance", {"a": {"big": 2}, "b": {"big": 2, "near": 1}, "c": {"near": 1, "far": 1}}),
        ("round-robin", {"a": {"near": 1, "big": 1}, "b": {"near": 1, "big": 1, "far": 1}, "c": {"big": 1, "far": 1}}),
    ],
)  # fmt: skip
def test_each_rule_places_as_stated(strategy, expected):
    found = plan(CHAIN, NETWORK, strategy=strategy)
    assert found.placement == expected
    assert found.upper_bound_bps == pytest.approx(plan(CHAIN, NETWORK).mst_bps)


def test_partitioning_cuts_the_lightest_stream_and_uses_the_largest_nodes():
    operators = {"s0": {"replicas": 2}}
    for index in range(1, 5):
        selectivity = {2: 0.01, 3: 100}.get(index, 1)
        operators[f"s{index}"] = {
            "inputs": [f"s{index - 1}"],
            "replicas": 2,
            "selectivity": selectivity,
        }
    nodes = {"small": {"slots": 2}, "four": {"slots": 4}, "six": {"slots": 6}}
    network = load_network({"nodes": nodes, "default_bandwidth": "1 Gbit/s"})
    found = plan(load_pipeline({"operators": operators}), network, strategy="graph-partitioning")
    assert list(found.placement.values()) == [{"six": 2}] * 3 + [{"four": 2}] * 2


@pytest.mark.parametrize("strategy", BASELINES)
@pytest.mark.parametrize("seeds", seed_blocks(0, 300, 100))
def test_a_baseline_keeps_every_rule_whenever_any_placement_does(strategy, seeds):
    for seed in seeds:
        pipeline, network = small_case(seed)
        reference = Reference(pipeline, network)
        try:
            found = plan(load_pipeline(pipeline), load_network(network), strategy=strategy)
        except NoPlacementError:
            assert not reference.placements(), seed
            continue
        assert reference.is_legal(found.placement), seed
        assert found.mst_bps / 1e6 == pytest.approx(reference.mst(found.placement)), seed


@pytest.mark.parametrize("seeds", seed_blocks(0, 200, 50))
def test_the_constraint_program_agrees_with_the_search(seeds):
    solved = 0
    for seed in seeds:
        pipeline, network = small_case(seed)
        model = load_pipeline(pipeline), load_network(network)
        try:
            best = plan(*model)
        except NoPlacementError:
            with pytest.raises(NoPlacementError):
                plan(*model, strategy="cp")
            continue
        found = plan(*model, strategy="cp", time_limit=100)
        assert found.optimal, seed
        assert Reference(pipeline, network).is_legal(found.placement), seed
        assert found.mst_bps == pytest.approx(best.mst_bps, rel=1e-4), seed
        solved += 1
    assert solved > 20


@pytest.mark.parametrize("family", ["paper", "tiers", "uplinks"])
def test_compare_on_a_known_case(family):
    case = min(known_cases(family), key=lambda case: case["cpsat_seconds"])
    plans = compare(load_pipeline(case["pipeline"]), load_network(case["network"]), time_limit=100)
    assert list(plans) == ["optimal", "cp", *BASELINES]
    assert plans["cp"].mst_bps / 1e6 == pytest.approx(case["best_mbps"], rel=1e-4)
    assert all(found.mst_bps <= plans["optimal"].mst_bps * (1 + 1e-9) for found in plans.values())


def test_without_or_tools_cp_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools.sat.python", None)
    with pytest.raises(InputError, match=r"pip install .anabranch.cp.."):
        plan(CHAIN, NETWORK, strategy="cp")
    with pytest.warns(UserWarning, match="cp is left out"):
        assert "cp" not in compare(CHAIN, NETWORK)


@pytest.mark.parametrize("strategy", ["cp", "graph-partitioning"])
def test_another_solver_leaves_ctrl_c_to_python(strategy):
    plan(CHAIN, NETWORK, strategy=strategy)
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("strategy", BASELINES)
def test_a_baseline_is_not_held_to_the_bottom_of_a_range(strategy):
    work = {"inputs": ["a"], "replicas": [1, 8], "capacity": "1 Mbit/s"}
    pipeline = load_pipeline({"operators": {"a": {}, "work": work}})
    assert compare(pipeline, NETWORK, strategies=[strategy])[strategy].mst_bps == pytest.approx(8e6)
    assert plan(pipeline, NETWORK, strategy=strategy).mst_bps == pytest.approx(8e6)


def test_cp_stops_at_its_time_limit_though_it_has_found_nothing(monkeypatch):
    ranged = {"inputs": ["a"], "replicas": [1, 8]}
    pipeline, asked = load_pipeline({"operators": {"a": {}, "b": ranged, "c": ranged}}), []
    monkeypatch.setattr(BudgetEncoder, "could_hold", lambda _, ranges: asked.append(ranges))
    with pytest.raises(NoPlacementError, match="may exist"):
        plan(pipeline, NETWORK, strategy="cp", time_limit=1e-9)
    assert len(asked) == 1
