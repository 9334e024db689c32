"""Large state in real processes."""

import base64
import json
from pathlib import Path

import pytest
from support.commands import Background, anabranch, feed, wait_until, write_flow
from support.stored import written

from anabranch.flow.store.stored_names import load_stored
from anabranch.runtime.snapshots.coordinator import SnapshotCoordinator
from anabranch.runtime.snapshots.storage import SnapshotStorage

pytestmark = pytest.mark.usefixtures("folder")

SUMS = """
    lines = connectors.Lines("in.txt", follow=os.path.exists("follow"))
    keyed = flow.source("read", lines).map("parse", int, fuse=True).key_by(lambda n: n % 5_000)
    add = lambda total, n: ((total or 0) + n,) * 2
    sums = keyed.stateful_map("sum", add, store=sys.argv[1], cache="20 kB", replicas=int(sys.argv[2]))
    sums.sink("write", connectors.JsonLines("sums.jsonl"))
"""
RUN = ("run", "flow.py", "--state", "state", "--snapshot-every", "50ms")


def has_written(count):
    return Path("sums.jsonl").exists() and len(written("sums")) == count


def test_state_outlives_changes_of_store_and_of_size_with_kills_between():
    write_flow(SUMS)
    Path("follow").touch()
    for round, (store, replicas) in enumerate([("disk", 2), ("memory", 3), ("disk", 1)], 1):
        feed(10_000 * (round - 1), 10_000 * round)
        with Background(*RUN, "--", store, replicas):
            wait_until(lambda round=round: has_written(10_000 * round))
            if store == "disk":
                wait_until(lambda: list(Path("state/stores").glob("*/CURRENT")))
    Path("follow").unlink()
    feed(30_000, 35_000)
    assert not anabranch(*RUN, "--", "memory", 2).returncode
    assert sorted(written("sums")) == sorted(sum(range(n, -1, -5_000)) for n in range(35_000))
    assert {path.suffix for path in Path("state/parts").iterdir()} == {".part"}
    assert not Path("state/stores").exists()


def test_a_cache_is_brought_to_its_size_though_no_more_records_come():
    write_flow(SUMS.replace("20 kB", "1 B"))
    Path("follow").touch()
    feed(7, 8)
    # With no snapshot between, the one check after the record spares its key as lately used.
    with Background(*RUN[:-1], "1 h", "--", "disk", 1) as run:
        wait_until(lambda: list(Path("state/stores").glob("*/CURRENT")))
        feed(5_007, 5_008)
        run.process.terminate()
        run.process.wait()
    Path("follow").unlink()
    assert not anabranch(*RUN, "--", "disk", 1).returncode
    assert written("sums") == [7, 5_014]


def test_an_idle_flow_writes_nothing_and_goes_on_when_records_come():
    write_flow(SUMS)
    Path("follow").touch()
    feed(0, 100)

    def files():
        return {path: path.stat().st_mtime_ns for path in Path("state").rglob("*")}

    def status_lines():
        return run.stderr.count("backlog")

    with Background(*RUN, "--", "memory", 1) as run:
        wait_until(lambda: has_written(100))
        # The status comes every 2 s, in which forty snapshots would be due.
        seen = [status_lines()]
        for _ in range(2):
            wait_until(lambda: status_lines() > seen[-1])
            seen.append(status_lines())
        before = files()
        wait_until(lambda: status_lines() > seen[-1])
        assert files() == before
        feed(100, 101)
        wait_until(lambda: has_written(101))


ONCE = """
    lines = flow.source("read", connectors.Lines("in.txt", follow=True)).key_by(str)
    lines.distinct("once", within=3).sink("write", connectors.JsonLines("sums.jsonl"))
"""


def test_a_key_that_expires_in_an_idle_flow_stays_forgotten_after_a_kill():
    def expiry_is_saved():
        parts = json.loads(Path("state/manifest.json").read_text()).get("keyed", ())
        headers = (load_stored(base64.b64decode(part["header"])) for part in parts)
        return any(header["expiry"][1] > 3e6 for header in headers)

    write_flow(ONCE)
    feed(0, 1)
    with Background(*RUN):
        wait_until(lambda: has_written(1) and expiry_is_saved())
    feed(0, 1)
    with Background(*RUN):
        wait_until(lambda: has_written(2))


AHEAD = """
    def behind():
        while not os.path.exists("go"):
            time.sleep(0.01)
        yield from ((n, n) for n in range(0, 30_000, 1_000))

    early = connectors.Items(lambda: ((n, f"{n:<10000}") for n in range(30_000)))
    keyed = [
        flow.source(name, source, event_time=lambda row: row[0], idle="1 h").key_by(lambda row: row[0])
        for name, source in (("early", early), ("behind", connectors.Items(behind)))
    ]
    keyed[0].join("join", keyed[1], cache="10 MB", replicas=1).map("key", lambda pair: pair[0], fuse=True).sink("write", connectors.JsonLines("out.jsonl"), fuse=True)
"""


def test_a_join_whose_one_input_is_300_mb_ahead_keeps_it_on_disk():
    with Background("run", write_flow(AHEAD)) as run:
        wait_until(lambda: "early x0" in run.stderr)
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in run.processes()]
        Path("go").touch()
        assert run.process.wait() == 0, run.stderr
    assert max(int(text.split("VmHWM:")[1].split()[0]) for text in statuses) < 200_000
    assert written("out") == list(range(0, 30_000, 1_000))


def test_a_sinks_outage_adds_no_pause_before_the_next_snapshot():
    with (storage := SnapshotStorage("state")).lock:
        snapshots = SnapshotCoordinator(storage, {}, 1.0)
        epoch = snapshots.begin(100.0)
        snapshots.note_outage(160.0)
        assert snapshots.complete(epoch, 160.1)
    assert snapshots.due_at == 161.1
