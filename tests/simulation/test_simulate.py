"""The simulator itself: that it measures, replays, and agrees with the planner."""

import json
from pathlib import Path

import pytest
from support.commands import ROOT, anabranch, json_of, write_json
from support.simulations import (
    C,
    backlogs,
    chain_of,
    experiment,
    scaling_step,
    sizes,
    steps,
    sweep,
    uniform_chain,
)

from anabranch import InputError, NoPlacementError, load_network, load_pipeline, plan, simulate
from anabranch.protocol.messages import Data
from anabranch.simulation.record_tracker import RecordTracker
from anabranch.simulation.simulator import Simulator
from benchmarks.placement import cases

WAVE = steps((0, 2), (10, 9), (25, 1), (40, 0))


@pytest.mark.parametrize("policy", ["lookahead", "probabilistic", "ds2", "hpa", "flink"])
def test_every_policy_grows_and_loses_nothing(policy):
    result = simulate(uniform_chain("ab"), load=WAVE, policy=policy)
    assert result.records_in == result.records_out == 170 * C
    assert (result.lost, result.duplicated) == (0, 0)
    assert sizes(result, "b")[0] == 3
    assert max(sizes(result, "b")) >= 12
    assert [moment.time for moment in result.timeline[:40]] == list(range(40))


def test_a_seed_replays_a_run_exactly():
    def run(seed):
        return simulate(uniform_chain("ab"), load=WAVE, policy="probabilistic", seed=seed)

    first = run(1)
    assert first == run(1)
    assert first.timeline != run(2).timeline


def test_a_seed_replays_in_another_process(monkeypatch):
    arguments = [ROOT / "examples/sensors.yaml", ROOT / "examples/edge.yaml", "--duration", "40s"]
    timelines = []
    for salt in "12":
        monkeypatch.setenv("PYTHONHASHSEED", salt)
        timelines.append(
            json_of("simulate", *arguments, "--load", ROOT / "examples/day.csv")["timeline"]
        )
    assert timelines[0] == timelines[1]


def test_the_tracker_counts_exactly_what_is_missed_and_repeated():
    tracker = RecordTracker()
    batch, broadcast = tracker.emit(10, 0, 8), tracker.emit(4, 0, 8, readers=[1, 2])
    for part, reader in [(batch[2:5], 1), (batch[4:8], 2), (broadcast, 1), (broadcast[:1], 1)]:
        tracker.consume(part, reader)
    assert (tracker.outstanding, tracker.duplicated) == (4 + 4, 1 + 1)


@pytest.mark.parametrize("copies", [0, 2])
def test_a_faulty_channel_shows_in_the_result(copies, monkeypatch):
    send, harmed = Simulator._send, []

    def faulty(simulator, replica, sent):
        is_victim = isinstance(sent.message, Data) and simulator.now > 3 and not harmed
        if is_victim:
            harmed.append(len(sent.message.records))
        for _ in range(copies if is_victim else 1):
            send(simulator, replica, sent)

    monkeypatch.setattr(Simulator, "_send", faulty)
    result = experiment(uniform_chain("a"), (0, 3), (6, 0)).run()
    assert [result.lost, result.duplicated] == ([*harmed, 0] if copies == 0 else [0, *harmed])


def planned_cases():
    for family, index in [
        ("paper", 0),
        ("paper", 7),
        ("dag", 0),
        ("dag", 3),
        ("tiers", 0),
        ("uplinks", 1),
    ]:
        row = json.loads((cases.KNOWN / f"{family}.jsonl").read_text().splitlines()[index])
        yield sweep(row["pipeline"], row["network"], id=row["name"])
    slow = {"inputs": ["in"], "replicas": 3, "capacity": "20 Mbit/s"}
    nodes = {"fast": {"slots": 3}, "slow": {"slots": 1, "speed": 0.5}}
    yield pytest.param(
        {"operators": {"in": {}, "slow": slow}},
        {"nodes": nodes, "default_bandwidth": "1 Gbit/s"},
        id="speeds",
    )
    far = [{"between": ["here", "there"], "bandwidth": "10 Mbit/s", "latency": "300 ms"}]
    pinned = {"in": {"pin": "here"}, "out": {"inputs": ["in"], "pin": "there"}}
    yield pytest.param(
        {"operators": pinned},
        {"nodes": {"here": {"slots": 1}, "there": {"slots": 1}}, "links": far},
        id="far",
    )


