"""A keyed replica's part in handing key groups over. docs/protocol.md gives the steps."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from enum import Enum

from anabranch.model.key_groups import KEY_GROUPS
from anabranch.replica.events import Export, Import
from anabranch.replica.key_messages import (
    Arrange,
    Cleared,
    Flush,
    Flushed,
    Give,
    Handover,
    Own,
    Release,
    Released,
    Shed,
)
from anabranch.scaling.membership import Membership, ProtocolError
from anabranch.scaling.messages import Peer, Send

# Packing or unpacking this much takes some tens of milliseconds, in which no record is processed.
_BYTES_AT_ONCE = 2**20


class Stage(Enum):
    IDLE = "has no groups on the move"
    RELEASING = "waits for its predecessors to hold the groups back"
    DRAINING = "works off the records that came before their answers"
    SENDING = "waits for its output to be sent"
    FLUSHING = "waits for its successors to have that output"
    EXPORTING = "packs the state"


class Custody:
    def __init__(
        self, membership: Membership, keyed_senders: Collection[str], groups_at_once: int
    ) -> None:
        self.stage = Stage.IDLE
        self.is_shedding = False
        self._membership, self._keyed_senders = membership, keyed_senders
        self._owned: set[int] = set()
        self._to_give: deque[tuple[Peer, bytes]] = deque()
        self._moving: deque[tuple[Peer, bytes]] = deque()
        self._groups_at_once = groups_at_once
        self._arrivals: deque[Handover] = deque()
        self._awaited: set[int] = set()
        self._uncleared: set[int] = set()
        self._arranger: int | None = None

    @property
    def groups(self) -> bytes:
        """Those whose state is here."""
        return bytes(sorted(self._owned.union(*(groups for _, groups in self._moving))))

    @property
    def may_retire(self) -> bool:
        waits = self._uncleared & self._membership.predecessors.keys()
        return self.is_shedding and not (waits or self._owned or self._moving or self._arrivals)

    def begin(self, groups: bytes) -> None:
        self._owned.update(groups)

    def greet(self, senders: Iterable[Peer], changes: bool) -> list[Send]:
        """Call it whenever the predecessors change, with the new ones.

        Only a pool that `changes` needs an arranger.
        """
        keyed = [peer for peer in senders if peer.operator in self._keyed_senders]
        # Ahead of `Own`, without which a herald proposes nothing.
        sends = self._tell_of_leaving(keyed) if self.is_shedding else []
        sends += [Send(peer, Own(bytes(sorted(self._owned)))) for peer in keyed]
        membership = self._membership
        heralds = [peer for peer in self._senders().values() if peer.herald]
        if changes and heralds and membership.me.herald and self._arranger not in self._senders():
            chosen = self._chosen_of(heralds)
            self._arranger = chosen.id
            sends.append(Send(chosen, Arrange()))
        return sends

    def shed(self) -> list[Send]:
        if self._membership.must_stay:
            return []
        self.is_shedding = True
        return self._tell_of_leaving(self._senders().values())

    def receive(
        self, sender: Peer, message: Give | Released | Flushed | Handover | Cleared
    ) -> list[Send]:
        match message:
            case Give(moves):
                self._to_give += moves
                return self._release() if self.stage is Stage.IDLE else []
            case Released() | Flushed():
                self._awaited.remove(sender.id)
                self._once_answered()
            case Handover():
                self._arrivals.append(message)
            case Cleared():
                self._uncleared.discard(sender.id)
        return []

    def drained(self) -> None:
        self.stage = Stage.SENDING

    def flush(self) -> list[Send]:
        """Its outbox is empty."""
        self.stage = Stage.FLUSHING
        return self._ask(self._membership.successors, Flush())

    def next_work(self, epoch: int) -> Export | Import | None:
        # State from after a snapshot must stay out of this replica's part of it.
        if self._arrivals and self._arrivals[0].epoch <= epoch:
            handover = self._arrivals[0]
            return Import(
                handover.groups, handover.state, epoch if handover.epoch < epoch else None
            )
        return Export(self._moving[0][1]) if self.stage is Stage.EXPORTING else None

    def exported(self, state: object, size: int, epoch: int) -> list[Send]:
        heir, groups = self._moving.popleft()
        fitting = _BYTES_AT_ONCE * len(groups) // max(size, 1)
        self._groups_at_once = max(1, min(fitting, 8 * self._groups_at_once, KEY_GROUPS))
        sends = [Send(heir, Handover(groups, state, epoch))]
        return sends if self._moving else sends + self._release()

    def imported(self) -> list[Send]:
        groups = self._arrivals.popleft().groups
        self._owned.update(groups)
        return [Send(peer, Own(groups)) for peer in self._senders().values()]

    def _chosen_of(self, heralds: Iterable[Peer]) -> Peer:
        """A herald arranges until it has left, and this pool's herald and its heir choose alike."""
        return min(heralds, key=lambda peer: (peer.operator, peer.index, peer.term))

    def _tell_of_leaving(self, senders: Iterable[Peer]) -> list[Send]:
        heralds = [peer for peer in senders if peer.herald]
        self._uncleared.update(peer.id for peer in heralds)
        return [Send(peer, Shed()) for peer in heralds]

    def _senders(self) -> dict[int, Peer]:
        predecessors = self._membership.predecessors.items()
        return {id: peer for id, peer in predecessors if peer.operator in self._keyed_senders}

    def _release(self) -> list[Send]:
        """A few groups at a time, so that the others flow and the senders hold little back."""
        room = self._groups_at_once
        while self._to_give and room:
            heir, groups = self._to_give.popleft()
            if len(groups) > room:
                self._to_give.append((heir, groups[room:]))
            self._moving.append((heir, groups[:room]))
            room -= len(groups[:room])
        moving = b"".join(groups for _, groups in self._moving)
        if not self._owned.issuperset(moving):
            raise ProtocolError(f"{self._membership.me} was asked for groups that it does not own")
        self._owned.difference_update(moving)
        self.stage = Stage.RELEASING if moving else Stage.IDLE
        return self._ask(self._senders(), Release(moving)) if moving else []

    def _ask(self, peers: Mapping[int, Peer], message: Release | Flush) -> list[Send]:
        self._awaited = set(peers)
        self._once_answered()
        return [Send(peer, message) for peer in peers.values()]

    def _once_answered(self) -> None:
        if not self._awaited:
            self.stage = Stage.DRAINING if self.stage is Stage.RELEASING else Stage.EXPORTING
