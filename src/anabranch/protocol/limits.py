"""The sizes of a replica's pieces of work and of its queues."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReplicaLimits:
    slice_seconds: float = 0.02
    """Work comes in slices this long, so that control messages are answered between them."""
    first_slice: int = 1
    largest_slice: int = 16_384
    window_seconds: float = 0.25
    """A channel may have in flight what its reader consumed from it over this long.

    A window in time keeps queues short behind a slow step, so that new replicas get work at once
    and a drain is quick; and it opens by itself for a fast one.
    """
    least_records: int = 2
    """For each channel."""
    most_records: int = 32_768
    most_bytes: int = 8 * 2**20
    """For all of a replica's channels together."""
    most_held: int = 65_536
    """Records whose key group is between owners, past which a sender stops working."""
    first_groups_moved: int = 4
    """At once. After that the size of their state decides."""
