"""A load trace: a rate that changes over time."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise


@dataclass(frozen=True)
class Trace:
    """Each rate holds from its time until the next one; the last time ends the trace."""

    times: tuple[float, ...]
    """Seconds, rising from 0."""
    rates: tuple[float, ...]
    """Records per second."""

    @property
    def seconds(self) -> float:
        return self.times[-1]

    def records_by(self, time: float) -> float:
        """How many records have been offered `time` seconds after the start."""
        time = min(time, self.seconds)
        row = bisect_right(self.times, time) - 1
        return self._totals[row] + self.rates[row] * (time - self.times[row])

    @cached_property
    def _totals(self) -> list[float]:
        spans = zip(self.rates, pairwise(self.times), strict=False)
        return list(accumulate((rate * (end - start) for rate, (start, end) in spans), initial=0.0))
