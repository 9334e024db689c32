"""How far all predecessors have come, in snapshot epochs and in event time, while they change."""

import math

from anabranch.protocol.events import Marker


class MarkerTracker:
    """A new predecessor counts as having made no progress, until it says otherwise.

    It is announced ahead of any later marker from its parent, so nothing can slip past it.
    """

    def __init__(self) -> None:
        self.is_in_use = False
        self.reached = Marker()
        self._senders: dict[int, Marker] = {}
        self._highest = -math.inf

    def at_epoch(self, epoch: int) -> list[int]:
        return [id for id, progress in self._senders.items() if progress.epoch == epoch]

    def epoch_of(self, sender: int) -> int:
        return self._senders[sender].epoch if sender in self._senders else 0

    def advance(self, epoch: int = 0, event_time: tuple[float, bool] | None = None) -> None:
        """With no marker, as at a source."""
        old, self.is_in_use = self.reached, True
        self.reached = Marker(max(epoch, old.epoch), *(event_time or (old.watermark, old.is_idle)))

    def add(self, sender: int) -> None:
        self._senders[sender] = Marker()

    def note(self, sender: int, progress: Marker | None) -> None:
        """All earlier records of the sender are processed. None means that it has left."""
        if progress is None:
            self._senders.pop(sender, None)
        elif sender in self._senders:
            self._senders[sender] = progress
            self._highest = max(self._highest, progress.watermark)
        if self._senders and self.is_in_use:
            marks = self._senders.values()
            active = [mark.watermark for mark in marks if not mark.is_idle]
            self.reached = Marker(
                max(self.reached.epoch, min(mark.epoch for mark in marks)),
                max(self.reached.watermark, min(active, default=self._highest)),
                not active,
            )
