import subprocess
from pathlib import Path
from random import Random

import pytest
from support.commands import Background, anabranch, json_of, wait_until, write_flow, write_json
from support.simulations import sweep

from anabranch import load_network, load_pipeline, testbed
from benchmarks.network import drop

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore:this machine")]

QUICK = ["--trial-time", "2s"]
TWO = {
    "nodes": {"a": {"slots": 2}, "b": {"slots": 2}},
    "links": [{"between": ["a", "b"], "bandwidth": "20 Mbit/s"}],
}
ACROSS = {"operators": {"in": {"pin": "a"}, "out": {"inputs": ["in"], "pin": "b"}}}


def own_interfaces():
    return subprocess.run(["cat", "/proc/self/net/dev"], capture_output=True).stdout.count(b":")


@pytest.mark.parametrize("limit", ["link", "replica", *map(sweep, ("uplink", "downlink"))])
def test_each_kind_of_limit_is_measured_near_its_prediction(limit):
    """Everything goes by way of a router."""
    nodes = {"a": {"slots": 1}, "router": {"slots": 0}, "b": {"slots": 1}, "c": {"slots": 1}}
    links = [{"between": [name, "router"], "bandwidth": "1 Gbit/s"} for name in "abc"]
    out = {"inputs": [{"from": "in", "fraction": 0.5}], "pin": {"b": 1, "c": 1}}
    match limit:
        case "link":
            links[1]["bandwidth"] = "50 Mbit/s"
        case "uplink":
            nodes["router"]["uplink"] = "100 Mbit/s"
        case "downlink":
            nodes["c"]["downlink"] = "50 Mbit/s"
        case "replica":
            nodes["c"]["speed"], out["capacity"] = 0.5, "100 Mbit/s"
    pipeline = load_pipeline({"operators": {"in": {"pin": "a"}, "out": out}})
    result = testbed(
        pipeline, load_network({"nodes": nodes, "links": links}), trial_time=2, rates=[400e6]
    )
    assert (result.predicted_mst_bps, result.plan.bottleneck.kind) == (200e6, limit)
    assert result.measured_mst_bps == pytest.approx(190e6, rel=0.15)
    assert not result.trials[0].flat
    assert result.trials[0].output_bps == pytest.approx(95e6, rel=0.2)


def test_background_traffic_takes_its_share():
    files = write_json(pipeline=ACROSS, network=TWO)
    result = json_of(
        "testbed", *files, *QUICK, "--background", "a->b=12 Mbit/s", "--scale", 1, "--shape-acks"
    )
    assert result["predicted_mst_bps"] == 8e6
    assert result["measured_mst_bps"] == pytest.approx(7.6e6, rel=0.15)


def test_a_real_flow_runs_on_a_sample_and_opens_no_sink():
    Path("in.txt").write_text("".join(f"{Random(n).randbytes(500).hex()}\n" for n in range(2_000)))
    flow = write_flow("""
        lines = flow.source("read", connectors.Lines("in.txt"), pin="a")
        lines.map("halve", lambda line: line[500:]).sink("write", connectors.Lines("out.txt"), pin="b")
    """)
    result = json_of("testbed", flow, *write_json(network=TWO), *QUICK)
    assert result["predicted_mst_bps"] == pytest.approx(40e6, rel=0.03)
    assert result["measured_mst_bps"] == pytest.approx(37e6, rel=0.15)
    assert not list(Path().glob("out.txt*"))


@pytest.mark.parametrize("options", [[], sweep(["--scale", "0.1", "--pipeline", "figures.yaml"])])
def test_a_slow_step_is_the_limit_however_fast_the_links_are(options):
    flow = write_flow("""
        import random
        blobs = flow.source("read", connectors.Items([random.Random(n).randbytes(50_000) for n in range(200)]), pin="a")
        blobs.map("slow", lambda blob: time.sleep(0.1) or blob).sink("write", connectors.Callback(len), pin="b")
    """)
    Path("figures.yaml").write_text(
        "operators: {read: {}, slow: {inputs: [read], capacity: 5 Mbit/s}}"
    )
    network = TWO | {"links": [{"between": ["a", "b"], "bandwidth": "2 Gbit/s"}]}
    result = json_of("testbed", flow, *write_json(network=network), *options)
    assert result["plan"]["bottleneck"]["operator"] == "slow"
    assert result["predicted_mst_bps"] == pytest.approx(5e6 if options else 3.6e6, rel=0.12)
    assert 2e6 < result["measured_mst_bps"] < 4.1e6


def test_a_replica_leaves_a_real_link_that_has_dropped():
    nodes = {name: {"slots": 1} for name in ("here", "first", "second", "there")}
    links = [
        {"between": [end, name], "bandwidth": speed}
        for name, speed in (("first", "50 Mbit/s"), ("second", "40 Mbit/s"))
        for end in ("here", "there")
    ]
    operators = {
        "in": {"pin": "here"},
        "work": {"inputs": ["in"]},
        "out": {"inputs": ["work"], "pin": "there"},
    }
    one = drop.drop_in(
        load_pipeline({"operators": operators}), load_network({"nodes": nodes, "links": links})
    )
    [bps], moves = drop.on_the_testbed(one, spans=[(14, 22)])
    assert moves == 1
    assert bps >= 0.8 * one.optimum_bps


def test_nothing_is_left_after_a_kill():
    before = own_interfaces()
    with Background(
        "testbed", *write_json(pipeline=ACROSS, network=TWO), "--background", "b->a=1 Mbit/s"
    ) as run:
        wait_until(lambda: len(run.processes()) >= 9)
        assert own_interfaces() == before
        run.process.kill()
        wait_until(lambda: not run.processes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--background", "a->x=1 Mbit/s"], "unknown node 'x'"),
        (["--background", "a->b=20 Mbit/s"], "it fills the way"),
        (["--background", "a b"], "Write it as"),
        (["--scale", "-1"], "scale"),
    ],
)
def test_bad_options_are_refused(options, message):
    result = anabranch("testbed", *write_json(pipeline=ACROSS, network=TWO), *options)
    assert result.returncode == 2
    assert message in result.stderr


def test_a_network_too_large_for_a_full_table_is_measured_on_the_nodes_in_use():
    nodes = {name: {"slots": 1} for name in ("a", "b")}
    nodes |= {f"router-{index}": {"slots": 0} for index in range(4_000)}
    links = [{"between": ["a", "b"], "bandwidth": "20 Mbit/s"}]
    network = load_network({"nodes": nodes, "links": links})
    reader = {"inputs": {"from": "read", "grouping": "nearest"}}
    pipeline = load_pipeline({"operators": {"read": {}, "write": reader}})
    result = testbed(pipeline, network, plan={"read": "a", "write": "b"}, trial_time=2)
    assert result.measured_mst_bps == pytest.approx(20e6, rel=0.15)
