"""A sender's view of who owns each key group, and the records whose group has no owner just now."""

from collections import Counter

from anabranch.model.key_groups import KEY_GROUPS
from anabranch.model.keyed import Keyed
from anabranch.protocol.channels.queues import OutputQueue

NOBODY = -1
_SAMPLED_PER_BATCH = 64
_SAMPLES_KEPT = 20_000


class KeyGroupRouter:
    def __init__(self, samples: bool) -> None:
        self.owners = [NOBODY] * KEY_GROUPS
        self.queues: dict[int, OutputQueue] = {}
        self.held = 0
        self.traffic: Counter[int] = Counter()
        """A fading sample of records by group, if it `samples`."""
        self._held: list[Keyed] = []
        self._samples, self._sampled = samples, 0
        self._places: tuple[bytes, list[int]] | None = None

    def put(self, batch: Keyed) -> int:
        """Returns by how many records the queues have grown."""
        if self._samples:
            sample = batch.groups[:: len(batch) // _SAMPLED_PER_BATCH + 1]
            self.traffic.update(sample)
            self._sampled += len(sample)
            if self._sampled > _SAMPLES_KEPT:
                self.traffic = Counter({g: n // 2 for g, n in self.traffic.items() if n > 1})
                self._sampled //= 2
        return self._deal([batch])

    def own(self, owner: int, groups: bytes) -> int:
        """Returns by how many records the queues have grown."""
        self._set(groups, owner)
        batches, self._held, self.held = self._held, [], 0
        return self._deal(batches)

    def release(self, owner: int, groups: bytes) -> int:
        """Returns by how many records the queues have grown, which is none or fewer."""
        self._set(groups, NOBODY)
        if not (queue := self.queues.get(owner)):
            return 0
        batches = [batch for batch in queue.batches if isinstance(batch, Keyed)]
        queue.batches.clear()
        return self._deal(batches) - sum(map(len, batches))

    def _set(self, groups: bytes, owner: int) -> None:
        self._places = None
        for group in groups:
            self.owners[group] = owner

    def _deal(self, batches: list[Keyed]) -> int:
        dealt = 0
        for batch in batches:
            if not self._places:
                ids = sorted(set(self.owners))
                self._places = bytes(map(ids.index, self.owners)), ids
            places, ids = self._places
            for place, part in batch.split(places).items():
                if ids[place] == NOBODY:
                    self._held.append(part)
                    self.held += len(part)
                else:
                    self.queues[ids[place]].batches.append(part)
                    dealt += len(part)
        return dealt
