"""A source's estimate of the rate that it is offered, from a few samples in each period."""

import math
from collections import deque
from itertools import pairwise

from anabranch.protocol.autoscale.reports import Demand

SAMPLES_PER_PERIOD = 4
_SAMPLES_AVERAGED = 64
_DEVIATIONS = 2.5
_CATCH_UP_PERIODS = 30
_BURST_PERIODS = 30
# A sudden rise by this factor is more than replicas at their usual load can absorb.
_BURST_FACTOR = 1.5


class Forecast:
    def __init__(self, period_seconds: float) -> None:
        self._period = period_seconds
        self._arrived: deque[tuple[float, int]] = deque(maxlen=_SAMPLES_AVERAGED + 1)
        self._blocked: deque[bool] = deque(maxlen=SAMPLES_PER_PERIOD)
        self._rate: float | None = None
        self._is_paced = False
        self._outliers = 0
        self._caught_up_at = 0.0
        self._bursts = _BurstDetector()

    def sample(self, now: float, read: int, due: int, is_blocked: bool) -> Demand | None:
        """`due` records wait to be read, as far as the source knows. None until it has a rate."""
        if self._arrived and now <= self._arrived[-1][0]:
            return None
        self._arrived.append((now, read + due))
        self._blocked.append(is_blocked)
        self._rate = rate = self._estimate()
        if rate is None:
            self._caught_up_at = now
            return None
        self._is_paced |= due > 0
        if not self._is_paced and sum(self._blocked) >= SAMPLES_PER_PERIOD / 2:
            return Demand(2 * rate, 2 * rate, math.inf, is_unpaced=True)
        floor = self._bursts.level(rate)
        if not (due and is_blocked) and due <= 2 * rate * self._period + 1:
            self._caught_up_at = now
            return Demand(rate, rate, floor)
        # Allow as long to clear the backlog as it took to build. That bounds the peak size.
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
        variance = _variance(rates)

        def margin(rate: float, samples: int) -> float:
            seconds = spans[-1][1]
            poisson_variance = (rate + 1 / seconds) / seconds
            return _DEVIATIONS * math.sqrt(max(variance, poisson_variance) / samples)

        # One outlier is a single batch or the start of a step. The next sample will tell which.
        if abs(rates[-1] - rates[-2]) > 2 * margin(min(rates[-2:]), 1):
            self._outliers += 1
            return self._rate if self._outliers < 3 else sorted(rates[-3:])[1]
        self._outliers = 0
        low, high, estimate = 0.0, math.inf, 0.0
        now, total = self._arrived[-1]
        for samples in range(2, len(spans) + 1):
            then, earlier = self._arrived[-1 - samples]
            mean = (total - earlier) / (now - then)
            if not low <= mean <= high or abs(rates[-samples] - mean) > 2 * margin(mean, 1):
                break
            estimate = mean
            error = margin(mean, samples)
            low, high = max(low, mean - error), min(high, mean + error)
        return estimate


def _variance(rates: list[float]) -> float:
    """The noise between samples. The largest jumps are left out: they are steps or batches."""
    jumps = sorted((later - earlier) ** 2 for earlier, later in pairwise(rates))[:-4]
    return sum(jumps) / (2 * len(jumps)) if jumps else 0.0


class _BurstDetector:
    """The highest rate that the load has lately fallen from and then jumped back to.

    It will likely do so again, sooner than a replica can start. A load that has only fallen, or
    that comes back slowly enough to be followed, gives no reason to keep replicas.
    """

    def __init__(self) -> None:
        self._rates: deque[float] = deque(maxlen=_BURST_PERIODS * SAMPLES_PER_PERIOD)
        self._levels: deque[float] = deque(maxlen=_BURST_PERIODS * SAMPLES_PER_PERIOD)

    def level(self, rate: float) -> float:
        rates = list(self._rates)
        low = min(rates[-SAMPLES_PER_PERIOD:], default=rate)
        level = min(rate, max(rates[:-SAMPLES_PER_PERIOD], default=0.0))
        self._rates.append(rate)
        self._levels.append(level if level > _BURST_FACTOR * low else 0.0)
        return max(rate, *self._levels)
