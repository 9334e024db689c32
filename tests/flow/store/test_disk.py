import dataclasses
import datetime as dt
import enum
import ipaddress
import os
import uuid
from collections import namedtuple
from decimal import Decimal
from fractions import Fraction
from itertools import combinations
from pathlib import Path, PurePosixPath
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from anabranch import Flow, InputError, RunError, collect, connectors
from anabranch.flow.state import time_queue
from anabranch.flow.store import store as stores
from anabranch.flow.store.store import Store
from anabranch.model.key_groups import exact_spelling

FILE = connectors.Lines("never-opened")
Pair = namedtuple("Pair", "one other")
Colour, Shade = enum.Enum("Colour", "RED"), enum.Enum("Shade", "RED")


@dataclasses.dataclass(frozen=True)
class Place:
    name: str
    note: str = dataclasses.field(default="", compare=False)


NOON = dt.datetime(2026, 1, 1, 12, tzinfo=dt.UTC)
KEYS = [
    *(
        1,
        1.0,
        True,
        Fraction(1),
        np.int64(1),
        np.True_,
        "1",
        "1/1",
        b"1",
        0.5,
        Decimal("0.5"),
        1 + 1j,
    ),
    *(0, -0.0, None, "", b"", (), frozenset(), ("",), (None,), float("inf"), float("-inf")),
    *((1, 1), Pair(1, 1.0), ("a,b",), ("a", "b"), (("a",), "b"), (("a", "b"),), "\udc80"),
    *(frozenset("ab"), frozenset("ba"), Colour.RED, Shade.RED, "RED", Place("a"), Place("a", "b")),
    *(("a",), NOON, NOON.astimezone(dt.timezone(dt.timedelta(hours=2))), NOON.replace(tzinfo=None)),
    *(NOON.date(), "2026-01-01", Path("a"), PurePosixPath("a"), "a", uuid.UUID(int=1)),
    *(ipaddress.ip_address("10.0.0.1"), "10.0.0.1", dt.timedelta(1)),
]


def test_keys_are_one_on_disk_just_if_they_are_in_a_dict():
    for one, other in combinations(KEYS, 2):
        assert (exact_spelling(one) == exact_spelling(other)) == (len({one, other}) == 1), (
            one,
            other,
        )


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(stores, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(stores, "_CHECK_FACTOR", 0)


def counted(records, **options):
    flow = Flow("test")
    keyed = flow.source("in", FILE).key_by(lambda key: key)
    keyed.fold("step", 0, lambda n, _: n + 1, **options).sink("out", FILE)
    return dict(collect(flow, {"in": records})["out"])


@pytest.mark.usefixtures("eager")
def test_both_stores_count_any_keys_alike_and_leave_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    records = Random(0).choices(KEYS, k=2_000)
    assert counted(records, store="disk", cache="1 B") == counted(records)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("eager")
def test_a_disk_that_fails_is_not_blamed_on_a_record(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "no" / "such"))
    with pytest.raises(RunError, match=r"step 'step' cannot keep its state in .*such"):
        counted(range(1_000), store="disk", cache="1 B", on_error="skip")


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(
    ("value", "size"),
    [(lambda n: bytes(10_000), 10_000), (lambda n: [n / 3 for _ in range(300)], 9_600)],
)
def test_the_cache_keeps_to_its_size_and_keeps_the_keys_in_use(value, size):
    store = Store("step", is_on_disk=True, cache_bytes=100 * size)
    [table, *_] = store.declare("values")
    for key in range(1_000):
        table[key], table["busy"] = value(key), value(0)
        store.make_room()
        assert table.cached <= 110
    assert not table.rows.has("busy")
    assert dict(table.scan()) == {key: value(key) for key in range(1_000)} | {"busy": value(0)}


@pytest.fixture
def clock(monkeypatch):
    """Its time passes only when a test says so, and none of it on the processor."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, thread_time=lambda: 0.0)
    monkeypatch.setattr(stores, "time", clock)
    return clock


def test_a_stall_during_a_check_does_not_put_off_the_next_ones(clock, monkeypatch):
    def stall_once(*_):
        clock.now = clock.now or 60.0
        return 100

    monkeypatch.setattr(stores.EntrySize, "estimate", stall_once)
    store = Store("step", is_on_disk=True, cache_bytes=10_000)
    [table, *_] = store.declare("values")
    for key in range(1_000):
        table[key] = key
        store.make_room()
        clock.now += 1
        assert table.cached <= 110


@pytest.mark.parametrize("pause", [0, 1], ids=["last check skipped", "last check made"])
def test_a_cache_that_a_burst_overfills_shrinks_afterwards_and_is_then_left_alone(clock, pause):
    store = Store("step", is_on_disk=True, cache_bytes=10_000)
    [table, *_] = store.declare("values")
    store.make_room()
    table.update(dict.fromkeys(range(1_000), 0))
    clock.now += pause
    store.make_room()
    while store.may_be_overfull and clock.now < 5:
        clock.now += 1
        store.make_room()
    assert (table.cached, store.may_be_overfull) == (0, False)
    assert dict(table.scan()) == dict.fromkeys(range(1_000), 0)


@pytest.mark.parametrize("seed", range(5))
def test_a_queue_on_disk_gives_its_entries_in_order(monkeypatch, seed):
    monkeypatch.setattr(time_queue, "_HEAD", 3)
    monkeypatch.setattr(time_queue, "_LEAST_TO_CLEAN", 2)
    rng, store = Random(seed), Store("step", is_on_disk=True, cache_bytes=1e9)
    queue, pending, now = time_queue.TimeQueue(store, "queue", has_records=True), {}, -500
    for number in range(2_000):
        group, rank, at = rng.randrange(3), rng.randrange(3), now + rng.randrange(300)
        pending[queue.add(group, at, rank, number)] = group, at, rank, number, None
        if rng.random() < 0.4 and not pending[id := rng.choice(list(pending))][2]:
            queue.cancel(pending.pop(id)[0], id)
        if rng.random() < 0.1:
            store.age(group)
        if rng.random() < 0.05:
            now += rng.randrange(40)
            due = sorted(id for id in pending if pending[id][1] <= now)
            assert list(queue.take(now)) == list(map(pending.pop, due))
    assert list(queue.take(float("inf"))) == [pending[id] for id in sorted(pending)]


def test_the_database_of_a_killed_replica_is_removed_and_that_of_a_live_one_is_not(tmp_path):
    def opened():
        store = Store("step", is_on_disk=True, cache_bytes=0)
        store.database.parent = tmp_path
        store.database.write([(b"key", b"value")])
        return store

    (tmp_path / "anabranch-store-killed").mkdir()
    live = opened()
    for folder in tmp_path.iterdir():
        os.utime(folder, (0, 0))
    later = opened()
    assert len(list(tmp_path.iterdir())) == 2
    assert live.database.get(b"key") == later.database.get(b"key") == b"value"


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda keyed: keyed.map("step", str, store="disk"), "a map keeps no state"),
        (lambda keyed: keyed.count("step", store="disc"), "disk"),
        (lambda keyed: keyed.count("step", cache="1 GB"), "store='disk'"),
    ],
)
def test_a_misuse_of_the_store_is_refused(build, problem):
    with pytest.raises(InputError, match=problem):
        build(Flow("test").source("in", FILE).key_by(str))
