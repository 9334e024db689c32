from pathlib import Path

import pytest
from support.conversions import converted, refusal, stated, streams, warned
from support.other_tools import FLUX

pytestmark = pytest.mark.usefixtures("folder")


def test_components_become_operators_and_guesses_are_marked():
    result = converted(FLUX, pin={"read": "gateway"})
    assert (result.kind, result.read_as, result.data["name"]) == (
        "pipeline",
        ["Storm Flux"],
        "words",
    )
    assert stated(result, "replicas") == {"read": 1, "split": 3, "count": 2}
    assert stated(result, "pin") == {"read": "gateway"}
    assert streams(result) == {("read", "split"): "shuffle", ("split", "count"): "key"}
    assert result.assumed == ["operators.split.selectivity"]
    assert "selectivity: 1  # assumed" in result.text
    assert warned(result, "assumed selectivity 1 for split")


@pytest.mark.parametrize(
    ("kind", "grouping", "is_assumed"),
    [
        ("ALL", "broadcast", False),
        ("NONE", "shuffle", False),
        ("GLOBAL", "key", True),
        ("DIRECT", "key", True),
        ("CUSTOM", "key", True),
        ("LOCAL_OR_SHUFFLE", "shuffle", True),
    ],
)
def test_groupings(kind, grouping, is_assumed):
    result = converted(FLUX.replace("SHUFFLE", kind))
    assert streams(result)["read", "split"] == grouping
    assert ("operators.split.inputs[0].grouping" in result.assumed) == is_assumed


def test_uneven_shuffles_are_warned_of_until_they_are_settled():
    assert warned(converted(FLUX), "load-aware")
    even = "config: {topology.disable.loadaware.messaging: true}\n"
    assert not warned(converted(even + FLUX), "load-aware")
    near = FLUX.replace("SHUFFLE", "LOCAL_OR_SHUFFLE")
    assert warned(converted(near), "LOCAL_OR_SHUFFLE", "--local")
    assert streams(converted(near, local=True))["read", "split"] == "local"


def test_named_streams_share_the_output():
    result = converted(FLUX + "  - {from: read, to: count, grouping: {type: ALL, streamId: rules}}")
    assert streams(result, "fraction") == {("read", "split"): 0.5, ("read", "count"): 0.5, ("split", "count"): 1}  # fmt: skip
    assert warned(result, "assumed fraction 0.5")


def test_memory_adds_up_and_tasks_cap_the_executors():
    keys = "parallelism: 3, numTasks: 2, onHeapMemoryLoad: 512, offHeapMemoryLoad: 64"
    default = "config: {topology.component.resources.onheap.memory.mb: 100}\n"
    result = converted(default + FLUX.replace("parallelism: 3", keys))
    memory = {name: amounts["memory"] for name, amounts in stated(result, "resources").items()}
    assert memory == {"read": "100 MiB", "split": "576 MiB", "count": "100 MiB"}
    assert stated(result, "replicas")["split"] == 2


def test_placeholders_are_filled_before_the_text_is_parsed(monkeypatch):
    text = FLUX.replace(": 3", ": ${split.size}").replace(": 2", ": ${ENV-COUNTERS}")
    Path("site.properties").write_bytes(b"# caf\xe9\nsplit.size : \\\n  5\n")
    monkeypatch.setenv("COUNTERS", "7")
    result = converted(text, properties="site.properties", env=True)
    assert stated(result, "replicas") == {"read": 1, "split": 5, "count": 7}
    assert "${split.size}; define it in --properties" in refusal(text, env=True)
    assert "${ENV-COUNTERS}; set it and add --env" in refusal(text, properties="site.properties")


@pytest.mark.parametrize(("override", "replicas"), [("false", 2), ("true", 9)])
def test_an_include_adds_and_only_overrides_if_told(override, replicas):
    Path("more.yaml").write_text(
        "bolts: [{id: count, parallelism: 9}, {id: log}]\n"
        "streams: [{from: count, to: log, grouping: {type: GLOBAL}}]"
    )
    result = converted(FLUX + f"includes: [{{file: more.yaml, override: {override}}}]")
    assert stated(result, "replicas") == {"read": 1, "split": 3, "count": replicas, "log": 1}


def test_a_cycle_is_named_and_may_be_broken():
    text = FLUX + "  - {from: count, to: split, grouping: {type: SHUFFLE}}"
    assert "split -> count -> split. Add --break-cycles" in refusal(text)
    result = converted(text, break_cycles=True)
    assert streams(result) == streams(converted(FLUX))
    assert warned(result, "left out count -> split")


def test_a_bolt_that_only_hears_ticks_gets_no_input():
    text = FLUX.replace("from: split", "from: __system")
    assert stated(converted(text), "share") == {"count": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("topologySource: {className: a.B}", "in:1: topologySource: Java code builds this"),
        ("includes: [{resource: true, file: /a.yaml}]", "/a.yaml is inside the topology's jar"),
        ("config: {topology.workers: 1}", "holds no graph"),
        (FLUX.replace("to: count", "to: cuont"), "in:9: streams[1].to: 'cuont' is not a bolt. Did you mean 'count'?"),
        (FLUX.replace("FIELDS", "FEILDS"), "in:9: streams[1].grouping.type: unknown value"),
        (FLUX.replace(": 3", ": 0"), "in:5: bolts[0].parallelism: '0' must be a whole number"),
    ],
)  # fmt: skip
def test_refusals(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize("value", ["[${x}]", "[a, ${x.y[0]}/b, ${ENV-Z}]", "[{k: ${x}}]", "${x}"])
def test_a_placeholder_that_the_graph_does_not_need_may_stay_open(value):
    text = FLUX.replace("parallelism: 3", f"parallelism: 3, constructorArgs: {value}")
    assert converted(text).data == converted(FLUX).data
