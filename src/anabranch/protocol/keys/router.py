"""A sender's table of who owns each key group. It splits each keyed batch among the owners."""

from collections import Counter
from collections.abc import Iterable

from anabranch.model.key_groups import KEY_GROUPS, KeyedBatch

NOBODY = -1
_SAMPLED_PER_BATCH = 64
_SAMPLES_KEPT = 20_000

Routed = list[tuple[int, KeyedBatch]]
"""Parts of batches, each with the id of the replica that must get it."""


class KeyGroupRouter:
    def __init__(self, samples: bool) -> None:
        self.owners = [NOBODY] * KEY_GROUPS
        self.held = 0
        """How many records wait here, because their group is between two owners."""
        self.traffic: Counter[int] = Counter()
        """A fading sample of how many records each group gets. Empty unless it `samples`."""
        self._held: list[KeyedBatch] = []
        self._samples, self._sampled = samples, 0
        self._lookup: tuple[bytes, list[int]] | None = None
        """The owners' ids, and each group's index among them, in the form that `split` takes."""

    def route(self, batch: KeyedBatch) -> Routed:
        if self._samples:
            sample = batch.groups[:: len(batch) // _SAMPLED_PER_BATCH + 1]
            self.traffic.update(sample)
            self._sampled += len(sample)
            if self._sampled > _SAMPLES_KEPT:
                self.traffic = Counter({g: n // 2 for g, n in self.traffic.items() if n > 1})
                self._sampled //= 2
        return self._split([batch])

    def assign(self, groups: bytes, owner: int) -> Routed:
        """Returns the records that were held for these groups."""
        self._set_owner(groups, owner)
        batches, self._held, self.held = self._held, [], 0
        return self._split(batches)

    def pause(self, groups: bytes, unsent: Iterable[KeyedBatch]) -> Routed:
        """Holds these groups' records back, those in `unsent` too. Returns the rest of `unsent`."""
        self._set_owner(groups, NOBODY)
        return self._split(unsent)

    def _set_owner(self, groups: bytes, owner: int) -> None:
        self._lookup = None
        for group in groups:
            self.owners[group] = owner

    def _split(self, batches: Iterable[KeyedBatch]) -> Routed:
        routed = []
        for batch in batches:
            if not self._lookup:
                ids = sorted(set(self.owners))
                self._lookup = bytes(map(ids.index, self.owners)), ids
            indices, ids = self._lookup
            for index, part in batch.split(indices).items():
                if ids[index] == NOBODY:
                    self._held.append(part)
                    self.held += len(part)
                else:
                    routed.append((ids[index], part))
        return routed
