"""A step as the user declared it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from anabranch.model.errors import InputError, Origin
from anabranch.model.pipeline import Grouping, Operator

Kind = Literal["source", "map", "filter", "flat_map", "merge", "count", "sink"]


@dataclass(frozen=True)
class Feed:
    """One stream into a step."""

    step: str
    key: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class Step:
    name: str
    kind: Kind
    action: Any
    """The user's function, or the connector."""
    feeds: tuple[Feed, ...]
    grouping: Grouping
    """For the feeds that have no key."""
    setup: Callable[[], Any] | None
    fuse: bool
    operator: Operator
    """The pipeline keys given as keywords, with no inputs yet."""
    stated: frozenset[str]
    """Which of those keys were given."""
    origin: Origin

    def error(self, problem: str) -> InputError:
        return self.origin.error((self.name,), problem)
