"""How far all predecessors have come, in snapshot epochs and in event time, while they change."""

import math

from anabranch.protocol.messages import Marker


class MarkerTracker:
    """A new predecessor holds everything back until it has sent a marker of its own.

    Its parent announces it ahead of any later marker, so no epoch or watermark can slip past it.
    """

    def __init__(self) -> None:
        self.is_in_use = False
        """False in a flow with no snapshots and no event time, which then pays nothing here."""
        self.reached = Marker()
        self._senders: dict[int, Marker] = {}
        self._highest = -math.inf

    def at_epoch(self, epoch: int) -> list[int]:
        return [id for id, marker in self._senders.items() if marker.epoch == epoch]

    def epoch_of(self, sender: int) -> int:
        return self._senders[sender].epoch if sender in self._senders else 0

    def advance(self, epoch: int = 0, event_time: tuple[float, bool] | None = None) -> None:
        """Move on without a marker, as a source does."""
        old, self.is_in_use = self.reached, True
        self.reached = Marker(max(epoch, old.epoch), *(event_time or (old.watermark, old.is_idle)))

    def add(self, sender: int) -> None:
        self._senders[sender] = Marker()

    def note(self, sender: int, marker: Marker | None) -> None:
        """Call it once the sender's earlier records are processed. None means that it has left."""
        if marker is None:
            self._senders.pop(sender, None)
        elif sender in self._senders:
            self._senders[sender] = marker
            self._highest = max(self._highest, marker.watermark)
        if self._senders and self.is_in_use:
            markers = self._senders.values()
            active = [marker.watermark for marker in markers if not marker.is_idle]
            self.reached = Marker(
                max(self.reached.epoch, min(marker.epoch for marker in markers)),
                max(self.reached.watermark, min(active, default=self._highest)),
                not active,
            )
