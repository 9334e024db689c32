"""The settings of autoscaling, and the `probabilistic` policy."""

import math
from dataclasses import dataclass
from random import Random

from anabranch.model.errors import InputError, suggest

POLICIES = ("lookahead", "probabilistic")


@dataclass(frozen=True)
class Scaling:
    """How replicas decide. A load of 1 is all that one replica can handle."""

    policy: str = "lookahead"
    period_seconds: float = 1.0
    target_load: float = 0.7
    grow_at: float = 0.8
    shrink_at: float = 0.6

    def __post_init__(self) -> None:
        if self.policy not in POLICIES:
            raise InputError(f"unknown policy {self.policy!r}. {suggest(self.policy, POLICIES)}")
        if not 0.01 <= self.period_seconds < math.inf:
            raise InputError(f"the period is {self.period_seconds:g} s. Give 10 ms or more.")
        if not 0 <= self.shrink_at <= self.target_load <= self.grow_at <= 1 or not self.target_load:
            raise InputError(
                f"shrink-at is {self.shrink_at:g}, target-load {self.target_load:g} and grow-at "
                f"{self.grow_at:g}. They must rise in that order, between 0 and 1."
            )


class Probabilistic:
    """The policy of Belkhiria and Tedeschi.

    If every one of n replicas sees this load, the operator should have `n * load / target`. Each
    replica makes its share of the difference at random, so it needs to know no sibling.
    """

    def __init__(self, scaling: Scaling, random: Random) -> None:
        self._scaling, self._random = scaling, random
        self.reason = ""

    def decide(self, load: float) -> int:
        """How many copies to make, or -1 to leave."""
        self.reason = f"its load was {load:.0%}"
        difference = abs(load / self._scaling.target_load - 1)
        if load >= self._scaling.grow_at:
            copies, chance = divmod(difference, 1)
            return int(copies) + (self._random.random() < chance)
        if load <= self._scaling.shrink_at:
            return -(self._random.random() < difference)
        return 0