@pytest.mark.parametrize(("pipeline", "network"), [*planned_cases()])
def test_the_backlog_is_flat_just_under_the_mst_and_grows_just_over_it(pipeline, network):
    for operator in pipeline["operators"].values():
        if not operator.get("inputs"):
            operator.update(record_size="1 kB", selectivity=1)
    pipeline, network = load_pipeline(pipeline), load_network(network)
    rate = plan(pipeline, network).mst_bps / 8000

    def growth(part):
        """In seconds of input, over 40 s."""
        result = simulate(pipeline, network, load=[(0, part * rate), (60, 0)])
        assert (result.lost, result.duplicated) == (0, 0)
        return (sum(backlogs(result, 51, 60)) - sum(backlogs(result, 11, 20))) / 10 / rate

    assert abs(growth(0.95)) < 0.2
    assert growth(1.05) > 0.6


def test_copies_keep_to_pins_slots_and_routes():
    nodes = {name: {"slots": 3} for name in ("gate", "near", "cut-off", "banned")}
    links = [{"between": ["gate", name], "bandwidth": "1 Gbit/s"} for name in ("near", "banned")]
    pipeline = load_pipeline(
        {
            "operators": {
                "in": {"pin": "gate", "record_size": "10 B"},
                "a": scaling_step(inputs=["in"], pin=["gate", "near", "cut-off"]),
            }
        }
    )
    result = simulate(pipeline, load_network({"nodes": nodes, "links": links}), load=WAVE)
    assert result.operators["a"].peak_replicas == 5
    assert "no free slot" in result.notes[0].cause


def test_a_source_with_a_range_scales_too():
    pipeline = load_pipeline({"operators": {"only": scaling_step()}})
    result = simulate(pipeline, load=WAVE)
    assert [sizes(result, "only")[time] for time in (5, 20, 35)] == [3, 13, 2]
    assert result.records_in == result.records_out == 170 * C


def test_a_broadcast_reaches_every_replica():
    result = simulate(
        chain_of(a=scaling_step(), all={"grouping": "broadcast", "replicas": 3}), load=WAVE
    )
    assert (result.records_out, result.lost, result.duplicated) == (3 * 170 * C, 0, 0)


def test_the_command_prints_for_people_and_as_json(folder):
    [pipeline] = write_json(p={"operators": {"in": {}, "[b]old": scaling_step(inputs=["in"])}})
    Path("load.csv").write_text("time,rate\n0,1\n100,4\n200,0\n")
    arguments = ["simulate", pipeline, "--load", "load.csv", "--peak", 2800, "--duration", "20s"]
    result = json_of(*arguments)
    assert result["records_in"] == result["records_out"] == 35_000
    assert (result["lost"], result["duplicated"]) == (0, 0)
    assert result["control_messages"] > 0
    assert result["timeline"][15]["replicas"] == {"in": 1, "[b]old": 8}
    assert result["timeline"][15]["backlog"] >= 0
    assert "replicas of [b]old" in anabranch(*arguments).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "lookahed"}, "lookahead"),
        ({"restart": "5s"}, "a restart goes with ds2"),
        ({"load": [(0, 1), (1e7, 0)]}, "--duration"),
        ({"load": [(0, 1e12), (1, 0)]}, "--peak"),
        ({"load": [(0, 0), (1, 0)], "peak": 5}, "zero throughout"),
        ({"load": 7}, "neither a file nor"),
        ({"peak": -1}, "peak"),
        ({"peak": float("inf")}, "peak"),
        ({"duration": 0}, "duration"),
        ({"period": 0}, "period"),
        ({"seed": -1}, "seed"),
        ({"plan": {}}, "needs the network"),
        ({"load": {"inn": WAVE}}, "'inn' is not a source"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        simulate(uniform_chain("a"), **{"load": WAVE, **options})


def test_what_is_missing_is_named():
    bits = load_pipeline({"operators": {"in": {}, "a": {"inputs": ["in"], "capacity": "1 Mbit/s"}}})
    with pytest.raises(InputError, match=r"in: .*'a' is a bit rate. Give it a record_size"):
        simulate(bits, load=WAVE)
    with pytest.raises(NoPlacementError, match="at least 3 replicas and 2 slots"):
        simulate(uniform_chain("ab"), load=WAVE, slots=2)
    with pytest.warns(UserWarning, match="'a' has no capacity"):
        simulate(chain_of(a={"replicas": [1, 5]}), load=WAVE)
