"""Records on their way to the owners of their keys."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

from anabranch.model.key_groups import KEY_GROUPS


class Keyed(Sequence[Any]):
    """Three columns of equal length, so that a batch can be cut and pickled at the speed of C."""

    __slots__ = ("groups", "keys", "records")

    def __init__(self, records: Sequence[Any], keys: Sequence[Any], groups: bytes) -> None:
        self.records, self.keys, self.groups = records, keys, groups

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.records)

    def __reduce__(self) -> tuple[Any, ...]:
        return Keyed, (self.records, self.keys, self.groups)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> "Keyed": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Keyed(self.records[index], self.keys[index], self.groups[index])
        return self.records[index]

    def split(self, places: bytes) -> dict[int, "Keyed"]:
        """By the place that `places` gives each key group. Every part keeps its order."""
        own = self.groups.translate(places)
        if own.count(own[0]) == len(own):
            return {own[0]: self}
        order = sorted(range(len(own)), key=own.__getitem__)
        ordered = Keyed(
            list(map(self.records.__getitem__, order)),
            list(map(self.keys.__getitem__, order)),
            bytes(map(self.groups.__getitem__, order)),
        )
        parts, start = {}, 0
        while start < len(own):
            place = own[order[start]]
            end = start + own.count(place)
            parts[place], start = ordered[start:end], end
        return parts


def first_groups(index: int, replicas: int) -> bytes:
    """The key groups that one of an operator's first replicas owns."""
    return bytes(group for group in range(KEY_GROUPS) if group * replicas // KEY_GROUPS == index)
