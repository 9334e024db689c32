"""A real Flink runs flink/Job.java, and its three descriptions of the job are converted."""

import json
import os
import socket
import subprocess
from http.client import HTTPConnection
from pathlib import Path

import pytest
from support.commands import wait_until

from anabranch import convert, load_network, load_pipeline, plan
from anabranch.model.units import parse_rate, parse_size

JARS = Path(os.environ.get("SERVICES", "run-make-test-services")).resolve() / "flink"
PAD = 'pad <100> & "go"'


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The folder with what Flink said once the job had finished."""
    folder = tmp_path_factory.mktemp("flink")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    source = Path(__file__).parent / "flink/Job.java"
    subprocess.run(["javac", "-proc:none", "-cp", f"{JARS}/*", "-d", folder, source], check=True)
    java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{JARS}/*:{folder}"]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([*java, "Job", str(port), folder], stdout=log, stderr=log)

    def get(path):
        assert process.poll() is None, (folder / "log").read_text()
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        try:
            connection.request("GET", path)
            return connection.getresponse().read()
        except ConnectionError:
            return b"{}"
        finally:
            connection.close()

    try:
        [job] = wait_until(lambda: json.loads(get("/jobs")).get("jobs"))
        path = f"/jobs/{job['id']}"
        wait_until(lambda: json.loads(get(path)).get("state") == "FINISHED")
        (folder / "job.json").write_bytes(get(path))
        (folder / "job-plan.json").write_bytes(get(f"{path}/plan"))
    finally:
        process.kill()
        process.wait()
    return folder


@pytest.mark.parametrize("name", ["execution-plan.json", "job-plan.json", "job.json"])
def test_every_description_gives_the_graph_that_was_built(saved, name):
    operators = convert(saved / name).data["operators"]
    assert {
        name: (keys["replicas"], [(i["from"], i["grouping"]) for i in keys.get("inputs", [])])
        for name, keys in operators.items()
    } == {
        "Source: numbers": (1, []),
        PAD: (1, [("Source: numbers", "local")]),
        "quarter": (2, [(PAD, "shuffle")]),
        "keyed: Writer": (2, [("quarter", "key")]),
        "everyone: Writer": (3, [("quarter", "broadcast")]),
    }


def test_the_counters_give_the_figures_that_the_job_has(saved):
    conversion = convert(saved / "job.json")
    pad, quarter = (conversion.data["operators"][name] for name in (PAD, "quarter"))
    assert quarter["selectivity"] == pytest.approx(0.25, rel=0.05)
    record_bits = parse_size(pad["record_size"])
    assert 100 <= record_bits / 8 <= 120  # Flink adds a length, a tag and perhaps a time.
    # It sleeps 2 ms on each record, and a busy machine only makes that longer.
    assert 50 < parse_rate(quarter["capacity"]) / record_bits <= 510
    network = load_network({"nodes": {"only": {"slots": 9}}})
    assert 0 < plan(load_pipeline(conversion.data), network).mst_bps < float("inf")
