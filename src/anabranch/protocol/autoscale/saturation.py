"""Notices when new replicas add nothing, because they share cores or a database with the old."""

import math
from collections.abc import Mapping

from anabranch.protocol.autoscale.reports import UNLIMITED

_LEAST_GROWTH = 1.1
_LEAST_GAIN = 0.3
# Crowding leaves the total about as it was. A total that falls means dearer records.
_LEAST_TOTAL = 0.7
_OUTDATED, _SETTLING_PERIODS = 2.0, 3
_FIRST_WAIT_PERIODS, _LONGEST_WAIT_PERIODS = 8, 64


class SaturationDetector:
    def __init__(self, period_seconds: float) -> None:
        self.useful: int | None = None
        """The size that is worth having, if a larger one has been seen to add nothing."""
        self.most = UNLIMITED
        """That size, or now and then a little more, to see whether it still holds."""
        self._period = period_seconds
        self._before: Mapping[int, float] = {}
        self._members: frozenset[int] = frozenset()
        self._changed_at = self._retry_at = 0.0
        self._total = 1.0
        self._wait_periods = _FIRST_WAIT_PERIODS

    def observe(self, now: float, capacities: Mapping[int, float]) -> None:
        """`capacities` are by replica, and 0 where one has not measured its own yet."""
        if capacities.keys() != self._members:
            self._members, self._changed_at = frozenset(capacities), now
        if not all(capacities.values()):
            return
        if self._before and self._members > self._before.keys():
            if now < self._changed_at + 0.75 * self._period:
                return  # The old replicas have yet to feel the new.
            if len(capacities) >= _LEAST_GROWTH * len(self._before):
                self._judge(now, capacities)
        self._before = capacities
        # Another total means other records or freed cores, of which the verdict says nothing.
        # But just after a shrink, those that stay still report what they managed in the crowd.
        is_outdated = now > self._changed_at + _SETTLING_PERIODS * self._period and not (
            1 / _OUTDATED < sum(capacities.values()) / self._total < _OUTDATED
        )
        if self.useful and (len(capacities) < self.useful or is_outdated):
            self._forget()
        elif self.useful and now >= self._retry_at:
            self.most = math.ceil(1.25 * self.useful)

    def _judge(self, now: float, capacities: Mapping[int, float]) -> None:
        before, total = sum(self._before.values()), sum(capacities.values())
        of_the_old = sum(capacities[id] for id in self._before)
        # What the new ones would add if nobody had slowed down, whatever their nodes' speed.
        promised = (total - of_the_old) * before / of_the_old
        if not _LEAST_TOTAL * before < total < before + _LEAST_GAIN * promised:
            self._forget()
            return
        size, self._total = len(self._before), total
        self.most = self.useful = self.useful or max(size, math.ceil(size * total / before - 0.1))
        self._retry_at = now + self._wait_periods * self._period
        self._wait_periods = min(2 * self._wait_periods, _LONGEST_WAIT_PERIODS)

    def _forget(self) -> None:
        self.useful, self.most, self._wait_periods = None, UNLIMITED, _FIRST_WAIT_PERIODS
