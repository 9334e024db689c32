"""The lower bound of every variable, and the trail that records how each came about."""

import cython

from anabranch.planning.encoding.problem import Problem
from anabranch.planning.kernel.memory import Memory


class Bounds:
    def __init__(self, problem: Problem) -> None:
        self.memory = memory = Memory()
        self.groups = len(problem.units)
        self.nodes = problem.layout.nodes
        self.regions = problem.layout.regions
        self.variables = self.groups * self.regions
        self.units = memory.ints_of(problem.units)
        self.whole = memory.ints_of(problem.units.repeat(self.regions))
        self.low = memory.ints(self.variables)
        self.root = memory.ints(self.variables)
        # Trail positions start at 1, so 0 stands for none.
        self.latest = memory.ints(self.variables)
        # By region: a bit for each group that is known to be there. Groups from 63 on share the
        # last bit, which stays set.
        self.present = memory.words(self.regions)
        self.bit_of = memory.words(self.groups)
        for group in range(self.groups):
            self.bit_of[group] = cython.cast(cython.ulonglong, 1) << min(group, 63)
        self.size = 1
        self.level = 0

        # A variable and its opposite together rise at most once for each unit.
        self.longest_trail = longest = int(problem.units.sum()) * (self.regions // 2) + 2
        self.level_start = memory.unset_ints(longest)
        self.changed = memory.unset_ints(longest)
        self.before = memory.unset_ints(longest)
        self.earlier = memory.unset_ints(longest)
        self.level_at = memory.unset_ints(longest)
        self.propagator_at = memory.unset_ints(longest)
        self.constraint_at = memory.unset_ints(longest)

        self.position = self.assumed = self.assumed_count = self.cited = 0
        self.cited_variable = memory.ints(self.variables + len(problem.latency_groups))
        self.cited_count = memory.ints(self.variables + len(problem.latency_groups))

    def lift(self, variable: int, count: int, propagator: int, constraint: int) -> None:
        """Raise a bound. The caller has checked that it rises and does not pass its opposite."""
        at = self.size
        self.changed[at] = variable
        self.before[at] = self.low[variable]
        self.earlier[at] = self.latest[variable]
        self.level_at[at] = self.level
        self.propagator_at[at] = propagator
        self.constraint_at[at] = constraint
        self.latest[variable] = at
        if not self.low[variable]:
            group = variable // self.regions
            self.present[variable - group * self.regions] |= self.bit_of[group]
        self.low[variable] = count
        if self.level == 0:
            self.root[variable] = count
        self.size += 1

    def decide(self, variable: int, count: int) -> None:
        self.level += 1
        self.level_start[self.level] = self.size
        self.lift(variable, count, -1, 0)

    def backtrack(self, level: int) -> None:
        """Undo every level above `level`; -1 undoes the root's facts too."""
        if level >= self.level:
            return
        keep = self.level_start[level + 1] if level >= 0 else 1
        for at in range(self.size - 1, keep - 1, -1):
            variable = self.changed[at]
            self.low[variable] = self.before[at]
            self.latest[variable] = self.earlier[at]
            if not self.before[at]:
                group = variable // self.regions
                if group < 63:
                    self.present[variable - group * self.regions] ^= self.bit_of[group]
            if level < 0:
                self.root[variable] = 0
        self.size = keep
        self.level = max(level, 0)

    def first_reaching(self, variable: int, count: int) -> int:
        """The trail position at which a fact that holds now, with `count > 0`, began to hold."""
        at = self.latest[variable]
        while self.before[at] >= count:
            at = self.earlier[at]
        return at

    def look_back(self, position: int, assumed: int, assumed_count: int) -> None:
        """Start an explanation, seeing the bounds before `position` and one assumed fact.

        Assuming the opposite of what a propagator concluded turns the conclusion into a conflict,
        so propagators need only explain conflicts.
        """
        self.position = position
        self.assumed = assumed
        self.assumed_count = assumed_count
        self.cited = 0

    def seen(self, variable: int) -> int:
        if variable == self.assumed:
            return self.assumed_count
        count = self.low[variable]
        at = self.latest[variable]
        while at >= self.position:
            count = self.before[at]
            at = self.earlier[at]
        return count

    def cite(self, variable: int, count: int) -> None:
        if variable != self.assumed and count > self.root[variable]:
            self.cited_variable[self.cited] = variable
            self.cited_count[self.cited] = count
            self.cited += 1

    def cite_less(self, variable: int, count: int, spare: float) -> int:
        """Cite a fact lowered by up to `spare`, for a more general nogood. Returns by how much."""
        if variable == self.assumed or count <= self.root[variable]:
            return 0
        dropped = count - self.root[variable]
        if spare < dropped:
            dropped = cython.cast(cython.int, max(spare, 0.0))
            self.cite(variable, count - dropped)
        return dropped
