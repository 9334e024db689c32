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
