"""A small pipeline of real replicas whose steps only stamp records, and what must hold of it."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from anabranch.model.pipeline import Grouping
from anabranch.replica.events import Done, Process, Read, Work
from anabranch.replica.limits import Limits
from anabranch.replica.machine import Replica, Role
from anabranch.scaling.membership import Membership, Phase
from anabranch.scaling.messages import Peer, Start
from anabranch.scaling.policy import Scaling
from anabranch.scaling.route import Route

Graph = Mapping[str, tuple[str, ...]]
"""Each operator's readers."""
Record = tuple[int | str, ...]
"""A number, and the operators that it has passed."""

SUPERVISOR = Peer(-1, "supervisor")
_ONE_CREDIT = Limits(largest_slice=1, least_records=1, most_records=1)


def chain(*middle: str) -> Graph:
    names = ("in", *middle, "out")
    return {name: names[index + 1 : index + 2] for index, name in enumerate(names)}


DIAMOND: Graph = {"in": ("a",), "a": ("b", "c"), "b": ("d",), "c": ("d",), "d": ("out",), "out": ()}
MERGE: Graph = {"in": ("a",), "in2": ("b",), "a": ("b",), "b": ("out",), "out": ()}


class ViolationError(Exception):
    """An invariant does not hold."""


@dataclass(frozen=True)
class Rig:
    graph: Graph
    records: int
    """From each source."""
    most: int | None = None
    """The most replicas of an operator."""
    membership_class: type[Membership] = Membership
    scaling: Scaling | None = None
    """Lets the replicas act by themselves too, on the ticks of a random schedule."""

    def upstream(self, operator: str) -> frozenset[str]:
        return frozenset(sender for sender, readers in self.graph.items() if operator in readers)

    def scales(self, operator: str) -> bool:
        return bool(self.graph[operator] and self.upstream(operator))

    def new_replica(self, peer: Peer) -> Replica:
        routes = tuple(Route(reader, "shuffle") for reader in self.graph[peer.operator])
        upstream: dict[str, Grouping] = dict.fromkeys(self.upstream(peer.operator), "shuffle")
        role = Role(upstream, routes, self.scaling, self.scales(peer.operator), _ONE_CREDIT)
        return Replica(peer, role, membership_class=self.membership_class)

    def first_start(self, peer: Peer, first: Collection[Peer]) -> Start:
        siblings = sum(other.operator == peer.operator for other in first)
        permits = None if self.most is None else (self.most - siblings) * peer.keeper
        return Start(tuple(self._neighbours(peer, first)), permits)

    def perform(self, operator: str, work: Work, read: int) -> tuple[Done, tuple[Record, ...]]:
        """Do work for a replica that has `read` records so far. Also gives what it delivers."""
        records: list[Record] = []
        if isinstance(work, Read):
            records = [(number,) for number in range(read, min(read + work.limit, self.records))]
        elif isinstance(work, Process):
            records = [record for batch in work.batches for record in batch]
        stamped = tuple((*record, operator) for record in records)
        outputs = ((stamped, None),) * len(self.graph[operator])
        exhausted = isinstance(work, Read) and not records
        return Done(0.0, 0.0, len(records), outputs, exhausted), () if outputs else stamped

    def check_sizes(self, replicas: Mapping[Peer, Replica], input_is_open: bool) -> None:
        """At any time. While input may still come, every operator has a replica that takes it."""
        if input_is_open:
            present = {
                peer.operator for peer, one in replicas.items() if standing(one.phase) == "stays"
            }
            if missing := sorted(self.graph.keys() - present):
                raise ViolationError(f"{missing[0]} has no replica left")
        if self.most is not None:
            sizes = Counter(
                peer.operator for peer, one in replicas.items() if standing(one.phase) != "is done"
            )
            if max(sizes.values(), default=0) > self.most:
                raise ViolationError(f"an operator has more than {self.most} replicas")

    def check_at_rest(self, replicas: Mapping[Peer, Replica]) -> None:
        """When nothing is in flight and the sources are still open."""
        living = {peer: one for peer, one in replicas.items() if one.phase is not Phase.GONE}
        stock: Counter[str] = Counter()
        for peer, replica in living.items():
            membership = replica.membership
            if replica.phase is not Phase.ACTIVE or replica.outbox.waiting:
                raise ViolationError(f"deadlock: {label(peer)} {replica.phase.value}")
            view = {*membership.predecessors.values(), *membership.successors.values()}
            if wrong := view.symmetric_difference(self._neighbours(peer, living)):
                about = ", ".join(sorted(map(label, wrong)))
                raise ViolationError(f"at rest, the view of {label(peer)} is wrong about {about}")
            stock[peer.operator] += 1 + (membership.permits or 0)
        if self.most is not None and set(stock.values()) != {self.most}:
            raise ViolationError(f"at rest, replicas and permits sum to {dict(stock)}")

    def check_ended(self, replicas: Mapping[Peer, Replica], delivered: Iterable[Record]) -> None:
        """When nothing more can happen."""
        for peer, replica in replicas.items():
            if replica.phase is not Phase.GONE:
                raise ViolationError(f"deadlock: {label(peer)} {replica.phase.value}")
        sources = [name for name in self.graph if not self.upstream(name)]
        paths = [path for source in sources for path in self._paths(source)]
        due: Counter[Record] = Counter((n, *path) for n in range(self.records) for path in paths)
        if (arrived := Counter(delivered)) != due:
            lost, repeated = (due - arrived).total(), (arrived - due).total()
            raise ViolationError(f"{lost} records are lost and {repeated} repeated")

    def _neighbours(self, peer: Peer, among: Iterable[Peer]) -> list[Peer]:
        adjacent = self.upstream(peer.operator).union(self.graph[peer.operator])
        return [other for other in among if other.operator in adjacent]

    def _paths(self, operator: str) -> list[tuple[str, ...]]:
        onward = [path for reader in self.graph[operator] for path in self._paths(reader)]
        return [(operator, *path) for path in onward or [()]]


def standing(phase: Phase) -> str:
    """All that `check_sizes` asks of a phase."""
    if phase in (Phase.DEPARTING, Phase.GONE):
        return "is done"
    return "leaves" if phase in (Phase.CLOSING, Phase.DRAINING) else "stays"


def check_reachable(sender: Peer, message: object, receiver: Peer, replica: Replica) -> None:
    if replica.phase is Phase.GONE:
        what = type(message).__name__
        raise ViolationError(f"{label(sender)} sent {what} to {label(receiver)}, which is gone")


def label(peer: Peer) -> str:
    return f"{peer.operator}{peer.id}"
