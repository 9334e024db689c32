"""Which key groups should move, so that few do and the owners end up equally loaded."""

from collections.abc import Mapping, Sequence

# Groups with no traffic still count a little, since traffic shifts and their state takes room.
_EVEN_SHARE = 0.25
_LEAST_GAIN = 0.02


def weights_of(traffic: Sequence[float]) -> list[float]:
    total = sum(traffic)
    even = (_EVEN_SHARE if total else 1) / len(traffic)
    return [even + (1 - _EVEN_SHARE) * records / (total or 1) for records in traffic]


def assign_groups(
    owners: Sequence[int], weights: Sequence[float], speeds: Mapping[int, float]
) -> list[int]:
    """The new owner of each group. Owners that are missing from `speeds` give up all theirs."""
    groups: dict[int, list[int]] = {id: [] for id in speeds}
    loads = dict.fromkeys(speeds, 0.0)
    result = list(owners)

    def assign(group: int, id: int) -> None:
        result[group] = id
        groups[id].append(group)
        loads[id] += weights[group] / speeds[id]

    unowned = [group for group, id in enumerate(owners) if id not in speeds]
    for group, id in enumerate(owners):
        if id in speeds:
            assign(group, id)
    for group in sorted(unowned, key=lambda group: -weights[group]):
        assign(group, min(loads, key=lambda id: loads[id] + weights[group] / speeds[id]))
    fair = sum(weights) / sum(speeds.values())
    # When owners leave, only their groups move.
    givers = [] if unowned else [id for id in speeds if loads[id] > fair * (1 + _LEAST_GAIN)]
    while givers:
        giver, receiver = max(givers, key=loads.__getitem__), min(loads, key=loads.__getitem__)
        # Move the heaviest group that leaves the receiver no fuller than the giver, so few move.
        gap = (loads[giver] - loads[receiver]) / (1 / speeds[giver] + 1 / speeds[receiver]) + 1e-12
        fitting = [group for group in groups[giver] if weights[group] <= gap]
        if not fitting or loads[giver] <= fair * (1 + 1e-9):
            givers.remove(giver)
            continue
        group = max(fitting, key=lambda group: (weights[group], group))
        groups[giver].remove(group)
        loads[giver] -= weights[group] / speeds[giver]
        assign(group, receiver)
    return result
