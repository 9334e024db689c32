"""A replica's sense of the network: which links are full, where copies go, and when to move.

docs/autoscaling.md gives the rules and their reasons.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from anabranch.protocol.autoscale.reports import Bottleneck, DemandReport, PlacementUpdate
from anabranch.protocol.membership import Membership
from anabranch.protocol.messages import Peer, Send, WireMessage
from anabranch.protocol.placement.move_search import MoveSearch
from anabranch.protocol.placement.node_selector import NodeSelector
from anabranch.protocol.placement.view import NodeIndices, PlacementView

_FULL = 0.8
_WORTH_A_MOVE = 1.2
_NEWS, _STILL_AS_NARROW = 0.2, 2.0
_MOST_REFUSALS = 16
# In periods.
_WINDOW, _CALM, _PATIENCE, _REMEMBERED, _NO_ROOM = 2, 2, 10, 300, 10

_Link = tuple[str, str]


class Bearings:
    def __init__(
        self, placement_view: PlacementView, membership: Membership, period_seconds: float
    ) -> None:
        self.cost = 0.0
        """Of the links that it uses, by which the costliest of a pool leaves first."""
        self.full_link: _Link | None = None
        """One that holds its input back just now."""
        self._pressed_by = "", ""
        self._placement_view, self._membership, self._period = (
            placement_view,
            membership,
            period_seconds,
        )
        self._pool: Mapping[str, int] = {}
        self._acts_for_its_node = False
        self._measured: dict[_Link, tuple[float, float]] = {}
        """Bits per second, and when that was heard."""
        self._suspected: dict[str, float] = {}
        self._whereabouts: dict[str, PlacementUpdate] = {}
        self._carried: dict[Peer, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self._now = self._changed_at = self._pressed_until = 0.0
        self._opened_at: float | None = None
        self._has_changed = True
        self._no_room_until: dict[str, float] = {}
        self._target: str | None = None
        self._has_searched = self._is_ordered = self._is_undisturbed = False

    def note_batch(self, sender: Peer, size: int, seconds: float) -> None:
        carried = self._carried[sender]
        carried[0] += 8 * size
        carried[1] += seconds

    def note_change(self) -> None:
        """Among its neighbours or siblings."""
        self._has_changed = True

    def note_outlook(self, outlook: DemandReport) -> None:
        pool = dict(outlook.pool.places)
        self._has_changed |= pool != self._pool
        self._pool, self._acts_for_its_node = pool, outlook.rank.is_newest_on_node

    def learn(self, message: PlacementUpdate) -> list[Send]:
        known = self._whereabouts.get(message.operator)
        if known and known.version >= message.version:
            return []
        self._whereabouts[message.operator], self._has_changed = message, True
        placement = {**self._placement_view.placement, message.operator: dict(message.places)}
        self._placement_view = replace(self._placement_view, placement=placement)
        return self._pass_on(message, message)

    def hear(self, message: Bottleneck) -> list[Send]:
        link, me = (message.sender, message.receiver), self._membership.me
        if message.is_current and message.sender == me.node:
            self._press(link)
        if not self._remember(link, message.bps):
            return []
        rising = Bottleneck(*link, message.bps, False, True) if message.is_rising else None
        return self._pass_on(rising, Bottleneck(*link, message.bps, False))

    def tell(self, copies: Sequence[Peer]) -> list[Send]:
        """Or a replica that has moved would take the link that it fled for a good one."""
        known = [Bottleneck(*link, bps, False) for link, (bps, _) in self._measured.items()]
        return [Send(copy, one) for copy in copies for one in (*known, *self._whereabouts.values())]

    def tick(self, now: float, is_behind: bool) -> list[Send]:
        self._now, oldest = now, now - _REMEMBERED * self._period
        # What it heard before its first tick has no time yet.
        self._measured = {
            link: (bps, at or now)
            for link, (bps, at) in self._measured.items()
            if (at or now) > oldest
        }
        sends = self._count_successors() if self._has_changed else []
        if self._has_changed:
            self._has_changed, self._changed_at, self._opened_at = False, now, None
            self._has_searched = self._is_undisturbed = False
            self.cost = self._selector().cost
        if self._opened_at is None:
            self._opened_at, self.full_link = now, None
            self._carried.clear()
        seconds = now - self._opened_at
        if seconds < (_WINDOW - 0.1) * self._period:
            return sends
        carried, self._carried = self._carried, defaultdict(lambda: [0.0, 0.0])
        self._opened_at, self.full_link = now, None
        return [] if is_behind else self._judge(carried, seconds)

    def wants_to_move(self) -> bool:
        """If the replica that should move first does not, any may that gains by itself."""
        calm = (self._now - self._changed_at) / self._period - _CALM
        is_pressed = self._now < self._pressed_until and self._acts_for_its_node
        if not is_pressed or self._has_changed or calm < 0:
            return False
        if not self._has_searched:
            relief = MoveSearch(self._placement_view, self._measured_pairs())
            self._has_searched, self._target = True, relief.first_move_for(self._membership.me.node)
        if not self._target and calm >= _PATIENCE:
            gain, node = self._selector().for_a_move(self._without_room())
            self._target = node if gain > _WORTH_A_MOVE and calm >= _PATIENCE + 6 / gain else None
        return bool(self._target)

    def begin_move(self, ordered_to: str | None) -> None:
        self._target, self._is_ordered = ordered_to or self._target, bool(ordered_to)
        self._pressed_until, self._is_undisturbed = 0.0, True

    @property
    def reason(self) -> str:
        """For its move."""
        full = "the way from {} to {} was full".format(*self._pressed_by)
        return "a new plan has it there" if self._is_ordered else full

    @property
    def still_wants_to_move(self) -> bool:
        """Had a neighbour moved meanwhile, the two would chase each other."""
        return self._is_ordered or (self._is_undisturbed and not self._has_changed)

    def hosts_to_ask(
        self, missing: int, found: Sequence[str], full: Collection[str]
    ) -> Counter[str]:
        self._no_room_until |= dict.fromkeys(full, self._now + _NO_ROOM * self._period)
        if len(full) >= _MOST_REFUSALS:
            return Counter()
        if not self._membership.is_moving:
            return self._selector().for_copies(missing, found, full)
        target, self._target = self._target, None
        return Counter([target] if target else [])

    def _press(self, link: _Link) -> None:
        self._pressed_by, self._pressed_until = link, self._now + (_WINDOW + 1) * self._period

    def _pass_on(self, up: WireMessage | None, down: WireMessage) -> list[Send]:
        membership = self._membership
        if not membership.me.is_reporter or not membership.is_taking_input:
            return []
        sends = [
            Send(peer, up) for peer in membership.predecessors.values() if up and peer.is_reporter
        ]
        return sends + [Send(peer, down) for peer in membership.successors.values()]

    def _count_successors(self) -> list[Send]:
        me, placement_view, sends = self._membership.me, self._placement_view, list[Send]()
        if not me.is_reporter or me.index or self._membership.has_replacement:
            return []
        counted: dict[str, Counter[str]] = defaultdict(Counter)
        for peer in self._membership.successors.values():
            counted[peer.operator][peer.node] += 1
        for name, places in counted.items():
            reader = placement_view.pipeline.operators.get(name)
            is_mine = reader and reader.inputs[0].sender == me.operator
            if is_mine and places != Counter(placement_view.placement[name]):
                known = self._whereabouts.get(name)
                version = me.term, known.version[1] + 1 if known else 0
                sends += self.learn(PlacementUpdate(name, tuple(places.items()), version))
        return sends

    def _judge(self, carried: Mapping[Peer, Sequence[float]], seconds: float) -> list[Send]:
        me, sends = self._membership.me, []
        bits: dict[str, float] = defaultdict(float)
        for sender, (size, _) in carried.items():
            bits[sender.node] += size
        full = {sender.node for sender, (_, busy) in carried.items() if busy > _FULL * seconds}
        earlier, self._suspected = self._suspected, {}
        for node in sorted(full - {me.node}):
            self.full_link = link = node, me.node
            self._press(link)
            bps = self._selector().capacity_from(node, bits[node] / seconds)
            self._suspected[node] = bps
            # Streams on a full link take turns, so one look may see far less than it carries.
            if node not in earlier and bps < math.inf:
                continue
            bps = max(bps, earlier.get(node, 0.0))
            if self._remember(link, bps):
                sends += self._pass_on(None, Bottleneck(*link, bps, False))
            sends += [
                Send(peer, Bottleneck(*link, bps, peer.node == node, is_rising=True))
                for peer in self._membership.predecessors.values()
                if peer.node == node or peer.is_reporter
            ]
        return sends

    def _remember(self, link: _Link, bps: float) -> bool:
        """Returns whether that is news. The lowest figure stands, so that all come to agree."""
        before = self._measured.get(link, (math.inf, 0.0))[0]
        if bps == math.inf:
            self._measured.pop(link, None)
        elif bps > _STILL_AS_NARROW * before:
            return False
        else:
            bps = bps if bps < (1 - _NEWS) * before else before
            self._measured[link] = bps, self._now
        is_news = bps != before
        self._has_searched &= not is_news
        return is_news

    def _without_room(self) -> list[str]:
        return [node for node, until in self._no_room_until.items() if until > self._now]

    def _measured_pairs(self) -> dict[NodeIndices, float]:
        index = self._placement_view.network.index
        return {(index[a], index[b]): bps for (a, b), (bps, _) in self._measured.items()}

    def _selector(self) -> NodeSelector:
        return NodeSelector(
            self._placement_view, self._membership, self._pool, self._measured_pairs()
        )
