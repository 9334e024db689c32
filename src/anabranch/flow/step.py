"""A step as the user declared it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from anabranch.model.errors import InputError, Origin
from anabranch.model.pipeline import Grouping, Operator

Kind = Literal[
    "source",
    "map",
    "map_batch",
    "filter",
    "flat_map",
    "merge",
    "count",
    "fold",
    "stateful_map",
    "window",
    "sink",
]
STATEFUL = ("count", "fold", "stateful_map", "window")
Side = Literal["", "errors", "late"]
"""Which of a step's outputs: its results, or the records that it turned away."""


@dataclass(frozen=True)
class StepInput:
    """One stream into a step."""

    step: str
    key: Callable[[Any], Any] | None = None
    side: Side = ""


@dataclass(frozen=True)
class Windowing:
    """In microseconds, so that no rounding puts a record in the wrong window."""

    size: int
    every: int
    lateness: int
    in_event_time: bool


@dataclass(frozen=True)
class Step:
    name: str
    kind: Kind
    action: Any
    """The user's function, or the connector."""
    feeds: tuple[StepInput, ...]
    grouping: Grouping
    """For the feeds that have no key."""
    setup: Callable[[], Any] | None
    fuse: bool
    operator: Operator
    """The pipeline keys given as keywords, with no inputs yet."""
    stated: Mapping[str, Any]
    """Those keys as they were given."""
    origin: Origin
    tolerates_errors: bool = False
    event_time: Callable[[Any], Any] | None = None
    idle_seconds: float = 0.0
    initial: Any = None
    windowing: Windowing | None = None

    def error(self, problem: str) -> InputError:
        return self.origin.error((self.name,), problem)
