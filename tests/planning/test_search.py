import itertools
import os
import signal
import threading
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest
from support.cases import hard_case, known_cases
from support.commands import anabranch, write_json
from support.reference import Reference

from anabranch import InputError, NoPlacementError, load_network, load_pipeline, plan
from anabranch.planning import kernel, rate_search
from anabranch.planning.optimal import Interrupted


def solve(operators, nodes, **network):
    network = network or {"default_bandwidth": "10 Mbit/s"}
    return plan(load_pipeline({"operators": operators}), load_network({"nodes": nodes, **network}))


def test_every_module_of_the_kernel_is_compiled():
    modules = [path.stem for path in Path(kernel.__file__).parent.glob("[a-z]*.py")]
    assert "search" in modules
    for name in modules:
        assert import_module(f"{kernel.__name__}.{name}").__file__.endswith(
            tuple(EXTENSION_SUFFIXES)
        )


def test_a_proved_plan_is_the_same_in_every_process(folder):
    case = known_cases("paper")[41]
    files = write_json(pipeline=case["pipeline"], network=case["network"])
    outputs = set()
    for seed in "123":
        result = anabranch("plan", *files, env={**os.environ, "PYTHONHASHSEED": seed})
        outputs.add(result.stdout.split("\n\n", 1)[1])
    assert len(outputs) == 1


@pytest.mark.parametrize("looks", [0, 3, 10, 30])
def test_a_search_cut_short_brackets_the_optimum(looks, monkeypatch):
    cut_short = 0
    for case in known_cases("paper")[20:45]:
        clock = itertools.chain([0] * looks, itertools.repeat(float("inf")))
        monkeypatch.setattr(
            rate_search, "time", type("Clock", (), {"perf_counter": clock.__next__})
        )
        found = plan(load_pipeline(case["pipeline"]), load_network(case["network"]))
        assert 0 < found.mst_bps <= case["best_mbps"] * 1e6 * (1 + 1e-4)
        assert found.upper_bound_bps >= case["best_mbps"] * 1e6 * (1 - 1e-9)
        assert found.optimal == (found.upper_bound_bps == found.mst_bps)
        cut_short += not found.optimal
    assert cut_short


def test_the_time_limit_gives_a_legal_plan_and_a_finite_bound():
    pipeline, network = hard_case()
    found = plan(load_pipeline(pipeline), load_network(network), time_limit=0)
    assert not found.optimal
    assert Reference(pipeline, network).is_legal(found.placement)
    assert found.mst_bps < found.upper_bound_bps < float("inf")


def test_ctrl_c_ends_the_search_with_the_best_so_far(monkeypatch):
    tighten = rate_search.RateSearch.tighten_bound
    interrupt = threading.Thread(target=os.kill, args=(os.getpid(), signal.SIGINT))

    def interrupt_once_it_is_hard(self, effort):
        monkeypatch.undo()
        interrupt.start()
        tighten(self, effort)

    monkeypatch.setattr(rate_search.RateSearch, "tighten_bound", interrupt_once_it_is_hard)
    pipeline, network = hard_case()
    with pytest.raises(Interrupted) as caught:
        plan(load_pipeline(pipeline), load_network(network), time_limit=3600)
    interrupt.join()
    assert caught.value.plan.mst_bps > 0
    assert not caught.value.plan.optimal


def test_equal_nodes_do_not_multiply_the_proof():
    operators = {"s0": {"replicas": 4}}
    operators |= {f"s{i}": {"inputs": [f"s{i - 1}"], "replicas": 4} for i in range(1, 4)}
    assert solve(operators, {f"n{i}": {"slots": 3} for i in range(60)}).optimal


def test_competing_for_fast_nodes_is_settled_by_counting():
    operators = {"in": {}} | {
        name: {"inputs": ["in"], "replicas": 15, "capacity": "1 Mbit/s"} for name in "abc"
    }
    nodes = {f"n{i}": {"slots": 2, "speed": 2 + i / 100 if i < 22 else 1} for i in range(40)}
    found = solve(operators, nodes, default_bandwidth="unlimited")
    assert (found.optimal, found.mst_bps) == (True, pytest.approx(15e6))


@pytest.mark.parametrize(
    ("operators", "nodes", "message"),
    [
        ({f"o{i}": {} for i in range(501)}, 1, "501 operators. A pipeline has 1 to 500"),
        ({"a": {}}, 4001, "4001 nodes. A network has 1 to 4000"),
        ({f"o{i}": {"replicas": 100_000} for i in range(9)}, 300, "over the limit of 200,000,000"),
    ],
)
def test_sizes_past_the_limits_are_refused(operators, nodes, message):
    with pytest.raises(InputError, match=message):
        solve(operators, {f"n{i}": {"slots": 5000} for i in range(nodes)})


TWO_NODES = {"a": {"slots": 2, "resources": {"gpu": 1}}, "b": {"slots": 4}}


@pytest.mark.parametrize(
    ("operators", "reason"),
    [
        ({"x": {"replicas": 7}}, "needs 7 slots.* has 6. Add 1 slot"),
        ({"x": {"replicas": 3, "pin": "a"}}, "'x' needs 3 replicas.*'pin'.* room for 2: 2 on a"),
        ({"x": {"replicas": 3, "max_per_node": 1}}, "'max_per_node' there is room for 2"),
        (
            {"x": {"replicas": 2, "pin": "a"}, "y": {"pin": "a"}},
            "'y', 'x' clash.* 3 slots.* 2 on a",
        ),
        ({"x": {"pin": {"a": 2}}, "y": {"pin": {"a": 1}}}, "'x', 'y' clash: a has 2 slots for 3"),
        ({"x": {"replicas": 2, "resources": {"gpu": 1}}}, "take 2 of 'gpu'.* has 1"),
        (
            {"x": {"pin": {"a": 1, "b": 1}}, "y": {"inputs": [{"from": "x", "grouping": "local"}]}},
            r"'x' \(2 replicas\) and 'y' \(1 replica\)",
        ),
        ({"x": {"pin": "b"}, "y": {"inputs": ["x"], "pin": "a"}}, "'x' on b cannot reach 'y' on a"),
    ],
)
def test_no_placement_comes_with_its_reason(operators, reason):
    with pytest.raises(NoPlacementError, match=reason):
        solve(operators, TWO_NODES, links=[{"from": "a", "to": "b", "bandwidth": "1 Mbit/s"}])
