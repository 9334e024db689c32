"""Sums with a limit: a node's slots, its memory, or the moves allowed from a running plan."""

import cython

from anabranch.planning.encoding.problem import Problem
from anabranch.planning.kernel.bounds import Bounds
from anabranch.planning.kernel.memory import Buckets
from anabranch.planning.kernel.propagator import Propagator


class Budgets(Propagator):
    """Each term of a budget spends `max(0, cost * count - free)`."""

    def __init__(self, bounds: Bounds, problem: Problem) -> None:
        budgets = problem.budgets
        Propagator.__init__(self, bounds, len(budgets.limits))
        memory = self.bounds.memory
        self.start = memory.ints_of(budgets.variables.start)
        self.variable = memory.ints_of(budgets.variables.items)
        self.budget_of = memory.ints_of(budgets.variables.owners)
        self.cost = memory.doubles_of(budgets.costs)
        self.free = memory.doubles_of(budgets.free)
        self.limit = memory.doubles_of(budgets.limits)
        self.uses = Buckets(memory, len(budgets.costs), self.bounds.variables)
        self.uses.fill(self.variable, len(budgets.costs), self.bounds.variables)

    def notice(self, variable: int) -> None:
        for use in range(self.uses.start[variable], self.uses.start[variable + 1]):
            self.wake(self.budget_of[self.uses.items[use]])

    def enforce(self, constraint: int) -> bool:
        low, whole = self.bounds.low, self.bounds.whole
        first, end = self.start[constraint], self.start[constraint + 1]
        room = self.limit[constraint]
        for term in range(first, end):
            room -= max(0.0, self.cost[term] * low[self.variable[term]] - self.free[term])
        if room < 0:
            return False
        for term in range(first, end):
            variable, cost = self.variable[term], self.cost[term]
            affordable = room + max(self.free[term], cost * low[variable])
            if cost * (whole[variable] - low[variable ^ 1]) > affordable:
                most = cython.declare(cython.int, int(max(affordable / cost, low[variable])))
                if whole[variable] - most > low[variable ^ 1]:
                    self.bounds.lift(variable ^ 1, whole[variable] - most, self.number, constraint)
        return True

    def explain(self, constraint: int) -> None:
        first, end = self.start[constraint], self.start[constraint + 1]
        excess = -self.limit[constraint]
        for term in range(first, end):
            count = self.bounds.seen(self.variable[term])
            excess += max(0.0, self.cost[term] * count - self.free[term])
        excess -= 1e-9 * self.limit[constraint] + 1e-30
        for term in range(first, end):
            variable, cost = self.variable[term], self.cost[term]
            count = self.bounds.seen(variable)
            if cost * count > self.free[term]:
                excess -= cost * self.bounds.cite_less(variable, count, excess / cost)
