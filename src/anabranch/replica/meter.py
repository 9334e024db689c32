"""How loaded a replica is, from the time that its work takes."""

# Work comes in slices this long, so that control messages are answered between them.
_SLICE_SECONDS = 0.02
_LARGEST_SLICE = 16_384


class Meter:
    def __init__(self) -> None:
        self.slice = 1
        """How many records to process next."""
        self._since: float | None = None
        self._busy_seconds = 0.0
        self._records = 0

    def note(self, records: int, seconds: float) -> None:
        self._busy_seconds += seconds
        self._records += records
        if records:
            fitting = int(_SLICE_SECONDS * records / seconds) if seconds > 0 else _LARGEST_SLICE
            self.slice = max(1, min(fitting, 2 * max(records, self.slice // 2), _LARGEST_SLICE))

    def load(self, now: float, backlog: int) -> float | None:
        """The work done and waiting, as a share of the time since the last call.

        Time spent waiting for credit is not work. The first call only starts the clock.
        """
        since, busy, records = self._since, self._busy_seconds, self._records
        self._since, self._busy_seconds, self._records = now, 0.0, 0
        if since is None or now <= since:
            return None
        waiting_seconds = backlog * busy / records if records else 0.0
        return (busy + waiting_seconds) / (now - since)
