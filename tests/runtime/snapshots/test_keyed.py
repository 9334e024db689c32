"""Snapshots of keyed state beside a plain dict, with all that can happen while one is written."""

import copy
import json
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path
from random import Random

import pytest
from msgspec.structs import replace
from support.cases import seed_blocks
from support.saved_owners import SavedOwners, SlowestThread, dumped, restored

from anabranch import Flow, InputError, connectors
from anabranch.flow.stages import stages_of
from anabranch.flow.store import changes
from anabranch.model.key_groups import KEY_GROUPS, KeyedBatch
from anabranch.runtime.snapshots import change_log, retries, segments
from anabranch.runtime.snapshots.storage import SnapshotStorage

FILE = connectors.Lines("never-opened")


def keep(values, record):
    """It changes its state in place, which a snapshot under way must not see."""
    if record is None:
        return None, None
    values = values or []
    values[:] = [*values[-2:], record]
    return values, None


def stage_on(store, **options):
    flow = Flow("test")
    keyed = flow.source("in", FILE).key_by(itemgetter(0))
    keyed.stateful_map("step", keep, store=store, **options).sink("out", FILE)
    return stages_of(flow)["step"]


@pytest.fixture
def storage(tmp_path):
    storage = SnapshotStorage(tmp_path)
    with storage.lock:
        yield storage


def give(owners, entries, groups=KEY_GROUPS):
    for key, record in entries:
        batch = KeyedBatch([record], [key], bytes([key % groups]))
        owners.chains[owners.places[key % groups]].process([batch])


def contents(owners):
    tables = (
        table for state in owners.states for own in state.store.tables for table in own.values()
    )
    entries = [entry for table in tables for entry in table.scan()]
    assert len(entries) == len(dict(entries))
    return dict(entries)


def folder_sizes(storage):
    return {path.name: path.stat().st_size for path in (storage.folder / "parts").iterdir()}


class History:
    GROUPS = 6

    def __init__(self, storage, seed):
        self._storage, self._rng = storage, Random(seed)
        self._saved = {}
        self._restart()

    def step(self):
        moves = [self._change] * 6 + [self._write, self._age, self._hand_over, self._barrier] * 3
        self._rng.choice([*moves, self._check_or_restart])(self._rng.randrange(2))

    def _restart(self):
        rng, stage = self._rng, stage_on(self._rng.choice(["memory", "disk"]))
        # One owner often has no groups at all.
        places = [rng.randrange(2) for _ in range(self.GROUPS)] + [0] * (KEY_GROUPS - self.GROUPS)
        self.owners = SavedOwners(stage, self._storage, places)
        self._now, self._frozen = defaultdict(list, copy.deepcopy(self._saved)), {}

    def _has_begun(self, owner):
        return self.owners.epochs[owner] > self.owners.coordinator.completed

    def _change(self, _):
        for _ in range(self._rng.randint(1, 20)):
            key, record = self._rng.randrange(60), self._rng.choice([None, self._rng.random()])
            give(self.owners, [(key, record)], self.GROUPS)
            self._now[key] = [*self._now[key][-2:], record]
            if record is None:
                del self._now[key]

    def _write(self, owner):
        for _ in range(self._rng.randint(1, 4)):
            self.owners.savers[owner].work(0)

    def _age(self, owner):
        self.owners.states[owner].store.age(self._rng.randrange(self.GROUPS))

    def _freeze(self, groups):
        own = {key: list(one) for key, one in self._now.items() if key % self.GROUPS in groups}
        self._frozen |= own

    def _hand_over(self, old):
        if self._has_begun(old) <= self._has_begun(1 - old):
            share = self._rng.choice([0.3, 1])
            own = (group for group in self.owners.groups(old) if group < self.GROUPS or share == 1)
            groups = bytes(group for group in own if self._rng.random() < share)
            if self._has_begun(old) < self._has_begun(1 - old):
                self._freeze(groups)
            self.owners.hand_over(old, 1 - old, groups, self._between_turns)

    def _between_turns(self):
        self._rng.choice([self._age, self._write, id, id, id])(self._rng.randrange(2))

    def _barrier(self, owner):
        if not self._has_begun(owner):
            self._freeze(self.owners.groups(owner))
            self.owners.begin(owner)
        elif self._has_begun(1 - owner):
            self.owners.complete()
            self._saved, self._frozen = self._frozen, {}

    def _check_or_restart(self, restarts):
        if restarts:
            self.owners.kill()
            self._restart()
        assert contents(self.owners) == self._now


@pytest.mark.parametrize("seeds", seed_blocks(0, 120, 8))
def test_a_start_has_just_what_the_last_snapshot_froze(tmp_path, monkeypatch, seeds):
    monkeypatch.setattr(changes, "_FIRST_ENTRIES", 1)
    monkeypatch.setattr(changes, "_MOST_ENTRIES", 2)
    monkeypatch.setattr(change_log, "_LEAST_SEGMENT_BYTES", 200)
    for seed in seeds:
        thread = SlowestThread if seed % 2 else ThreadPoolExecutor
        monkeypatch.setattr(segments, "ThreadPoolExecutor", thread)
        storage = SnapshotStorage(tmp_path / str(seed))
        with storage.lock:
            history = History(storage, seed)
            for _ in range(600):
                history.step()
            history.owners.kill()


