"""The `optimal` strategy."""

import contextlib
import math
import time
from dataclasses import replace
from typing import Self

from anabranch.model.errors import InputError, NoPlacementError
from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import evaluate
from anabranch.model.placement.plan import Plan
from anabranch.model.placement.rules import allowances
from anabranch.model.units import format_duration, format_rate
from anabranch.planning.bound import plain_bound
from anabranch.planning.encoding.encoder import Encoder, PlacementLimits
from anabranch.planning.limit_search import LimitSearch
from anabranch.planning.rate_search import TOLERANCE, OutOfTimeError
from anabranch.planning.reasons import why_none
from anabranch.planning.shortage import check_room
from anabranch.planning.sizing import SizedPlacement, Sizing
from anabranch.planning.tie_breaking import break_ties

_EFFORT_ON_RATES = 400
_LONGEST_TRAIL = 200_000_000


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search, with the best plan found until then."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


def pose(pipeline: Pipeline, network: Network, with_latency: bool = False) -> Encoder:
    """Raises `InputError` if the files disagree, and `NoPlacementError` if room is short."""
    allowed = allowances(pipeline, network)
    check_room(pipeline, network, allowed)
    question = Encoder(pipeline, network, allowed, with_latency)
    replicas, places = (
        sum(most for _, most in question.counts.values()),
        question.layout.regions // 2,
    )
    if replicas * places > _LONGEST_TRAIL:
        raise InputError(
            f"up to {replicas:,} replicas on {places:,} nodes and sites are over the limit of "
            f"{_LONGEST_TRAIL:,} for their product. Narrow the ranges, or plan a part at a time."
        )
    return question


class NotInTimeError(NoPlacementError):
    @classmethod
    def after(cls, time_limit: float) -> Self:
        return cls(
            f"none was found within {format_duration(time_limit)}, though one may exist. "
            "Raise the time limit."
        )


class Optimal:
    """One search: for the highest MST, or with a `rate` for the fewest nodes that sustain it."""

    def __init__(
        self, pipeline: Pipeline, network: Network, limits: PlacementLimits, time_limit: float
    ) -> None:
        self._began = time.perf_counter()
        self._time_limit = time_limit
        self._limits = limits
        self._question = pose(pipeline, network, limits.max_latency is not None)
        self._sizing = Sizing(self._question, limits, self._at(1))
        self._descent: LimitSearch | None = None
        self._best_mst: float | None = None
        self._was_cut_short = False

    def plan(self, rate: float | None = None, with_ties_broken: bool = True) -> Plan:
        try:
            with contextlib.suppress(OutOfTimeError):
                if rate is None:
                    self._sizing.maximise()
                else:
                    self._use_fewest_nodes(rate)
        except KeyboardInterrupt:
            if found := self._found():
                raise Interrupted(self._plan(found, self._seconds())) from None
            raise
        seconds = self._seconds()
        if not (found := self._found()):
            if self._sizing.is_proved:
                raise NoPlacementError(why_none(self._question, self._limits, self._at(1)))
            raise NotInTimeError.after(self._time_limit)
        try:
            if with_ties_broken:
                found = break_ties(self._question, self._limits, found)
        except KeyboardInterrupt:
            raise Interrupted(self._plan(found, seconds)) from None
        return self._plan(found, seconds)

    def _use_fewest_nodes(self, rate: float) -> None:
        """Only the number of nodes is proved; the rates before and after get a fixed effort."""
        target = rate * (1 - TOLERANCE)
        best = self._maximise(None, self._at(1 / 4), _EFFORT_ON_RATES)
        if not best.is_proved and not (best.found and best.found.mst >= target):
            self._sizing = Sizing(self._question, self._limits, self._at(1))
            with contextlib.suppress(OutOfTimeError):
                self._sizing.reach(target, like=best.found.placement if best.found else None)
            if self._sizing.found:
                best = self._sizing
            else:
                best.upper = min(best.upper, target if self._sizing.is_proved else math.inf)
                self._sizing = best
        if not best.found:
            return
        if best.found.mst < target:
            raise self._too_fast(rate, self._plan(best.found, 0))
        self._best_mst = best.found.mst
        self._descent = descent = LimitSearch(self._question, self._limits, "max_nodes", best.found)
        with contextlib.suppress(OutOfTimeError):
            descent.run(target, self._at(0.9))
        self._limits = descent.limits
        if descent.found is not best.found:
            self._maximise(descent.found, self._at(1), _EFFORT_ON_RATES)

    def _maximise(self, start: SizedPlacement | None, deadline: float, effort: float) -> Sizing:
        self._sizing = Sizing(self._question, self._limits, deadline, start)
        try:
            self._sizing.maximise(effort)
        except OutOfTimeError:
            self._was_cut_short = True
        return self._sizing

    def _too_fast(self, rate: float, best: Plan) -> NoPlacementError:
        assert best.bottleneck
        limited = f"{format_rate(best.mst_bps)}, limited by {best.bottleneck.describe()}"
        if best.upper_bound_bps < rate:
            most = "the most is" if best.optimal else "the best found is"
            return NoPlacementError(
                f"none sustains {format_rate(rate)}; {most} {limited}. "
                "Plan without a rate and explain, to see the upgrades that help."
            )
        return NoPlacementError(
            f"none that sustains {format_rate(rate)} was found within "
            f"{format_duration(self._time_limit)}, though one may exist. The best is {limited}."
        )

    def _found(self) -> SizedPlacement | None:
        if self._descent and self._limits.max_nodes is None:
            return self._descent.found
        return self._sizing.found

    def _plan(self, found: SizedPlacement, seconds: float) -> Plan:
        pipeline, network = self._question.pipeline, self._question.network
        evaluation = evaluate(pipeline, network, found.placement)
        is_best = self._sizing.is_proved and (
            not self._descent or self._limits.max_nodes is not None
        )
        upper = 0.0 if is_best else min(self._sizing.upper, plain_bound(self._question))
        plan = Plan(
            found.placement,
            max(upper, evaluation.mst_bps),
            self._descent.is_proved and not self._was_cut_short if self._descent else is_best,
            "optimal",
            seconds,
            pipeline,
            network,
            evaluation,
            limited=replace(self._limits, current=None) != PlacementLimits(),
        )
        if self._best_mst is None:
            return plan
        return replace(plan, best_mst_bps=max(self._best_mst, plan.mst_bps))

    def _at(self, share_of_the_time: float) -> float:
        return self._began + share_of_the_time * self._time_limit

    def _seconds(self) -> float:
        return time.perf_counter() - self._began
