"""Why records came too late for their windows."""

from collections.abc import Iterable
from dataclasses import dataclass

from anabranch.model.units import format_duration


@dataclass(frozen=True)
class LateCauses:
    most_overdue: float | None = None
    """The furthest that a record's own source had read past the closing of its last window."""
    has_idle_source: bool = False
    """Other sources closed a record's windows, which they can do only while its own is idle."""

    def with_record(self, overdue: float) -> "LateCauses":
        if overdue < 0:
            return LateCauses(self.most_overdue, True)
        return LateCauses(max(self.most_overdue or 0.0, overdue), self.has_idle_source)

    @classmethod
    def merged(cls, causes: Iterable["LateCauses"]) -> "LateCauses":
        distinct = set(causes)
        overdue = (one.most_overdue for one in distinct if one.most_overdue is not None)
        return cls(max(overdue, default=None), any(one.has_idle_source for one in distinct))

    def describe(self) -> str | None:
        sentences = []
        if self.most_overdue is not None:
            sentences.append(
                "The input was out of order: a source had read up to "
                f"{format_duration(self.most_overdue)} past the time at which a record's windows "
                "closed. Raise lateness= by more than that, sort the input, or look for a time "
                "that is far ahead."
            )
        if self.has_idle_source:
            sentences.append(
                "Windows closed while a source or partition was idle or had yet to appear. "
                "Raise its idle=."
            )
        return " ".join(sentences) or None
