"""A source's estimate of what it is offered, from a few looks at its input in each period."""

import math
from collections import deque
from itertools import pairwise

from anabranch.protocol.autoscale.reports import Demand

LOOKS_PER_PERIOD = 4
_LOOKS_AVERAGED = 64
_DEVIATIONS = 2.5
_CATCH_UP_PERIODS = 30
_BURST_PERIODS = 30
# More than replicas at their usual load can absorb.
_LEAP = 1.5


class Forecast:
    def __init__(self, period_seconds: float) -> None:
        self._period = period_seconds
        self._arrived: deque[tuple[float, int]] = deque(maxlen=_LOOKS_AVERAGED + 1)
        self._blocked: deque[bool] = deque(maxlen=LOOKS_PER_PERIOD)
        self._rate: float | None = None
        self._is_paced = False
        self._unsettled = 0
        self._caught_up_at = 0.0
        self._bursts = _Bursts()

    def look(self, now: float, read: int, due: int, is_blocked: bool) -> Demand | None:
        """`due` records wait to be read, as far as the source knows. None until it can tell."""
        if self._arrived and now <= self._arrived[-1][0]:
            return None
        self._arrived.append((now, read + due))
        self._blocked.append(is_blocked)
        self._rate = self._estimate()
        if self._rate is None:
            self._caught_up_at = now
            return None
        rate = self._rate
        self._is_paced |= due > 0
        if not self._is_paced and sum(self._blocked) >= LOOKS_PER_PERIOD / 2:
            return Demand(2 * rate, 2 * rate, math.inf, is_unpaced=True)
        keep = self._bursts.level(rate)
        if not (due and is_blocked) and due <= 2 * rate * self._period + 1:
            self._caught_up_at = now
            return Demand(rate, rate, keep)
        # Taking as long as the backlog took to build bounds the peak after any outage.
        seconds = max(_CATCH_UP_PERIODS * self._period, now - self._caught_up_at)
        return Demand(rate, rate + due / seconds, math.inf)

    def _estimate(self) -> float | None:
        """The mean of the longest recent span that agrees with every shorter one.

        So a steady input is averaged over many periods, and a step shows within one.
        """
        spans = [(b - a, later - earlier) for (earlier, a), (later, b) in pairwise(self._arrived)]
        if len(spans) < 2:
            return None
        rates = [records / seconds for records, seconds in spans]
        scatter = _scatter(rates)

        def margin(rate: float, looks: int) -> float:
            seconds = spans[-1][1]
            by_chance = (rate + 1 / seconds) / seconds
            return _DEVIATIONS * math.sqrt(max(scatter, by_chance) / looks)

        # One look that stands out is a batch or the edge of a step, and the next will tell which.
        if abs(rates[-1] - rates[-2]) > 2 * margin(min(rates[-2:]), 1):
            self._unsettled += 1
            return self._rate if self._unsettled < 3 else sorted(rates[-3:])[1]
        self._unsettled = 0
        low, high, estimate = 0.0, math.inf, 0.0
        now, total = self._arrived[-1]
        for looks in range(2, len(spans) + 1):
            then, earlier = self._arrived[-1 - looks]
            mean = (total - earlier) / (now - then)
            if not low <= mean <= high or abs(rates[-looks] - mean) > 2 * margin(mean, 1):
                break
            estimate = mean
            low, high = max(low, mean - margin(mean, looks)), min(high, mean + margin(mean, looks))
        return estimate


def _scatter(rates: list[float]) -> float:
    """The variance from look to look, leaving out what a few steps or batches explain."""
    jumps = sorted((later - earlier) ** 2 for earlier, later in pairwise(rates))[:-4]
    return sum(jumps) / (2 * len(jumps)) if jumps else 0.0


class _Bursts:
    """The highest rate that the load has lately fallen from and then leapt back to.

    It will likely do so again, sooner than a replica can start. A load that has only fallen, or
    that comes back slowly enough to be followed, gives no reason to keep replicas.
    """

    def __init__(self) -> None:
        self._rates: deque[float] = deque(maxlen=_BURST_PERIODS * LOOKS_PER_PERIOD)
        self._levels: deque[float] = deque(maxlen=_BURST_PERIODS * LOOKS_PER_PERIOD)

    def level(self, rate: float) -> float:
        rates = list(self._rates)
        low = min(rates[-LOOKS_PER_PERIOD:], default=rate)
        level = min(rate, max(rates[:-LOOKS_PER_PERIOD], default=0.0))
        self._rates.append(rate)
        self._levels.append(level if level > _LEAP * low else 0.0)
        return max(rate, *self._levels)
