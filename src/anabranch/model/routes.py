"""The route between two nodes: the fewest hops, then the widest, then the first by node names."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

_AS_DIGITS = bytes.maketrans(b"\0\1", b"01")


def members(nodes: int) -> Iterator[int]:
    """The indices in a set of nodes that is stored as the bits of an integer."""
    while nodes:
        lowest = nodes & -nodes
        yield lowest.bit_length() - 1
        nodes ^= lowest


class Routes:
    """Finds routes on demand, so a full mesh costs nothing."""

    def __init__(
        self, names: Sequence[str], transit: Sequence[bool], bandwidths: Sequence[float]
    ) -> None:
        self._names = names
        self._size = len(names)
        self._transit = sum(1 << node for node, passes in enumerate(transit) if passes)
        self._bandwidths = bandwidths
        self._rings: dict[int, list[int]] = {}
        # Only the latest receiver's choices are kept: all of them would be a million entries.
        self._receiver = -1
        self._choices: dict[int, list[tuple[float, int]]] = {}
        self._widths: dict[int, float] = {}

    def between(
        self, sender: int, receiver: int, wide_enough: float = math.inf
    ) -> tuple[int, ...] | None:
        """The route over listed links. Asking for one receiver after another is fastest.

        Widths from `wide_enough` up count as equal: pass it if a narrower link extends the route.
        """
        if self._bandwidths[sender * self._size + receiver]:
            return sender, receiver
        layers = self._layers_around(receiver)
        hops = next((hops for hops, layer in enumerate(layers) if layer >> sender & 1), None)
        if hops is None:
            return None
        if receiver != self._receiver:
            self._receiver, self._choices, self._widths = receiver, {}, {receiver: math.inf}
        self._explore(sender, hops, layers)
        width, route = min(self._widths[sender], wide_enough), [sender]
        while route[-1] != receiver:
            route.append(next(node for wide, node in self._choices[route[-1]] if wide >= width))
        return tuple(route)

    def senders_to(self, receiver: int) -> int:
        """The set of nodes that have a route to `receiver`, itself included."""
        return sum(self._layers_around(receiver))

    def _explore(self, sender: int, hops: int, layers: list[int]) -> None:
        """Find the widest route to the receiver from each node that a shortest route may visit."""
        usable = self._transit | 1 << self._receiver
        pending: list[tuple[int, list[int]]] = []
        frontier = {sender} - self._widths.keys()
        while frontier:
            hops -= 1
            layer = [
                (node, list(members(self._outgoing[node] & layers[hops] & usable)))
                for node in frontier
            ]
            pending += layer
            frontier = {step for _, steps in layer for step in steps if step not in self._widths}
        for node, steps in reversed(pending):
            row = node * self._size
            self._choices[node] = [
                (min(self._bandwidths[row + step], self._widths[step]), step)
                for step in sorted(steps, key=self._names.__getitem__)
            ]
            self._widths[node] = max(self._choices[node])[0]

    def _layers_around(self, receiver: int) -> list[int]:
        """The sets of nodes that are 0, 1, 2... hops from `receiver`."""
        if receiver not in self._rings:
            layers = [1 << receiver]
            seen = passable = layers[0]
            while passable:
                layer = 0
                for node in members(passable):
                    layer |= self._incoming[node]
                layer &= ~seen
                layers.append(layer)
                seen |= layer
                passable = layer & self._transit
            self._rings[receiver] = layers
        return self._rings[receiver]

    @cached_property
    def _outgoing(self) -> list[int]:
        size = self._size
        return [_linked(self._bandwidths[node * size : (node + 1) * size]) for node in range(size)]

    @cached_property
    def _incoming(self) -> list[int]:
        return [_linked(self._bandwidths[node :: self._size]) for node in range(self._size)]


def _linked(bandwidths: Sequence[float]) -> int:
    return int(bytes(map(bool, bandwidths[::-1])).translate(_AS_DIGITS), 2)