def test_snapshots_write_what_changed_and_the_log_stays_near_the_size_of_the_state(storage):
    owners, rng = SavedOwners(stage_on("memory"), storage, bytes(KEY_GROUPS), 1), Random(0)
    give(owners, ((key, rng.randbytes(1_000)) for _ in range(3) for key in range(1_024)))
    owners.snapshot()
    owners.snapshot()
    state, written, largest = 3 * 1_024 * 1_000, [], 0
    for _ in range(600):
        before = folder_sizes(storage)
        give(owners, ((rng.randrange(1_024), rng.randbytes(1_000)) for _ in range(10)))
        owners.snapshot()
        after = folder_sizes(storage)
        written.append(sum(size - before.get(name, 0) for name, size in after.items()))
        largest = max(largest, sum(after.values()))
    assert sum(written) > 6 * state
    assert largest < 3.5 * state
    assert max(sum(written[at : at + 10]) for at in range(600)) < 10 * 0.035 * state
    owners.kill()


def test_a_start_goes_on_in_the_log_without_writing_the_state_again(storage):
    first = SavedOwners(stage_on("memory"), storage, bytes(KEY_GROUPS), 1)
    give(first, ((key, "x" * 100 + str(key)) for key in range(5_000)))
    first.snapshot()
    first.kill()
    second = SavedOwners(stage_on("disk"), storage, [0, 1] * (KEY_GROUPS // 2))
    before = sum(folder_sizes(storage).values())
    give(second, [(7, "new")])
    second.snapshot()
    assert before < sum(folder_sizes(storage).values()) < 1.02 * before
    second.kill()


def test_a_changed_ttl_on_fewer_replicas_keeps_the_log_in_order(storage):
    for round, (ttl, count) in enumerate([("1 h", 2), ("2 h", 1), (None, 1)]):
        places = [group % count for group in range(KEY_GROUPS)]
        owners = SavedOwners(stage_on("memory", ttl=ttl), storage, places, count)
        values = (owners.states[key % count].store.table(key, "values")[key] for key in range(100))
        assert not round or list(values) == [list(range(round))] * 100
        give(owners, ((key, round) for key in range(100)))
        owners.snapshot()
        owners.kill()


def test_groups_that_join_a_snapshot_while_they_are_compacted_are_whole_in_it(storage):
    owners = SavedOwners(stage_on("memory"), storage, [0] + [1] * (KEY_GROUPS - 1))
    give(owners, ((key, key) for key in range(1_000)), groups=1)
    owners.begin(1)
    headers = restored(owners.states[1], dumped(owners.states[0], b"\0"))
    owners.states[0].clear(b"\0")
    owners.places[0] = 1
    owners.states[1].store.rewrite(0)
    for _ in range(3):
        owners.savers[1].work(0)
    owners.savers[1].add_to(1, headers)
    owners.begin(0)
    owners.complete()
    owners.kill()
    again = SavedOwners(stage_on("memory"), storage, bytes(KEY_GROUPS), 1)
    assert len(contents(again)) == 1_000
    again.kill()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_start_keeps_all_of_a_segment_that_is_listed_at_two_sizes(storage, order):
    owners = SavedOwners(stage_on("memory"), storage, bytes(KEY_GROUPS))
    give(owners, [(0, "a"), (1, "b")])
    owners.begin(1)
    for group in (0, 1):
        owners.hand_over(0, 1, bytes([group]))
    owners.begin(0)
    owners.complete()
    owners.kill()
    # Parts are listed as they arrive, and a replica inherits their segments in that order.
    *joined, rest = storage.manifest.keyed[::-1]
    assert len(joined) == 2
    storage.save(replace(storage.manifest, keyed=[rest, *(joined[at] for at in order)]))
    for _ in range(2):
        again = SavedOwners(stage_on("memory"), storage, bytes(KEY_GROUPS), 1)
        assert contents(again) == {0: ["a"], 1: ["b"]}
        again.snapshot()
        again.kill()


def test_a_segment_can_be_given_up_while_its_sync_still_waits(storage, monkeypatch):
    monkeypatch.setattr(segments, "ThreadPoolExecutor", SlowestThread)
    monkeypatch.setattr(retries, "RETRY_SECONDS", 0)
    writer = segments.SegmentWriter(str(storage.folder))
    for name in ("old.log", "new.log"):
        writer.append(name, 0, (changes.ENTRIES, b"some"), 0)
    writer.sync()
    writer.abandon("old.log", is_listed=False)
    writer.check(most_under_way=0)
    assert list(folder_sizes(storage)) == ["new.log"]


def test_any_damage_to_a_segment_is_found(storage):
    owners = SavedOwners(stage_on("memory"), storage, bytes(KEY_GROUPS), 1)
    give(owners, ((key, key) for key in range(4)))
    owners.snapshot()
    owners.kill()
    assert json.loads((storage.folder / "manifest.json").read_text())["format"] == 2
    [path] = Path(storage.folder, "parts").iterdir()
    whole = path.read_bytes()
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole)))
    for content in (*flipped, whole[:-1], b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="the snapshot is damaged"):
            storage.verify()
