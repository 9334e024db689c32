"""Owners of one keyed step's groups that save to a real state folder, one call at a time."""

import itertools
from collections import deque
from concurrent.futures import Future
from functools import partial

from anabranch.flow.execution.chain import OperatorChain
from anabranch.flow.state.pieces import dump_groups, restore_groups
from anabranch.model.key_groups import KEY_GROUPS
from anabranch.runtime.snapshots.coordinator import SnapshotCoordinator, StatefulStep
from anabranch.runtime.snapshots.keyed import KeyedSnapshots


def dumped(state, groups, between=lambda: None):
    pieces = {}
    for _ in dump_groups(state, groups, pieces):
        between()
    return pieces


def restored(state, pieces, between=lambda: None):
    headers = {}
    for _ in restore_groups(state, pieces, headers):
        between()
    return headers


class SlowestThread:
    """Stands for a writer's thread on a slow disk: it works only when something waits for it."""

    def __init__(self, *_):
        self._waiting = deque()

    def submit(self, work):
        future = Future()
        future.result = partial(self._result, future)
        self._waiting.append((future, work))
        return future

    def shutdown(self):
        if self._waiting:
            self._result(self._waiting[-1][0])

    def _result(self, future):
        while not future.done():
            first, work = self._waiting.popleft()
            first.set_result(work())


class SavedOwners:
    """Making one is a start from the folder's last snapshot. `places` has each group's owner."""

    def __init__(self, stage, storage, places, count=2):
        self.places, self.epochs = bytearray(places), [0] * count
        steps = {stage.name: StatefulStep(stage.steps[0].kind, KEY_GROUPS)}
        self.coordinator = SnapshotCoordinator(storage, steps, 0)
        storage.verify()
        folder = storage.new_generation()
        self.chains = [OperatorChain(stage) for _ in range(count)]
        self.states = [chain.first.state for chain in self.chains]
        self.savers = [
            KeyedSnapshots(state, folder, owner, self.coordinator.note)
            for owner, state in enumerate(self.states)
        ]
        for owner, saver in enumerate(self.savers):
            saver.restore(self.groups(owner))

    def groups(self, owner):
        return bytes(itertools.compress(range(KEY_GROUPS), (one == owner for one in self.places)))

    def begin(self, owner):
        self.epochs[owner] = self.coordinator.completed + 1
        self.savers[owner].begin(self.epochs[owner], self.groups(owner))

    def complete(self):
        for saver in self.savers:
            saver.finish()
        assert self.coordinator.complete(self.coordinator.completed + 1, 0)

    def snapshot(self):
        for owner in range(len(self.savers)):
            self.begin(owner)
        self.complete()

    def hand_over(self, old, new, groups, between=lambda: None):
        """As in the protocol, the new owner must have taken any snapshot that the old one has."""
        assert self.epochs[old] <= self.epochs[new]
        pieces = dumped(self.states[old], groups, between)
        self.states[old].clear(groups)
        headers = restored(self.states[new], pieces, between)
        if self.epochs[old] < self.epochs[new]:
            self.savers[new].add_to(self.epochs[new], headers)
        for group in groups:
            self.places[group] = new

    def kill(self):
        for saver, chain in zip(self.savers, self.chains, strict=True):
            saver.close()
            chain.first.close()
