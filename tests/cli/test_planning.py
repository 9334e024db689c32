import json
from pathlib import Path

import pytest
from support.commands import ROOT, anabranch, json_of, write_json

EXAMPLE = [ROOT / "examples/wordcount.yaml", ROOT / "examples/edge.yaml"]
ONE_NODE = {"nodes": {"a": {"slots": 2}}}


def test_json_has_the_rate_the_places_and_the_bottleneck():
    plan = json_of("plan", *EXAMPLE)
    assert plan["mst_bps"] == plan["upper_bound_bps"] == pytest.approx(67.5e6)
    assert (plan["optimal"], plan["format"]) == (True, 1)
    assert plan["placement"]["read"] == {"gateway": 1}
    assert plan["bottleneck"] == {
        "kind": "link",
        "from": "gateway",
        "to": "edge-2",
        "capacity_bps": 45e6,
        "streams": [{"from": "read", "to": "split", "share": 1.0}],
    }


def test_an_unlimited_rate_is_null_in_json_and_words_in_text(folder):
    files = write_json(p={"operators": {"x": {}, "y": {"inputs": "x"}}}, n=ONE_NODE)
    plan = json_of("plan", *files)
    assert plan["mst_bps"] is plan["upper_bound_bps"] is plan["bottleneck"] is None
    assert "sustains any rate" in anabranch("plan", *files).stdout


def test_names_stay_text(folder):
    name = "[bold red]x[/] :smile: 名前"
    result = anabranch("plan", *write_json(p={"operators": {name: {}}}, n=ONE_NODE))
    assert name in result.stdout


def test_the_output_file_is_whole_or_untouched(folder):
    assert anabranch("plan", *EXAMPLE, "-o", "plan.json").returncode == 0
    saved = Path("plan.json").read_text()
    assert json.loads(saved)["optimal"]
    files = write_json(p={"operators": {"x": {"replicas": 3}}}, n=ONE_NODE)
    result = anabranch("plan", *files, "-o", "plan.json")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("no placement: the pipeline needs 3 slots")
    assert Path("plan.json").read_text() == saved
    assert not list(folder.glob("*.partial"))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["missing.yaml", EXAMPLE[1]], "missing.yaml: cannot read it"),
        (EXAMPLE[::-1], "so it is a network"),
        ([*EXAMPLE, "--time-limit", "5"], "--time-limit: '5' has no unit"),
        ([*EXAMPLE, "--strategy", "optimum"], "Did you mean 'optimal'?"),
        ([*EXAMPLE, "-o", "nowhere/plan.json"], "nowhere/plan.json: cannot write it"),
        ([*EXAMPLE, "-o", EXAMPLE[0]], "one of the inputs"),
    ],
)
def test_bad_input_is_one_line_and_status_2(folder, args, message):
    result = anabranch("plan", *args)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_compare_lists_every_strategy():
    plans = json_of("compare", *EXAMPLE)["plans"]
    assert len(plans) == 6
    assert plans["cp"]["mst_bps"] == plans["optimal"]["mst_bps"] > plans["round-robin"]["mst_bps"]
    assert plans["round-robin"]["nodes_used"] == 5


def test_check_gives_each_resources_use_and_the_exceeding():
    checked = json_of("check", *EXAMPLE, ROOT / "examples/running.yaml", "--rate", "60 Mbit/s")
    load = 60e6 * 0.959 * (1 + 1.309) / 2
    assert checked["exceeding_bps"] == pytest.approx(load - 25e6)
    assert [(r["to"], r["utilisation"], r["exceeding_bps"]) for r in checked["resources"]] == [
        ("cloud", pytest.approx(load / 25e6), pytest.approx(load - 25e6)),
        ("edge-1", pytest.approx(0.75), 0),
    ]
    assert (checked["optimal"], checked["upper_bound_bps"]) == (False, pytest.approx(67.5e6))


def test_a_saved_plan_can_be_checked_and_moved_from_in_place(folder):
    saved = json_of("plan", *EXAMPLE, "-o", "plan.json")
    assert json_of("check", *EXAMPLE, "plan.json")["optimal"]
    Path("changed.yaml").write_text(EXAMPLE[1].read_text().replace("edge-2", "edge-9"))
    moved = json_of(
        "plan",
        EXAMPLE[0],
        "changed.yaml",
        "--current",
        "plan.json",
        "--max-moves",
        2,
        "-o",
        "plan.json",
    )
    assert moved["moves"] == [{"operator": "split", "from": "edge-2", "to": "edge-9"}] * 2
    assert moved["mst_bps"] == saved["mst_bps"]


def test_rate_and_explain_as_json():
    plan = json_of("plan", *EXAMPLE, "--rate", "5 Mbit/s", "--explain")
    assert (plan["nodes_used"], plan["rate_bps"]) == (2, 5e6)
    assert plan["headroom"] == plan["mst_bps"] / 5e6
    assert plan["upgrades"][0]["operator"] == "count"
    assert {loss["node"] for loss in plan["node_losses"] if not loss["mst_bps"]} == {
        "gateway",
        "cloud",
    }
    assert anabranch("plan", *EXAMPLE, "--rate", "1 Gbit/s").returncode == 1


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ("edge-1: 3", "edge-9: 3", 2, "mine.yaml:3: split.edge-9: unknown node 'edge-9'"),
        (
            "edge-1: 3",
            "edge-1: 2",
            2,
            "mine.yaml:3: split: it has 2 replicas here and 3 in the pipeline",
        ),
        ("split:", "splt:", 2, "mine.yaml:3: splt: the pipeline has no operator 'splt'"),
        ("write: {cloud: 1}", "", 2, "the operator 'write' is missing"),
        ("edge-1: 1, cloud: 1", "edge-1: 2", 1, "edge-1 has 4 slots for 5 replicas"),
        ("gateway: 1", "cloud: 1", 1, "'read' is on cloud, and its pin allows gateway"),
    ],
)
def test_check_refuses_a_wrong_placement(folder, old, new, status, message):
    Path("mine.yaml").write_text((ROOT / "examples/running.yaml").read_text().replace(old, new))
    result = anabranch("check", *EXAMPLE, "mine.yaml")
    assert result.returncode == status
    assert message in result.stderr
