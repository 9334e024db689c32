"""What keeps a flow from its own plan, and when it is time to go back to that plan."""

import math
from collections.abc import Collection, Iterable

CutLink = tuple[str, str]

_CHECK_SECONDS = 1.0
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 3.0, 600.0
# A link or node that has not answered for this long has to prove itself anew.
_GAP_SECONDS = 5.0


class Detour:
    """Each return doubles the wait before the next, so a link that comes and goes costs little."""

    def __init__(self) -> None:
        self.cut: set[CutLink] = set()
        self.missed: set[str] = set()
        """The absent nodes that the flow's own plan uses."""
        self._answers: dict[CutLink | str, tuple[float, float]] = {}
        """When each began to answer, and when it last did."""
        self._wait, self._checked_at = _FIRST_WAIT_SECONDS, -math.inf

    def start_over(self, absent: Collection[str], wanted: Iterable[str]) -> None:
        """The loss of a node explains the cuts of its links."""
        self.cut = {link for link in self.cut if set(link).isdisjoint(absent)}
        self.missed = set(wanted).intersection(absent)
        self._answers.clear()

    def is_check_due(self, now: float) -> bool:
        if not (self.cut or self.missed) or now < self._checked_at + _CHECK_SECONDS:
            return False
        self._checked_at = now
        return True

    def note_answer(self, place: CutLink | str, now: float) -> None:
        first, last = self._answers.get(place, (now, now))
        self._answers[place] = first if now - last <= _GAP_SECONDS else now, now

    def take_healed(self) -> str | None:
        """Forget what has worked for long enough, and say what that is."""
        steady = {one for one, (first, last) in self._answers.items() if last - first >= self._wait}
        links, nodes = sorted(self.cut & steady), sorted(self.missed & steady)
        if not links and not nodes:
            return None
        self.cut.difference_update(links)
        self.missed.difference_update(nodes)
        self._wait = min(2 * self._wait, _LONGEST_WAIT_SECONDS)
        healed = [f"{one} and {other} reach each other again" for one, other in links]
        return "; ".join(healed + [f"{node} is back" for node in nodes])
