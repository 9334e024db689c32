"""Which keys have most of a replica's latest records, by a sample that costs next to nothing."""

import reprlib
from collections import Counter, deque
from collections.abc import Sequence
from random import Random
from typing import Any

from anabranch.flow.execution.step_runner import NoKey
from anabranch.model.key_groups import KeyedBatch

_SAMPLES, _SAMPLES_AT_ONCE, _PAUSE_SECONDS = 2_048, 32, 0.01
_MOST_KEYS, _LONGEST_KEY = 5, 100


class HotKeys:
    def __init__(self, has_counts: bool) -> None:
        """If it `has_counts`, each record is the number of records that it stands for."""
        self._has_counts, self._random = has_counts, Random(0)
        self._samples: deque[tuple[Any, float, float]] = deque(maxlen=_SAMPLES)
        """A key, how many records it stands for, and since when those came."""
        self._keys: list[Any] = []
        """Those since the last sample. With counts, `_weights` has the records of each."""
        self._weights: list[int] = []
        self._records, self._sampled_records, self._sampled_at = 0, 0, 0.0

    def note(
        self, batches: Sequence[Sequence[Any]], taken: int, records_so_far: int, now: float
    ) -> None:
        """The step has `taken` so many of their records. The others will come again."""
        self._records = records_so_far
        for batch in batches:
            if taken > 0 and type(batch) is KeyedBatch:
                self._keys += (keys := batch.keys[:taken])
                if self._has_counts:
                    has_failures = NoKey in map(type, keys)
                    self._weights += [1] * len(keys) if has_failures else batch.records[:taken]
            taken -= len(batch)
        if now >= self._sampled_at + _PAUSE_SECONDS:
            self._sample(now)

    def rates(self, now: float) -> tuple[dict[str, float], float]:
        """Records a second: of the hottest keys, as text, and of all."""
        self._sample(now)
        if not self._samples:
            return {}, 0.0
        seconds, rates = max(now - self._samples[0][2], _PAUSE_SECONDS), dict[Any, float]()
        for key, records, _ in self._samples:
            rates[key] = rates.get(key, 0.0) + records / seconds
        hottest = Counter(rates).most_common(_MOST_KEYS)
        return {_text(key): rate for key, rate in hottest}, sum(rates.values())

    def _sample(self, now: float) -> None:
        if not (keys := self._keys):
            return
        if len(keys) > _SAMPLES_AT_ONCE or self._has_counts:
            keys = self._random.choices(keys, self._weights or None, k=_SAMPLES_AT_ONCE)
        each, since = (self._records - self._sampled_records) / len(keys), self._sampled_at or now
        self._samples += [(key, each, since) for key in keys]
        self._keys, self._weights = [], []
        self._sampled_records, self._sampled_at = self._records, now


def _text(key: Any) -> str:
    shown = reprlib.Repr()
    shown.maxstring = shown.maxother = _LONGEST_KEY
    text = key if type(key) is str else shown.repr(key)
    return text[:_LONGEST_KEY].encode(errors="backslashreplace").decode()
