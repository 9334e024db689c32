"""The search for the slots of a `Spawn`: round after round, until no host is worth asking."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

from anabranch.protocol.messages import Peer

HostsToAsk = Callable[[int, Sequence[str], Collection[str]], Counter[str]]


class SlotSearch:
    def __init__(self, count: int, hosts_to_ask: HostsToAsk) -> None:
        self.copies: tuple[Peer, ...] = ()
        self.unanswered: Counter[str] = Counter()
        self._count, self._hosts_to_ask = count, hosts_to_ask
        self._full: set[str] = set()

    def next_round(self) -> dict[str, int]:
        """How many copies to ask of which nodes, all at once. Empty when the search is over."""
        if missing := self._count - len(self.copies):
            found = [copy.node for copy in self.copies]
            self.unanswered = self._hosts_to_ask(missing, found, self._full)
        return dict(self.unanswered)

    def note(self, node: str, copies: Sequence[Peer]) -> None:
        self.copies += tuple(copies)
        if len(copies) < self.unanswered.pop(node):
            self._full.add(node)
