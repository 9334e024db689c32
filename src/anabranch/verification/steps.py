"""The steps of a harness. They add their name to each record, and remember what they saw."""

import math
from typing import NamedTuple

from anabranch.model.key_groups import KEY_GROUPS
from anabranch.protocol import effects
from anabranch.protocol.events import Done

Record = tuple[int | str, ...]
"""A number, and the operators that it has passed."""
FINAL = 2**31
"""The epoch of the part that a replica leaves when it ends."""


class ViolationError(Exception):
    """An invariant does not hold."""


class SavedPart(NamedTuple):
    epoch: int
    groups: bytes
    records: tuple[Record, ...]


class StepState(NamedTuple):
    records: tuple[Record, ...] = ()
    """What a source has read, a keyed step has as its state, or a sink has written."""
    watermark: float = -math.inf
    parts: tuple[SavedPart, ...] = ()
    has_ended: bool = False


def group_of(record: Record) -> int:
    """Records 0 to 3 share the last key group, which is the first to move."""
    return (KEY_GROUPS - 1 - int(record[0]) // 4 % 8 * 37) % KEY_GROUPS


def take(work: effects.Process, memory: StepState) -> list[Record]:
    records: list[Record] = [record for batch in work.batches for record in batch]
    if any(int(record[0]) <= memory.watermark for record in records):
        raise ViolationError("a record came behind a watermark that had passed it")
    return records


def do_state_work(work: effects.Work, memory: StepState) -> tuple[Done, StepState]:
    match work:
        case effects.AdvanceWatermark(watermark):
            return Done(0), memory._replace(watermark=watermark)
        case effects.ExportState(groups):
            moving = tuple(record for record in memory.records if group_of(record) in groups)
            staying = tuple(record for record in memory.records if record not in moving)
            return Done(0, state=(moving, 0)), memory._replace(records=staying)
        case effects.ImportState(groups, state, missing_from):
            late = () if missing_from is None else (SavedPart(missing_from, groups, state),)
            records = tuple(sorted(memory.records + state))
            return Done(0), memory._replace(records=records, parts=memory.parts + late)
        case effects.Snapshot(_, groups) | effects.Finish(groups):
            part = SavedPart(getattr(work, "epoch", FINAL), groups, memory.records)
            return Done(0), memory._replace(parts=(*memory.parts, part))
    raise AssertionError(work)
