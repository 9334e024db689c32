"""A stream as its sender sees it."""

from dataclasses import dataclass

from anabranch.model.pipeline import Grouping


@dataclass(frozen=True)
class Route:
    reader: str
    grouping: Grouping
    even: bool = False
    """Every replica of the reader gets the same share, however slow it is, as a plan assumes."""
    by_node: bool = False
    """The reader has a `local` stream, so its replicas on each node form a pool of their own."""

    @property
    def is_rigid(self) -> bool:
        """Whether a record must wait for one particular replica."""
        return self.even or self.grouping in ("key", "broadcast")
