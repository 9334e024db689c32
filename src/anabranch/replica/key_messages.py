"""What neighbours tell each other about who owns which key groups. A group is one byte."""

from typing import Any

from anabranch.scaling.messages import Message, Peer


class Own(Message, frozen=True):
    """To a predecessor: send me these groups, besides those that you already send me."""

    groups: bytes


class Release(Message, frozen=True):
    """To a predecessor: hold these groups back until their next owner asks for them."""

    groups: bytes


class Released(Message, frozen=True):
    """Answers `Release`, behind the last record of those groups."""


class Flush(Message, frozen=True):
    """To a successor, behind the last output for the groups that are moving."""


class Flushed(Message, frozen=True):
    """Answers `Flush`: the next owner's output can no longer overtake."""


class Handover(Message, frozen=True):
    """To a sibling: these groups, and their state as of this epoch."""

    groups: bytes
    state: Any
    epoch: int


class Arrange(Message, frozen=True):
    """From a keyed pool's herald to one herald before it: propose the moves."""


class Give(Message, frozen=True):
    """From the arranger: hand these groups to these siblings."""

    moves: tuple[tuple[Peer, bytes], ...]


class Shed(Message, frozen=True):
    """To the heralds before it: I want to leave, so find heirs for my groups."""


class Cleared(Message, frozen=True):
    """Answers `Shed`: no move that I proposed, or will, brings you a group."""


KeyMessage = Own | Release | Released | Flush | Flushed | Handover | Arrange | Give | Shed | Cleared
