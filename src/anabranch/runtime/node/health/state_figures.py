"""What a replica reports of its keys: how much state they have, and which get most records."""

import math
import time
from collections.abc import Sequence
from typing import Any

from anabranch.flow.execution.hot_keys import HotKeys
from anabranch.flow.execution.step_runner import IN, StepRunner
from anabranch.runtime.net.control import KeyFigures

_SECONDS_BETWEEN = 2.0


class StateFigures:
    def __init__(self, step: StepRunner) -> None:
        self.latest = KeyFigures()
        self._step, self._hot_keys = step, HotKeys(step.step.kind == "count")
        self._is_keyed = any(one.key for one in step.step.record_inputs)
        self._updated_at = self._busy_seconds = -math.inf

    def note(self, batches: Sequence[Sequence[Any]], taken: int) -> None:
        if self._is_keyed:
            self._hot_keys.note(batches, taken, self._step.counts[IN], time.monotonic())

    def update(self, now: float, busy_seconds: float) -> None:
        """The figures of an idle replica stay as they are, so that it has nothing to report."""
        if now > self._updated_at + _SECONDS_BETWEEN and busy_seconds > self._busy_seconds:
            self._updated_at, self._busy_seconds = now, busy_seconds
            size = state.store.estimate_bytes() if (state := self._step.stored) else 0
            self.latest = KeyFigures(size, *self._hot_keys.rates(now))
