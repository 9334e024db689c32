"""The replicas that an operator starts with, and the part that each has in the protocol."""

from collections.abc import Sequence
from dataclasses import dataclass

from anabranch.model.keyed import first_groups
from anabranch.protocol.messages import Peer, Start


@dataclass(frozen=True)
class InitialReplica:
    operator: str
    node: str
    index: int
    is_permanent: bool = False
    is_reporter: bool = False
    permits: int | None = None
    groups: bytes = b""
    """Its key groups, should the operator be keyed."""

    def start(self, neighbours: tuple[Peer, ...]) -> Start:
        return Start(neighbours, self.permits, self.groups)

    def peer(self, id: int, address: tuple[str, int] = ("", 0)) -> Peer:
        return Peer(
            id, self.operator, self.node, self.is_permanent, self.index, address, self.is_reporter
        )


def first_seats(
    operator: str,
    places: Sequence[str],
    sizes: tuple[int, int | None],
    is_source: bool,
    is_local: bool,
) -> list[InitialReplica]:
    """One for each of `places`, which are nodes. `sizes` are the operator's least and most."""
    least, most = sizes
    indices = range(len(places))
    reporters = {places.index(node) for node in set(places)} if is_local else {0}
    if is_source:  # Each has an input of its own.
        reporters = set(indices)
    others = [index for index in indices if index not in reporters]
    keepers = reporters.union(others[: max(0, least - len(reporters))])
    return [
        InitialReplica(
            operator,
            node,
            index,
            index in keepers,
            index in reporters,
            None if most is None else len(range(index, most - len(places), len(places))),
            first_groups(index, len(places)),
        )
        for index, node in enumerate(places)
    ]
