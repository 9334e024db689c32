"""Whole flows, as real processes."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.commands import (
    Background,
    anabranch,
    json_of,
    read_numbers,
    write_flow,
    write_json,
    write_numbers,
)

from anabranch import Flow, InputError, connectors, run

pytestmark = pytest.mark.usefixtures("folder")

NETWORK = {
    "nodes": {
        "cam-1": {"slots": 4, "labels": ["camera"]},
        "cam-2": {"slots": 4, "labels": ["camera"]},
        "cloud": {"slots": 4},
    },
    "default_bandwidth": "10 Mbit/s",
}


def lines(name):
    return sorted(Path(name).read_text().splitlines())


def test_every_kind_of_step_together():
    write_numbers(3000)
    Path("more.jsonl").write_text('{"n": -1}\n{"n": -2}\n')
    flow = write_flow("""
        numbers = flow.source("read", connectors.Lines("in.txt")).map("parse", int, fuse=True)
        even = numbers.filter("even", lambda n: n % 2 == 0, replicas=2)
        twice = numbers.flat_map("twice", lambda k, n: [n] * k, setup=lambda: 2)
        more = flow.source("more", connectors.JsonLines("more.jsonl")).map("n", lambda r: r["n"])
        merged = even.merge("all", twice).merge(more)
        merged.sink("write", connectors.Lines("out.txt"))
        pairs = merged.key_by(lambda n: (n % 7, "key")).count("count", replicas=3)
        pairs.map("check", lambda pair: [pair[0][0], type(pair[0]).__name__, pair[1]]).sink(
            "counts", connectors.JsonLines("counts.jsonl"), fuse=True
        )
    """)
    result = json_of("run", flow)
    expected = sorted([*range(0, 3000, 2), *range(3000), *range(3000), -1, -2])
    assert read_numbers() == expected
    counts = Counter(number % 7 for number in expected)
    assert [*map(json.loads, lines("counts.jsonl"))] == [[k, "tuple", counts[k]] for k in range(7)]
    totals = {
        name: (op["records_in"], op["records_out"]) for name, op in result["operators"].items()
    }
    assert totals["parse"] == (3000, 3000)
    assert totals["even"] == (3000, 1500)
    assert totals["count"] == (7502, 7)
    assert result["operators"]["count"]["peak_replicas"] == 3


def test_an_empty_input_ends_with_an_empty_output():
    write_numbers(0)
    flow = Flow("empty")
    flow.source("read", connectors.Lines("in.txt")).key_by(str).count("count").sink(
        "write", connectors.Lines("out.txt")
    )
    assert run(flow).operators["write"].records_in == 0
    assert Path("out.txt").read_text() == ""


def test_a_flow_object_runs_with_its_lambdas_and_local_classes():
    @dataclass(frozen=True)
    class Reading:
        value: int
        blob: bytes

    write_numbers(40)
    flow = Flow("objects")
    readings = flow.source("read", connectors.Lines("in.txt")).map(
        "make", lambda line: Reading(int(line), b"x" * 10 ** (int(line) % 8))
    )
    readings.map("take", lambda r: r.value * isinstance(r, Reading)).sink(
        "write", connectors.Lines("out.txt")
    )
    run(flow)
    assert read_numbers() == list(range(40))


def test_a_broadcast_reaches_every_replica_and_each_runs_its_own_setup():
    write_numbers(50)
    flow = write_flow("""
        flow.source("read", connectors.Lines("in.txt")).map(
            "tag", lambda pid, line: pid, setup=os.getpid, replicas=3, grouping="broadcast"
        ).sink("write", connectors.Lines("out.txt"))
    """)
    json_of("run", flow)
    assert list(Counter(read_numbers()).values()) == [50, 50, 50]


def test_on_a_network_each_node_has_a_host_and_local_records_stay_there():
    for node in ("cam-1", "cam-2"):
        Path(node).write_text(f"{node}\n" * 200)
    flow = write_flow("""
        (
            flow.source("read", connectors.Lines("{node}"), on_each="camera")
            .map("near", lambda line: f"{line} {os.getppid()}", grouping="local")
            .map("far", lambda line: f"{line} {os.getppid()}", pin="cloud")
            .sink("write", connectors.Lines("out.txt"), pin="cloud")
        )
    """)
    result = json_of("run", flow, "--network", *write_json(network=NETWORK))
    assert result["plan"]["placement"]["near"] == {"cam-1": 1, "cam-2": 1}
    seen = Counter(tuple(line.split()) for line in lines("out.txt"))
    assert list(seen.values()) == [200, 200]
    assert len({host for _, *hosts in seen for host in hosts}) == 3


def test_the_file_gets_its_arguments_and_its_prints_stay_out_of_the_json():
    write_numbers(3, "data.txt")
    Path("helper.py").write_text("def shout(line):\n    print('seen', line)\n    return line\n")
    flow = write_flow("""
        from helper import shout
        print("loading")
        flow.source("read", connectors.Lines(sys.argv[2])).map("shout", shout).sink(
            "write", connectors.Lines("out.txt")
        )
    """)
    result = anabranch("run", flow, "--json", "--", "--input", "data.txt")
    assert json.loads(result.stdout)["operators"]["write"]["records_in"] == 3
    assert {"loading", "seen 2"} <= set(result.stderr.splitlines())


def test_a_flow_that_is_all_one_operator_reads_in_growing_batches():
    flow = write_flow("""
        sizes = flow.source("read", connectors.Items(range(100_000))).map_batch("size", lambda batch: [len(batch)], fuse=True)
        sizes.sink("write", connectors.Lines("out.txt"), fuse=True)
    """)
    json_of("run", flow)
    assert sum(read_numbers()) == 100_000 > 100 * len(read_numbers())


def test_a_worker_loads_neither_the_planner_nor_the_reports():
    write_numbers(1)
    flow = write_flow("""
        flow.source("read", connectors.Lines("in.txt")).flat_map(
            "modules", lambda _: list(sys.modules)
        ).sink("write", connectors.Lines("out.txt"))
    """)
    json_of("run", flow, "--network", *write_json(network=NETWORK))
    modules = set(lines("out.txt"))
    assert "anabranch.protocol.replica" in modules
    assert not modules & {"anabranch.planning", "anabranch.report", "numpy", "rich", "typer"}


@pytest.mark.parametrize(
    ("step", "status", "messages"),
    [
        ("map('bad', lambda n: 1 / (int(n) - 777))", 1, ["step 'bad' failed on the record '777'", 'flow.py", line 5', "ZeroDivisionError"]),
        ("map('bad', lambda model, n: n, setup=lambda: {}['model'])", 1, ["step 'bad' failed while starting", "KeyError"]),
        ("map('bad', lambda n: sys.exit(0))", 1, ["step 'bad' failed on the record '0'", "SystemExit"]),
        ("map('bad', lambda n: os._exit(0))", 1, ["a replica of step 'bad' on local exited with status 0"]),
        ("map('bad', lambda n: n if n != '777' else os.kill(os.getpid(), 9))", 1, ["step 'bad' on local was killed by signal 9"]),
        ("map('bad', lambda n: n if n != '777' else os.kill(os.getppid(), 9))", 1, ["the host of node local died"]),
        ("map('bad', lambda n: (x for x in n))", 1, ["step 'bad' emitted the record <generator", "cannot be sent"]),
        ("map('bad', lambda n: object())", 1, ["step 'write' failed on the record <object", "cannot be written as JSON"]),
        ("map('bad', str, replicas=50)", 1, ["no placement: the flow starts with 52 replicas and has 9 slots"]),
        ("map('bad', undefined)", 2, ["flow.py: it failed while loading", "NameError"]),
        ("merge(flow.source('other', connectors.Lines('missing')))", 2, ["missing: cannot read it"]),
    ],
)  # fmt: skip
def test_a_failure_names_its_cause_and_leaves_the_old_output(step, status, messages):
    write_numbers(2000)
    Path("out.txt").write_text("old\n")
    source = "flow.source('read', connectors.Lines('in.txt'))"
    flow = write_flow(f"\n{source}.{step}.sink('write', connectors.JsonLines('out.txt'))")
    result = anabranch("run", flow, "--slots", 9)
    assert result.returncode == status
    for message in messages:
        assert message in result.stderr
    assert "/anabranch/" not in result.stderr
    assert Path("out.txt").read_text() == "old\n"
    assert "host" in messages[0] or not Path("out.txt.partial").exists()


def test_a_sink_that_finishes_early_is_not_committed_if_the_run_fails_later():
    write_numbers(1)
    flow = write_flow("""
        def fail_after_the_other_sink(line):
            while not (os.path.exists("early.partial") and os.path.getsize("early.partial")):
                time.sleep(0.01)
            raise ValueError

        flow.source("one", connectors.Lines("in.txt")).sink("early", connectors.Lines("early"))
        late = flow.source("two", connectors.Lines("in.txt")).map("bad", fail_after_the_other_sink)
        late.sink("late", connectors.Lines("late"))
    """)
    assert anabranch("run", flow).returncode == 1
    assert not list(Path().glob("early*"))


def test_a_sink_on_redirected_standard_output_loses_nothing():
    write_numbers(1000)
    flow = write_flow(
        'flow.source("r", connectors.Lines("in.txt")).sink("w", connectors.Lines("/dev/stdout"))'
    )
    with Background("run", flow) as command:
        assert command.process.wait() == 0
    assert command.stdout == Path("in.txt").read_text()
    assert "Finished" in command.stderr


def test_a_flow_file_behaves_like_a_script():
    Path("sub").mkdir()
    write_numbers(100, "sub/in.txt")
    Path("statistics.py").write_text("ORIGIN = 'neighbour'\n")
    flow = write_flow("""
        import multiprocessing, statistics
        os.chdir("sub")
        log = open("log", "w")
        log.write("header\\n")

        def stop_a_child(line):
            context = multiprocessing.get_context("fork")
            running = context.Event()
            child = context.Process(target=lambda: running.set() or time.sleep(3600))
            child.start()
            running.wait()
            child.terminate()
            child.join()
            log.write(f"{statistics.ORIGIN}\\n")
            return line

        first = flow.source("read", connectors.Lines("in.txt")).filter("first", lambda n: n == "0")
        first.map("step", stop_a_child).sink("write", connectors.Lines("out.txt"))
    """)
    json_of("run", flow)
    assert Path("sub/log").read_text() == "header\nneighbour\n"
    assert read_numbers("sub/out.txt") == [0]


def test_a_file_that_runs_itself_unguarded_is_told_the_mend():
    result = anabranch("run", write_flow("import anabranch; anabranch.run(flow)"))
    assert result.returncode == 2
    assert "__main__" in result.stderr


@pytest.mark.parametrize(
    "options", [{"period": "1"}, {"slots": "many"}, {"args": "a b"}, {"network": "n.yaml"}]
)
def test_wrong_arguments_are_input_errors(options):
    with pytest.raises(InputError):
        run("flow.py", **options)


@pytest.mark.parametrize("options", [[], ["--state", "state"]])
def test_two_sinks_on_one_path_are_refused_before_anything_is_written(options):
    flow = write_flow("""
        numbers = flow.source("read", connectors.Items([1]))
        numbers.sink("one", connectors.Lines("out.txt"))
        numbers.sink("two", connectors.Lines("./out.txt"))
    """)
    result = anabranch("run", flow, *options)
    assert (result.returncode, Path("out.txt").exists()) == (2, False)
    assert "out.txt" in result.stderr
