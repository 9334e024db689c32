"""The replicas that an operator starts with, and the part that each has in the protocol."""

from collections.abc import Sequence
from dataclasses import dataclass

from anabranch.model.keyed import first_groups
from anabranch.scaling.messages import Peer, Start


@dataclass(frozen=True)
class Seat:
    operator: str
    node: str
    index: int
    keeper: bool = False
    herald: bool = False
    permits: int | None = None
    groups: bytes = b""
    """Its key groups, should the operator be keyed."""

    def start(self, neighbours: tuple[Peer, ...]) -> Start:
        return Start(neighbours, self.permits, self.groups)

    def peer(self, id: int, address: tuple[str, int] = ("", 0)) -> Peer:
        return Peer(id, self.operator, self.node, self.keeper, self.index, address, self.herald)


def first_seats(
    operator: str,
    places: Sequence[str],
    sizes: tuple[int, int | None],
    is_source: bool,
    is_local: bool,
) -> list[Seat]:
    """One for each of `places`, which are nodes. `sizes` are the operator's least and most."""
    least, most = sizes
    indices = range(len(places))
    heralds = {places.index(node) for node in set(places)} if is_local else {0}
    if is_source:  # Each has an input of its own.
        heralds = set(indices)
    others = [index for index in indices if index not in heralds]
    keepers = heralds.union(others[: max(0, least - len(heralds))])
    return [
        Seat(
            operator,
            node,
            index,
            index in keepers,
            index in heralds,
            None if most is None else len(range(index, most - len(places), len(places))),
            first_groups(index, len(places)),
        )
        for index, node in enumerate(places)
    ]
