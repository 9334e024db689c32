"""Gives records their keys and key groups, on the sender's side of `key_by`."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from anabranch.flow.errors import show, user_error
from anabranch.flow.execution.step_runner import NoKey, Records, describe
from anabranch.flow.step import Step
from anabranch.model.key_groups import KeyedBatch, key_group

_KEYS_REMEMBERED = 200_000


class _Groups(dict[Any, int]):
    def __missing__(self, key: Any) -> int:
        if len(self) >= _KEYS_REMEMBERED:
            self.clear()
        self[key] = group = key_group(key)
        return group


class KeyAssigner:
    def __init__(self, key: Callable[[Any], Any], reader: Step) -> None:
        self._key, self._reader = key, reader
        self._group = _Groups().__getitem__

    def keyed(self, records: Records, plain: Records) -> KeyedBatch:
        """`plain` are the same records without their timestamps."""
        try:
            if self._reader.kind != "count":
                keys = [self._key(record) for record in plain]
                return KeyedBatch(records, keys, bytes(map(self._group, keys)))
            # A count needs nothing but how often each key came, which is far less to send.
            counts = Counter(map(self._key, plain))
            if counts.total() == len(plain) and not self._reader.tolerates_errors:
                return KeyedBatch(
                    list(counts.values()), list(counts), bytes(map(self._group, counts))
                )
        except Exception:
            pass  # One at a time shows which record it fails on.
        return self._one_at_a_time(records, plain)

    def _one_at_a_time(self, records: Records, plain: Records) -> KeyedBatch:
        sent, keys, groups = [], [], bytearray()
        for record, bare in zip(records, plain, strict=True):
            try:
                key = self._key(bare)
                group, record = self._group(key), 1 if self._reader.kind == "count" else record
            except Exception as error:
                if not self._reader.tolerates_errors:
                    failure = f"key_by before step {self._reader.name!r} failed on the record"
                    raise user_error(f"{failure} {show(bare)}", error) from None
                key, group = NoKey(describe(error)), 0
            sent.append(record)
            keys.append(key)
            groups.append(group)
        return KeyedBatch(sent, keys, bytes(groups))
