"""From yes-or-no questions to the best placement: which rate to ask the kernel about next.

Effort is counted in conflicts and never in seconds, so a search that finishes takes the same path
on every run. The clock can only cut it short.
"""

import math
import time

from anabranch.planning.encoding.problem import IntArray, Problem
from anabranch.planning.kernel.search import Search

TOLERANCE = 1e-9
"""A proof shows that no placement is better by more than this share."""

_SMALLEST_STEP = 0.015
_FOREVER = 2**62


class OutOfTimeError(Exception):
    pass


class RateSearch:
    """The best placement of one problem so far, and the lowest rate known to be out of reach."""

    def __init__(self, problem: Problem, deadline: float, floor: float = 0.0) -> None:
        """Only placements above `floor` are of interest."""
        self.search = Search(problem)
        self.units: IntArray | None = None
        self.best = floor
        self.upper = math.inf
        self._deadline = deadline
        self._steps_between_clocks = max(200, 300_000 // problem.layout.regions)
        # Refuting a rate often takes a failure or two on each node.
        self.quick = 5 * (problem.layout.nodes + 5)

    @property
    def is_proved(self) -> bool:
        return self.best * (1 + TOLERANCE) >= self.upper

    def ask(self, target: float, conflicts: float = math.inf, forget: bool = False) -> bool | None:
        """Whether a placement sustains `target`; None if `conflicts` were too few to tell."""
        search = self.search
        search.aim(target, forget)
        limit = search.conflicts + int(min(conflicts, _FOREVER))
        # Even the shortest time limit allows a first, quick try.
        patient_until = search.conflicts + (0 if target else self.quick)
        while not search.run(limit, search.steps + self._steps_between_clocks):
            if search.refuted:
                self.upper = min(self.upper, target)
                return False
            if search.conflicts >= patient_until:
                self._check_clock()
            if search.conflicts >= limit:
                return None
        self.best, self.units = search.sustained, search.units()
        return True

    def maximise(self, conflicts: float = math.inf) -> None:
        """Climb until the proof, or until about `conflicts` are spent."""
        stop_at = self.search.conflicts + conflicts
        if not self.best and not self.ask(0, conflicts):
            return
        # A floor is usually hard to beat, so the first question is whether anything does.
        step, effort = 0.0 if self.units is None else 1.0, self.quick
        while not self.is_proved and (left := stop_at - self.search.conflicts) > 0:
            self._check_clock()
            step = min(step, (self.upper / self.best) ** 0.35 - 1)
            if step > _SMALLEST_STEP:
                found = self.ask(self.best * (1 + step), min(effort, left))
                step *= 2 if found else 0.4
                if not found and self.upper == math.inf and conflicts == math.inf:
                    self._find_a_bound()
            elif self.ask(self.best * (1 + TOLERANCE), min(10 * effort, left)) is not None:
                step = max(1.5 * step, _SMALLEST_STEP / 2)
            elif self.search.conflicts < stop_at:
                self.tighten_bound(effort)
                step, effort = 3 * _SMALLEST_STEP, 2 * effort

    def _find_a_bound(self) -> None:
        for power in (2, 4, 8, 16, math.inf):
            if self.ask(self.best * 2**power, self.quick) is not None:
                return

    def tighten_bound(self, effort: float) -> None:
        """Try rates far above the best, so that a search cut short has a useful bound."""
        unsure = self.best
        for _ in range(3):
            target = min(4 * unsure, math.sqrt(unsure * self.upper))
            if self.is_proved or self.ask(target, effort):
                return
            if self.upper > target:
                unsure = target

    def _check_clock(self) -> None:
        if time.perf_counter() > self._deadline:
            raise OutOfTimeError
