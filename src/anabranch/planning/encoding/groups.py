"""Operators that `local` streams tie together are placed as one group.

A local reader lies in its sender's proportions. With 4 senders and 6 readers, every node holds a
whole number of units of 2 senders and 3 readers, and there are gcd(4, 6) = 2 such units.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from anabranch.model.pipeline import Pipeline

ReplicaRanges = Mapping[str, tuple[int, int]]
"""The least and the most replicas of each operator."""


@dataclass(frozen=True)
class ColocationGroup:
    units: int
    per_unit: Mapping[str, int]
    """Replicas of each member in one unit."""


def groups_of(pipeline: Pipeline, ranges: ReplicaRanges) -> list[ColocationGroup]:
    """Groups for the fewest replicas. An operator whose range is still open is left alone."""
    tied = {name: [name] for name in pipeline.operators}
    for name, operator in pipeline.operators.items():
        for stream in operator.inputs:
            if stream.grouping != "local" or tied[name] is tied[stream.sender]:
                continue
            if all(ranges[end][0] == ranges[end][1] for end in (name, stream.sender)):
                joined = tied[stream.sender] + tied[name]
                tied.update(dict.fromkeys(joined, joined))
    groups = []
    for name, names in tied.items():
        if name == names[0]:
            units = math.gcd(*[ranges[member][0] for member in names])
            groups.append(
                ColocationGroup(units, {member: ranges[member][0] // units for member in names})
            )
    return groups
