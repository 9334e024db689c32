"""How records enter and leave a flow. A connector describes; each replica opens its own end."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Context:
    """Which replica is opening the connector."""

    index: int
    nodes: Sequence[str]
    """The node of each of the operator's replicas."""

    @property
    def node(self) -> str:
        return self.nodes[self.index]

    @property
    def replicas(self) -> int:
        return len(self.nodes)


class Reader(ABC):
    @abstractmethod
    def read(self, limit: int) -> list[Any] | None:
        """Up to `limit` records without blocking: none if none is ready, None at the end."""

    @abstractmethod
    def stop(self) -> None:
        """End early. `read` still returns what was taken in and cannot be had again."""

    @property
    def backlog(self) -> int:
        """Records that are known to be due and have not been read."""
        return 0


class Writer(ABC):
    @abstractmethod
    def write(self, records: Iterable[Any]) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """No more records will come. Whatever can fail should fail here."""

    @abstractmethod
    def commit(self) -> None:
        """The whole run has succeeded."""


class Source(ABC):
    @abstractmethod
    def reader(self, context: Context) -> Reader: ...


class Sink(ABC):
    @abstractmethod
    def writer(self, context: Context) -> Writer: ...

    @abstractmethod
    def abandon(self, context: Context) -> None:
        """Clear up after a writer whose process ended without a commit."""
