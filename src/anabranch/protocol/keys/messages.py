"""What neighbours tell each other about who owns which key groups. A group is one byte."""

from typing import Any

from anabranch.protocol.messages import Peer, WireMessage


class OwnGroups(WireMessage, frozen=True):
    """To a predecessor: send me these groups, besides those that you already send me."""

    groups: bytes


class PauseGroups(WireMessage, frozen=True):
    """To a predecessor: hold these groups back until their next owner asks for them."""

    groups: bytes


class GroupsPaused(WireMessage, frozen=True):
    """Answers `PauseGroups`, behind the last record of those groups."""


class Flush(WireMessage, frozen=True):
    """To a successor, behind the last output for the groups that are moving."""


class Flushed(WireMessage, frozen=True):
    """Answers `Flush`: the next owner's output can no longer overtake."""


class Handover(WireMessage, frozen=True):
    """To a sibling: these groups, and their state as of this epoch."""

    groups: bytes
    state: Any
    epoch: int


class AppointRebalancer(WireMessage, frozen=True):
    """From a keyed pool's reporter to one reporter before it: propose the moves."""


class MigrateGroups(WireMessage, frozen=True):
    """From the rebalancer: hand these groups to these siblings."""

    moves: tuple[tuple[Peer, bytes], ...]


class WantsToLeave(WireMessage, frozen=True):
    """To the reporters before it: I want to leave, so find new owners for my groups."""


class MayLeave(WireMessage, frozen=True):
    """Answers `WantsToLeave`: no move that I proposed, or will, brings you a group."""


KeyMessage = (
    OwnGroups
    | PauseGroups
    | GroupsPaused
    | Flush
    | Flushed
    | Handover
    | AppointRebalancer
    | MigrateGroups
    | WantsToLeave
    | MayLeave
)
