"""The loop: propagate, decide, and learn from each conflict."""

import cython
import numpy as np

from anabranch.planning.encoding.problem import IntArray, Problem
from anabranch.planning.kernel.bounds import Bounds
from anabranch.planning.kernel.branching import Branching
from anabranch.planning.kernel.budgets import Budgets
from anabranch.planning.kernel.counting import Counting
from anabranch.planning.kernel.latency import Latency
from anabranch.planning.kernel.learning import Learning
from anabranch.planning.kernel.nogoods import Nogoods
from anabranch.planning.kernel.propagator import Propagator
from anabranch.planning.kernel.symmetry import Symmetry
from anabranch.planning.kernel.traffic import Traffic

if not cython.compiled:
    raise ImportError("the search kernel is not compiled. Install Anabranch with pip to build it.")


class Search:
    """Call `set_target`, then `run` until it finds a placement or `refuted` is set.

    Nothing here reads a clock or a random source: equal calls give equal answers.
    """

    def __init__(self, problem: Problem) -> None:
        self.bounds = bounds = Bounds(problem)
        self.nogoods = Nogoods(bounds)
        self.counting = Counting(bounds, problem)
        self.traffic = Traffic(bounds, problem)
        # Cheap propagators first: a costly one runs only when those before it have nothing queued.
        self._propagators = [self.nogoods, self.counting, Budgets(bounds, problem), self.traffic]
        if len(problem.symmetric):
            self._propagators.append(Symmetry(bounds, problem))
        if len(problem.latency_groups):
            self._propagators.append(Latency(bounds, problem))
        self.propagator_count = len(self._propagators)
        for number in range(self.propagator_count):
            cython.cast(Propagator, self._propagators[number]).number = number
        self.branching = Branching(bounds, self.traffic, problem)
        self.learning = Learning(bounds, self.branching, self._propagators)
        self.least = self.bounds.memory.ints_of(problem.least)
        self.most = self.bounds.memory.ints_of(problem.most)
        self.ceiling = self.bounds.memory.doubles_of(problem.ceilings)
        self.target = self.sustained = 0.0
        self.noticed = self.failed_propagator = self.failed_constraint = 0
        self.conflicts = self.steps = self.restart_at = 0
        # Conflicts before a restart, after which every unit must be placed again.
        self.patience = max(30, self.bounds.nodes)
        self.kept = 1000
        self.refuted = False

    def set_target(self, target: float, forget: bool = False) -> None:
        """Look for a placement that sustains `target`, keeping what was learned at or below it.

        Pass `forget` after changing the problem's bounds or capacities in place.
        """
        self.target = target
        self.traffic.per_target = 1 / max(target, 1e-200)
        self._begin(0 if forget else self.nogoods.count)
        self.branching.restarts = 0
        self.restart_at = self.conflicts + self.patience

    def run(self, conflicts: int, steps: int) -> bool:
        """True once a placement is found. Pauses when either counter reaches its argument."""
        conflict_limit = cython.declare(cython.longlong, conflicts)
        step_limit = cython.declare(cython.longlong, steps)
        with cython.nogil:
            found = self._run(conflict_limit, step_limit)
        return found  # noqa: RET504 (a Python object cannot be returned without the GIL)

    def units(self) -> IntArray:
        """Units by group and node in the placement found last; `sustained` is its MST."""
        units = np.empty((self.bounds.groups, self.bounds.nodes), np.intc)
        cells = cython.declare(cython.int[:, ::1], units)
        for group in range(self.bounds.groups):
            for node in range(self.bounds.nodes):
                cells[group, node] = self.branching.hint[group * self.bounds.regions + 2 * node]
        return units

    def group_activities(self) -> list[float]:
        """Each group's activity: how much it took part in recent conflicts."""
        return [self.branching.group_activity[group] for group in range(self.bounds.groups)]

    def _begin(self, nogoods_kept: int) -> None:
        self._backtrack(-1)
        self.nogoods.keep(self.target, nogoods_kept)
        self.refuted = False
        for group in range(self.bounds.groups):
            units = self.bounds.units[group]
            self.counting.wake(group)
            for node in range(self.bounds.nodes):
                cell = group * self.bounds.nodes + node
                variable = group * self.bounds.regions + 2 * node
                most = self.most[cell] if self.ceiling[cell] >= self.target else 0
                if self.least[cell] > most:
                    self.refuted = True
                    return
                if self.least[cell]:
                    self.bounds.lift(variable, self.least[cell], -1, 0)
                if most < units:
                    self.bounds.lift(variable + 1, units - most, -1, 0)

    def _run(self, conflicts: int, steps: int) -> bool:
        while not self.refuted and self.conflicts < conflicts and self.steps < steps:
            if not self._propagate():
                self._learn()
            elif not self.branching.decide():
                self._record()
                return True
        return False

    def _propagate(self) -> bool:
        propagators = self.learning.propagators
        while True:
            while self.noticed < self.bounds.size:
                variable = self.bounds.changed[self.noticed]
                self.noticed += 1
                self.steps += 1
                if self.bounds.latest[variable] >= self.noticed:
                    continue  # A later trail entry raises this variable further.
                self.branching.notice(variable)
                self.failed_propagator, self.failed_constraint = 0, self.nogoods.visit(variable)
                if self.failed_constraint:
                    return False
                for number in range(1, self.propagator_count):
                    cython.cast(Propagator, propagators[number]).notice(variable)
            number = 0
            while not cython.cast(Propagator, propagators[number]).waiting:
                number += 1
                if number == self.propagator_count:
                    return True
            while cython.cast(Propagator, propagators[number]).waiting:
                self.failed_propagator = number
                self.failed_constraint = cython.cast(Propagator, propagators[number]).take()
                if not cython.cast(Propagator, propagators[number]).enforce(self.failed_constraint):
                    return False

    def _learn(self) -> None:
        self.conflicts += 1
        if not self.learning.analyse(self.failed_propagator, self.failed_constraint):
            self.refuted = True
            return
        self._backtrack(self.learning.jump_to)
        facts, length, levels = self.learning.facts, self.learning.length, self.learning.levels
        self.nogoods.enforce(self.nogoods.add(facts, length, levels, self.target))
        self.branching.age()
        if self.nogoods.count > 2 * self.kept or self.nogoods.is_full():
            self._begin(self.kept)
            self.kept = min(self.kept + 50, self.nogoods.most // 2)
        elif self.conflicts >= self.restart_at:
            self.branching.restarts += 1
            self.restart_at = self.conflicts + self.patience * luby(self.branching.restarts + 1)
            if self.bounds.level:
                self._backtrack(0)

    def _backtrack(self, level: int) -> None:
        self.bounds.backtrack(level)
        self.noticed = self.bounds.size
        self.branching.forget_slack()
        for number in range(self.propagator_count):
            while cython.cast(Propagator, self.learning.propagators[number]).waiting:
                cython.cast(Propagator, self.learning.propagators[number]).take()

    def _record(self) -> None:
        self.branching.remember()
        self.sustained = self.traffic.sustained()
        for group in range(self.bounds.groups):
            for node in range(self.bounds.nodes):
                if self.bounds.low[group * self.bounds.regions + 2 * node]:
                    ceiling = self.ceiling[group * self.bounds.nodes + node]
                    self.sustained = min(self.sustained, ceiling)


def luby(index: int) -> int:
    """1, 1, 2, 1, 1, 2, 4... for `index` from 1: restart budgets that suit any problem."""
    span = 1
    while span < index:
        span = 2 * span + 1
    while span != index:
        span >>= 1
        if index > span:
            index -= span
    return (span + 1) >> 1
