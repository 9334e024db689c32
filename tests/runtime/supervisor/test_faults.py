"""What goes wrong around a run: its state folder, its limits, its reader and its links."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support.commands import (
    COMMAND,
    Background,
    anabranch,
    feed,
    json_of,
    read_numbers,
    wait_until,
    write_flow,
    write_numbers,
)

from anabranch import Flow, RunError, connectors, load_network, run
from anabranch.flow.loading import load_flow
from anabranch.flow.pipeline import pipeline_of
from anabranch.flow.stages import stages_of
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.runtime import processes
from anabranch.runtime.clusters import local
from anabranch.runtime.net.reactor import open_listener
from anabranch.runtime.snapshots import retries, storage
from anabranch.runtime.supervisor.attempt import CrashError
from anabranch.runtime.supervisor.deployment import Deployer, given_plan
from anabranch.runtime.supervisor.detour import Detour

pytestmark = pytest.mark.usefixtures("folder")
STATE = ["--state", "state", "--snapshot-every", "50ms"]
COPY = """
    lines = flow.source("read", connectors.Lines("in.txt", follow=os.path.exists("follow")))
    lines.map("step", int, replicas={replicas}).sink("write", connectors.Lines("out.txt"))
"""
NETWORK = {"nodes": {name: {"slots": 3} for name in "abc"}, "default_bandwidth": "1 Gbit/s"}
PLACEMENT = {"read": {"a": 1}, "step": {"b": 2}, "write": {"c": 1}}


def has_written(count):
    return Path("out.txt").exists() and len(read_numbers()) >= count


def test_an_unreadable_folder_is_tried_again_and_then_named(monkeypatch):
    store = storage.SnapshotStorage("state")
    with store.lock:
        state = store.new_generation()
        for use in (
            lambda: storage.is_current(state),
            lambda: storage.write_part(state.path, "one", {"step": {0: b""}}),
            lambda: store.save(store.manifest) is None,
        ):
            Path("state").rename("away")
            monkeypatch.setattr(time, "sleep", lambda _: Path("away").rename("state"))
            assert use()
        Path("state").rename("away")
        monkeypatch.setattr(retries, "RETRY_SECONDS", 0)
        with pytest.raises(RunError, match="cannot read the saved state: No such file"):
            storage.is_current(state)


@pytest.mark.sweep
def test_a_run_outlasts_its_state_folders_absence():
    Path("follow").touch()
    feed(0, 100)
    with Background("run", write_flow(COPY.format(replicas=1)), *STATE) as command:
        wait_until(lambda: has_written(100))
        Path("state").rename("away")
        feed(100, 200)
        wait_until(lambda: "Trying for up to" in command.stderr)
        Path("away").rename("state")
        wait_until(lambda: has_written(200) or command.process.poll() is not None)
        command.process.terminate()
        assert command.process.wait() == 0, command.stderr
    assert read_numbers() == list(range(200))


def deployer_of(replicas, network=NETWORK):
    stages = stages_of(load_flow(write_flow(COPY.format(replicas=replicas))))
    pipeline, network = pipeline_of("test", stages, None), network and load_network(network)
    plan = network and given_plan(pipeline, network, {"placement": PLACEMENT})
    return Deployer(stages, pipeline, network, Scaling(), plan)


def nodes_of(deployment):
    return "".join(sorted(one.node[0] for one in deployment.specs["step"].initial_replicas))


@pytest.mark.parametrize(
    ("replicas", "earlier", "nodes"),
    [
        (None, {"a": 2, "b": 3, "c": 2}, "aabbbcc"),
        (None, {"a": 9, "gone": 9}, "aabbb"),
        (None, {"b": 1}, "bb"),
        ((1, 3), {"b": 2, "c": 2}, "bbc"),
        (2, {"b": 3}, "bb"),
    ],
)
def test_a_restart_has_the_earlier_size_within_the_rules(replicas, earlier, nodes):
    assert nodes_of(deployer_of(replicas).deployment(earlier={"step": earlier})) == nodes


def test_restored_replicas_may_be_deleted_again():
    spec = deployer_of(None, None).deployment(earlier={"step": {"local": 7}}).specs["step"]
    assert [one.is_permanent for one in spec.initial_replicas] == [True] + [False] * 6


@pytest.mark.sweep
def test_a_step_is_back_at_its_size_after_a_crash():
    write_numbers(100_000)
    flow = write_flow("""
        lines = flow.source("read", connectors.Lines("in.txt"))
        lines.map("step", lambda n: time.sleep(0.01) or n, replicas=(1, 4)).sink("write", connectors.Lines("out.txt"))
    """)
    after = []

    def watch(status):
        step = status.operators["step"]
        if not status.crashes and step.replicas == 4:
            raise CrashError("a test crashed it")
        if status.crashes and step.replicas == 4:
            after.append(step.duplications)
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        run(flow, state="state", period=0.2, on_status=watch)
    assert after == [3], "it has four again without another duplication"
    assert json.loads(Path("state/replicas.json").read_text())["step"] == {"local": 4}


@pytest.mark.parametrize(
    ("replicas", "network", "even"),
    [(2, NETWORK, True), ((1, 3), NETWORK, False), (2, None, False)],
)
def test_fixed_replicas_under_a_plan_get_even_shares(replicas, network, even):
    [route] = deployer_of(replicas, network).deployment().specs["read"].routes
    assert route.even == even


def test_the_own_plan_returns_after_a_detour():
    deployer = deployer_of(2)
    for absent, cut in (("b", ()), ((), [("a", "b")])):
        assert deployer.deployment(absent, cut).placement != PLACEMENT
        assert deployer.deployment().placement == PLACEMENT


def test_a_link_that_comes_and_goes_must_hold_ever_longer():
    detour, waits = Detour(), []
    for _ in range(3):
        detour.cut.add(("a", "b"))
        detour.start_over((), ())
        detour.note_answer(("a", "b"), -100)
        for second in range(100):
            detour.note_answer(("a", "b"), second)
            if detour.take_healed():
                waits.append(second)
    assert waits == [3, 6, 12]


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:a and b reach each other again")
def test_a_running_flow_goes_back_to_its_plan_when_the_link_heals():
    Path("follow").touch()
    placements, fed = [], [0]

    def watch(status):
        if placements[-1:] != [status.plan.placement]:
            placements.append(status.plan.placement)
        if status.snapshots and not status.crashes:
            raise CrashError("a and b cannot reach each other", ("a", "b"))
        if len(placements) < 3:
            feed(fed[0], fed[0] + 10)
            fed[0] += 10
        elif has_written(fed[0]):
            raise KeyboardInterrupt

    flow, plan = write_flow(COPY.format(replicas=2)), {"placement": PLACEMENT}
    with contextlib.suppress(KeyboardInterrupt):
        run(
            flow,
            network=load_network(NETWORK),
            plan=plan,
            state="state",
            sample=False,
            on_status=watch,
        )
    assert [one == PLACEMENT for one in placements] == [True, False, True]
    assert read_numbers() == list(range(fed[0]))


def test_one_signal_sent_twice_is_one(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    with processes.noting_signals(signal.SIGTERM) as noted:
        for now[0] in (100.0, 100.01, 101.0):
            signal.raise_signal(signal.SIGTERM)
        now[0] = 200.0
    assert noted == [100.0, 101.0]


def test_a_start_that_fails_drops_nothing():
    flow = write_flow("""
        lines = flow.source("read", connectors.Lines("in.txt", follow=os.path.exists("follow")))
        lines.map("check", lambda _, line: line, setup=lambda: open("needed").close()).sink("write", connectors.Lines("out.txt"))
        lines.key_by(len).count("count").sink("counts", connectors.JsonLines("counts"))
    """)
    write_numbers(5)
    for name in ("follow", "needed"):
        Path(name).touch()
    with Background("run", flow, *STATE) as command:
        wait_until(lambda: has_written(5))
        command.process.terminate()
        assert command.process.wait() == 0
    for name in ("follow", "needed"):
        Path(name).unlink()
    failed = anabranch("run", flow, *STATE, "--drop-state", "count", "--drop-state", "write")
    assert "failed while starting" in failed.stderr
    Path("needed").touch()
    json_of("run", flow, *STATE)
    assert (read_numbers(), Path("counts").read_text().replace(" ", "")) == ([*range(5)], "[1,5]\n")


def test_a_dropped_connectors_folder_is_kept_until_the_next_snapshot():
    spool = storage.connector_folder("state", "a-b", 0) / "spool"

    def start(dropped, text, completes=False):
        """It ends as a killed run does. Returns what the connector found."""
        store = storage.SnapshotStorage("state")
        with store.lock:
            with store.dropping(dropped):
                if dropped:
                    store.save(storage.Manifest())
            found = spool.read_text() if spool.exists() else None
            spool.parent.mkdir(parents=True, exist_ok=True)
            spool.write_text(text)
            if completes:
                store.save(storage.Manifest({"a-b": text}))
        return found

    assert start([], "old", completes=True) is None
    assert start(["a-b"], "new") is None
    assert start([], "old") == "old"
    assert start(["a-b"], "newer", completes=True) == "new"
    assert start([], "") == "newer"
    assert not list(Path("state").glob("dropped-*"))


@pytest.mark.parametrize("options", [[], pytest.param(STATE, marks=pytest.mark.sweep)])
def test_a_record_that_always_segfaults_can_be_found(options):
    write_numbers(100)
    flow = write_flow("""
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        def fragile(line):
            return ctypes.string_at(0) if line == "77" else line

        flow.source("read", connectors.Lines("in.txt")).map("strip", str.strip).map("parse", fragile, fuse=True).sink("write", connectors.Lines("out.txt"))
    """)
    result = anabranch("run", flow, *options)
    assert result.returncode == 1
    assert "flow.py, line 9, in fragile" in result.stderr
    assert ("step 'parse', on '77'" in result.stderr) == bool(options)


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ("key_by(boom).count('count').sink('out', Callback(id))", "before step 'count', on 77"),
        ("sink('out', Callback(boom))", "step 'out', on 77"),
        ("map_batch('all', lambda xs: [*map(boom, xs)]).sink('out', Callback(id))", "a list of"),
    ],
)
@pytest.mark.sweep
def test_a_segfault_in_a_key_a_sink_or_a_batch_names_its_own_record(steps, said):
    flow = write_flow(f"""
        import ctypes, resource
        from anabranch.connectors import Callback
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        def boom(number):
            return ctypes.string_at(0) if number == 77 else number

        flow.source("read", connectors.Items(range(100))).map("same", int).{steps}
    """)
    assert said in anabranch("run", flow, "--state", "state").stderr


@pytest.mark.parametrize("sink", ["Lines('-')", "Callback(print)"])
def test_a_reader_that_leaves_ends_the_run_quietly(sink):
    flow = write_flow(
        f"flow.source('read', connectors.Items(range(10**9))).sink('write', connectors.{sink})"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "run", flow], text=True, **pipes) as process:
        assert process.stdout.readline() == "0\n"
        process.stdout.close()
        said = [line for line in process.stderr if "backlog" not in line]
    assert (process.returncode, said) == (141, [])


@pytest.mark.parametrize("limit", [24, pytest.param(10, marks=pytest.mark.sweep)])
def test_a_low_limit_on_open_files_is_named(limit):
    write_numbers(10)
    result = anabranch(
        "run",
        write_flow(COPY.format(replicas=16)),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
    )
    assert result.returncode == 1
    assert f"only {limit} open files. Raise that limit with ulimit -n" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_flow_runs_over_ipv6(monkeypatch):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError as error:
        pytest.skip(f"no IPv6 loopback: {error}")
    monkeypatch.setattr(local, "LOOPBACK", "::1")
    monkeypatch.setattr(local, "open_listener", lambda: open_listener("::1"))
    write_numbers(100)
    run(write_flow(COPY.format(replicas=2)))
    assert read_numbers() == list(range(100))


def test_a_slow_lookup_still_has_its_table_after_a_crash():
    def key_of(number):
        time.sleep(0.001)
        if number == 2_500 and not Path("crashed").exists():
            Path("crashed").touch()
            os._exit(1)
        return number % 10

    flow = Flow("lookup")
    rows = flow.source("rows", connectors.Items(range(10))).key_by(abs)
    numbers = connectors.Paced(connectors.Items(range(3_000)), [(0, 900), (60, 0)])
    found = flow.source("read", numbers).lookup("find", rows, key=key_of)
    found.sink("write", connectors.JsonLines("out.jsonl"))
    run(flow, state="state", period=0.1, snapshot_every=0.1)
    written = sorted(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert Path("crashed").exists()
    assert written == [[number, number % 10] for number in range(3_000)]
