import json
import os
from pathlib import Path

import pytest
from support.commands import ROOT, anabranch, json_of
from support.conversions import converted, refusal, warned

from anabranch import InputError, convert, load_pipeline

pytestmark = pytest.mark.usefixtures("folder")

FLUX = ROOT / "examples/storm-wordcount.yaml"
TABLE = "from,to,Mbit/s\ngateway,Zürich,40\n"


def test_two_foreign_files_give_a_plan():
    Path("links.csv").write_text(TABLE)
    made = anabranch("convert", FLUX, "--pin", "sentences=gateway", "--pin", "report=Zürich", "-o", "p.yaml")  # fmt: skip
    assert made.stdout.startswith("Wrote p.yaml: a pipeline of 4 operators from Storm Flux")
    assert made.stderr.startswith("warning: assumed selectivity 1 for split, count")
    assert json_of("convert", "links.csv", "-o", "n.json")["kind"] == "network"
    assert "nodes.gateway.slots" in json.loads(Path("n.json").read_text())["assumed"]
    assert json_of("plan", "p.yaml", "n.json")["mst_bps"] == pytest.approx(40e6)


def test_it_works_in_a_pipe_whatever_the_locale():
    plain = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = anabranch("convert", "/dev/stdin", input=TABLE, env=plain, encoding="utf-8")
    assert "\n  Zürich: {slots: 4}  # assumed slots\n" in result.stdout


def test_bad_input_gets_one_message_and_leaves_the_output_alone():
    Path("notes").write_text("Dear diary\n")
    Path("out.yaml").write_text("old")
    result = anabranch("convert", "notes", "-o", "out.yaml")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert result.stderr.startswith("error: notes: this is none of Storm Flux")
    assert Path("out.yaml").read_text() == "old"


def test_an_input_is_never_overwritten():
    Path("links.csv").write_text(TABLE)
    with pytest.raises(InputError):
        convert("links.csv", "links.csv")
    assert Path("links.csv").read_text() == TABLE


def test_json_and_yaml_hold_the_same_pipeline():
    for name in ("p.yaml", "p.json"):
        convert(FLUX, name)
    assert load_pipeline("p.yaml").operators == load_pipeline("p.json").operators


def test_an_option_for_another_format_is_pointed_out():
    assert warned(converted(TABLE, broker="kafka"), "--broker does not apply")


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ([""], {}, "in: the file is empty"),
        (["\n" * 200_000 + "x"], {}, "in: this is none of"),
        (["operators: {a: {}}"], {}, "a pipeline file already"),
        (["[ ID] Interval   Transfer   Bitrate"], {}, "Run iperf3 with --json"),
        ([b"PK\x03\x04\xff\xfe"], {}, "is not valid UTF-8"),
        ([FLUX.read_text(), TABLE], {}, "this is Storm Flux, which is converted on its own"),
        ([FLUX.read_text()], {"pin": {"splt": "a"}}, "Did you mean 'split'?"),
        ([TABLE], {"slots": 0}, "--slots"),
    ],
)
def test_refusals(files, options, message):
    assert message in refusal(*files, **options)
