"""Ray's nodes, and which of them the nodes of a network file stand for."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anabranch.model.errors import InputError, listing

LABEL = "anabranch-node"


@dataclass(frozen=True)
class RayNode:
    id: str
    address: str
    host_name: str
    label: str | None
    cpus: int
    is_alive: bool

    @classmethod
    def of(cls, node: Mapping[str, Any]) -> "RayNode":
        """From an entry of `ray.nodes()`."""
        return cls(
            node["NodeID"],
            node["NodeManagerAddress"],
            node["NodeManagerHostname"],
            node.get("Labels", {}).get(LABEL),
            int(node.get("Resources", {}).get("CPU", 0)),
            node["Alive"],
        )

    def __str__(self) -> str:
        label = f"label {self.label}, " if self.label else ""
        return f"{self.address} ({label}host name {self.host_name})"


def called(name: str, machines: Collection[RayNode]) -> list[RayNode]:
    """By label, or else by host name, with or without its domain, or else by address."""
    unlabelled = [one for one in machines if not one.label]
    host = name.lower()
    return (
        [one for one in machines if one.label == name]
        or [one for one in unlabelled if one.host_name.lower() == host]
        or [one for one in unlabelled if one.host_name.lower().partition(".")[0] == host]
        or [one for one in machines if one.address == name]
    )


def living(machines: Iterable[RayNode]) -> list[RayNode]:
    return sorted((one for one in machines if one.is_alive), key=str)


def named(machines: Sequence[RayNode]) -> dict[str, RayNode]:
    """Each by the plainest name that `called` would find it by."""
    hosts = Counter(one.host_name.lower() for one in machines if not one.label)
    names = [
        one.label or (one.host_name if hosts[one.host_name.lower()] == 1 else one.address)
        for one in machines
    ]
    check_matches(names, machines)
    return dict(zip(names, machines, strict=True))


def check_matches(names: Iterable[str], machines: Collection[RayNode]) -> None:
    """A node that Ray knows to be dead may come back, so it is no mismatch."""
    fix = f"Start Ray on each with --labels={LABEL}=NAME."
    alive, taken, unknown = living(machines), dict[RayNode, str](), []
    for name in names:
        found = called(name, alive)
        if len(found) > 1:
            raise InputError(f"{name!r} fits several of Ray's nodes: {_listed(found)}. {fix}")
        if found and taken.setdefault(found[0], name) != name:
            raise InputError(
                f"{taken[found[0]]!r} and {name!r} are the same node of Ray's, {found[0]}. "
                "Keep one in the network file."
            )
        if not called(name, machines):
            unknown.append(name)
    if unknown:
        raise InputError(
            f"no node of Ray's has the label, host name or address of {listing(unknown)}. "
            f"It has {_listed(alive)}. {fix} Or give a node that runs nothing 0 slots."
        )


def _listed(machines: Sequence[RayNode]) -> str:
    more = f" and {len(machines) - 10} more" if len(machines) > 10 else ""
    return "; ".join(map(str, machines[:10])) + more
