"""Across regions that divide the network between them, a group's counts sum to its units."""

from anabranch.planning.encoding.problem import Problem
from anabranch.planning.kernel.bounds import Bounds
from anabranch.planning.kernel.memory import Buckets
from anabranch.planning.kernel.propagator import Propagator


class Counting(Propagator):
    """Constraint `partition * groups + group`."""

    def __init__(self, bounds: Bounds, problem: Problem) -> None:
        partitions = problem.layout.partitions
        Propagator.__init__(self, bounds, len(partitions) * len(problem.units))
        memory = self.bounds.memory
        self.start = memory.ints_of(partitions.start)
        self.members = memory.ints_of(partitions.items)
        self.partition_of = memory.ints_of(partitions.owners)
        count = len(partitions.items)
        self.uses = Buckets(memory, count, self.bounds.regions // 2)
        self.uses.fill(memory.ints_of(partitions.items >> 1), count, self.bounds.regions // 2)

    def notice(self, variable: int) -> None:
        group = variable // self.bounds.regions
        pair = (variable - group * self.bounds.regions) >> 1
        for use in range(self.uses.start[pair], self.uses.start[pair + 1]):
            self.wake(self.partition_of[self.uses.items[use]] * self.bounds.groups + group)

    def enforce(self, constraint: int) -> bool:
        partition = constraint // self.bounds.groups
        group = constraint - partition * self.bounds.groups
        base, units, low = group * self.bounds.regions, self.bounds.units[group], self.bounds.low
        first, end = self.start[partition], self.start[partition + 1]
        unplaced, surplus, widest = units, -units, 0
        for member in range(first, end):
            variable = base + self.members[member]
            high = units - low[variable ^ 1]
            unplaced -= low[variable]
            surplus += high
            widest = max(widest, high - low[variable])
        if unplaced < 0 or surplus < 0:
            return False
        if widest <= min(unplaced, surplus):
            return True
        for member in range(first, end):
            variable = base + self.members[member]
            least, high = low[variable], units - low[variable ^ 1]
            if high - least > unplaced:
                self.bounds.lift(variable ^ 1, units - least - unplaced, self.number, constraint)
            if high - least > surplus:
                self.bounds.lift(variable, high - surplus, self.number, constraint)
        return True

    def explain(self, constraint: int) -> None:
        partition = constraint // self.bounds.groups
        group = constraint - partition * self.bounds.groups
        base, units = group * self.bounds.regions, self.bounds.units[group]
        first, end = self.start[partition], self.start[partition + 1]
        # Either too many units are inside the regions, or too many are outside them.
        spare, side = -units - 1, 0
        for member in range(first, end):
            spare += self.bounds.seen(base + self.members[member])
        if spare < 0:
            spare, side = units - 1, 1
            for member in range(first, end):
                spare -= units - self.bounds.seen((base + self.members[member]) ^ 1)
        for member in range(first, end):
            variable = (base + self.members[member]) ^ side
            spare -= self.bounds.cite_less(variable, self.bounds.seen(variable), spare)
