"""How loaded a replica is and how much it can take, from the time that its work takes."""

import math
from collections.abc import Sequence, Sized

from anabranch.protocol.limits import ReplicaLimits

_SAMPLES_PER_PERIOD = 4
_DECAY = 0.85
_LEAST_RECORDS = 30
_LEAST_CHANGE = 0.15
_MOST_PAUSE = 2.0
# A slice grows until the fixed cost of a call is a quarter of it, but snapshots wait for a slice.
_CALL_COSTS_PER_SLICE, _LONGEST_SLICE_SECONDS = 4, 30.0
_SMALL_SLICE = 128


class LoadMeter:
    def __init__(self, limits: ReplicaLimits) -> None:
        self.slice = limits.first_slice
        """How many records to process next."""
        self.has_long_slices = False
        """Calls are so slow that a usual window would not hold two slices."""
        self._limits, self._quickest_call = limits, math.inf
        self._since: float | None = None
        self.total_busy_seconds = self._busy_seconds = 0.0
        self.total_records = self.total_calls = self._records = 0

    def note(self, records: int, seconds: float) -> None:
        if seconds > 0:
            self.total_busy_seconds += seconds
            self._busy_seconds += seconds
            self.total_records += records
            self.total_calls += 1
            self._records += records
        if records:
            largest = fitting = self._limits.largest_slice
            if seconds > 0:
                fitting = round(self._slice_seconds(seconds) * records / seconds)
            if seconds < self._limits.slice_seconds / _CALL_COSTS_PER_SLICE:
                # So short a call is mostly the cost of waking, which says little of its records.
                fitting = max(fitting, min(self.slice, _SMALL_SLICE))
            growth = _CALL_COSTS_PER_SLICE if self._limits.has_call_cost else 2
            self.slice = max(1, min(fitting, max(growth * records, self.slice), largest))

    def _slice_seconds(self, last_call: float) -> float:
        if not self._limits.has_call_cost:
            return self._limits.slice_seconds
        self._quickest_call = min(self._quickest_call, last_call)
        longer = min(_CALL_COSTS_PER_SLICE * self._quickest_call, _LONGEST_SLICE_SECONDS)
        self.has_long_slices = 2 * longer > self._limits.window_seconds
        return max(self._limits.slice_seconds, longer)

    def load(self, now: float, backlog: int) -> float | None:
        """The work done and waiting, as a share of the time since the last call.

        Time spent waiting for credit is not work. The first call only starts the clock.
        """
        since, busy, records = self._since, self._busy_seconds, self._records
        self._since, self._busy_seconds, self._records = now, 0.0, 0
        if since is None or now <= since:
            return None
        waiting_seconds = backlog * busy / records if records else 0.0
        return (busy + waiting_seconds) / (now - since)


class RecordCounts:
    """A reporter's records in and out. The recent counts decay, and give its selectivities."""

    def __init__(self, routes: int) -> None:
        self.total_in = self.total_out = 0
        self.recent_in, self.recent_out = 0.0, [0.0] * routes

    def add(self, records_in: int, outputs: Sequence[Sized]) -> None:
        self.total_in += records_in
        self.recent_in += records_in
        for route, count in enumerate(map(len, outputs)):
            self.total_out += count
            self.recent_out[route] += count


class CapacityEstimator:
    """Records per busy second: steady under noise and pauses, yet quick to follow a true change."""

    def __init__(self, period_seconds: float) -> None:
        self.capacity = 0.0
        """0 until it has been measured."""
        self._sample_seconds = period_seconds / _SAMPLES_PER_PERIOD
        self._opened_at = -math.inf
        self._records, self._busy = 0, 0.0
        self._all_records = self._all_busy = 0.0
        self._noise = 0.0
        self._outlier = 0.0

    def note(self, records: int, seconds: float, now: float) -> None:
        if seconds <= 0:
            return
        self._records += records
        self._busy += seconds
        if self._records and now - self._opened_at >= self._sample_seconds:
            self._add_sample(self._records, self._busy)
            self._opened_at, self._records, self._busy = now, 0, 0.0

    def _add_sample(self, records: int, busy: float) -> None:
        error = math.log(records / busy / self.capacity) if self.capacity else 0.0
        tolerance = _LEAST_CHANGE + 3 * self._noise
        self._noise += 0.1 * (min(abs(error), tolerance) - self._noise)
        outlier, earlier = error * (abs(error) > tolerance), self._outlier
        if outlier * earlier > 0:
            # Two outliers in a row are a real change. Take the milder: the other may be a pause.
            self.capacity *= math.exp(min(outlier, earlier, key=abs))
            self._all_records, self._all_busy = records, records / self.capacity
            self._outlier = 0.0
            return
        if outlier < 0:
            busy = min(busy, max(_MOST_PAUSE, math.exp(tolerance)) * records / self.capacity)
        decay = max(_DECAY, 1 - records / _LEAST_RECORDS)
        self._all_records = decay * self._all_records + records
        self._all_busy = decay * self._all_busy + busy
        before, self.capacity = self.capacity, self._all_records / self._all_busy
        self._outlier = outlier and error + math.log(before / self.capacity)
