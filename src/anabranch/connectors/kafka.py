"""Kafka, through confluent-kafka."""

import contextlib
import copy
import time
import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

from anabranch.connectors.messages import Codec, Message, client_library, topics_of
from anabranch.flow.connector import Context, Reader, Sink, Source, Writer
from anabranch.model.errors import InputError, RunError

Partition = tuple[str, int]

_TIMEOUT_SECONDS = 15.0
_REFRESH_SECONDS = 30.0
# The client's default of 64 MB for each partition is too much for a small device.
_CONSUMER_DEFAULTS = {
    "queued.max.messages.kbytes": 8192,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
}
_PRODUCER_DEFAULTS = {"enable.idempotence": True, "queue.buffering.max.kbytes": 8192}
# Users cannot override these: snapshots track the offsets, and deleted records must be an error.
_FORCED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
}


class Kafka(Source, Sink):
    """A topic, or as a source several. Records are bytes, unless `decode` is given.

    A source's replicas share the partitions. It starts from the saved state, or else from the
    offsets of `group`, or else as `auto.offset.reset` says, by default at the earliest. It commits
    offsets to `group` with each snapshot and at the end. With `until_end` it ends where the
    partitions ended when the job began. A sink delivers at least once; `key` gives a record's key.
    `config` goes to the client as it is.
    """

    def __init__(
        self,
        brokers: str,
        topic: str | Iterable[str],
        *,
        group: str | None = None,
        until_end: bool = False,
        decode: Callable[[bytes], Any] | None = None,
        encode: Callable[[Any], bytes | str] | None = None,
        key: Callable[[Any], bytes | str] | None = None,
        metadata: bool = False,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        client_library("confluent_kafka", "kafka")
        self._topics, self._until_end, self._key = topics_of("Kafka", topic), until_end, key
        self._codec = Codec(decode, encode, metadata)
        self._config = {"bootstrap.servers": brokers, **(config or {})}
        self._group = group or self._config.pop("group.id", None)

    def __repr__(self) -> str:
        return f"Kafka({self._config['bootstrap.servers']!r}, {', '.join(map(repr, self._topics))})"

    @property
    def can_replay(self) -> bool:
        return True

    @property
    def is_endless(self) -> bool:
        return not self._until_end

    def for_sampling(self) -> Source:
        sample = copy.copy(self)
        sample._group, sample._until_end = None, True
        sample._config = self._config | {"auto.offset.reset": "earliest"}
        return sample

    def reader(self, context: Context) -> Reader:
        return _KafkaReader(self, context)

    def writer(self, context: Context) -> Writer:
        if len(self._topics) != 1:
            raise InputError(f"{self!r}: a sink writes one topic.")
        return _KafkaWriter(self)

    def _client(self, kind: str, config: Mapping[str, Any]) -> Any:
        kafka = client_library("confluent_kafka", "kafka")
        try:
            client = getattr(kafka, kind)(dict(config))
        except (kafka.KafkaException, TypeError, ValueError) as error:
            raise InputError(f"{self!r}: its config is refused: {error}") from None
        try:
            client.list_topics(timeout=_TIMEOUT_SECONDS)
        except kafka.KafkaException as error:
            raise RunError(f"{self!r}: no broker answers: {error.args[0].str()}") from None
        return client


class _KafkaReader(Reader):
    def __init__(self, source: Kafka, context: Context) -> None:
        self._source, self._context = source, context
        self._kafka = client_library("confluent_kafka", "kafka")
        group = {"group.id": source._group or "anabranch"}
        config = _CONSUMER_DEFAULTS | source._config | _FORCED | group
        self._consumer = source._client("Consumer", config)
        saved = context.saved or {"next": {}, "ends": None}
        self._next: dict[Partition, int] = dict(saved["next"])
        self._assigned: dict[Partition, int] = {}
        """This replica's partitions, each with its end offset at the time it was assigned."""
        self._last_read: list[Partition] = []
        if gone := {topic for topic, _ in self._next} - set(source._topics):
            raise self._mismatch(f"it was reading {gone.pop()!r}")
        self._refresh_at = 0.0
        self._assign(is_first=True)
        # A partition that has been added since the job began ends where it does now.
        self._ends = self._assigned | (saved["ends"] or {}) if source._until_end else None

    @property
    def backlog(self) -> int:
        return sum(self._lags().values())

    def read(self, limit: int) -> list[Any] | None:
        if self._ends is not None and not any(self._lags().values()):
            return None
        if self._ends is None and time.monotonic() > self._refresh_at:
            with contextlib.suppress(self._kafka.KafkaException):  # The broker may be away.
                self._assign(is_first=False)
        messages, parts = [], []
        for one in self._consumer.consume(limit, 0):
            part = one.topic(), one.partition()
            if error := one.error():
                self._check(error)
            elif self._ends is None or one.offset() < self._ends[part]:
                self._next[part] = one.offset() + 1
                parts.append(part)
                messages.append(Message(one.value(), part[0], one.key(), one.timestamp()[1] / 1000))
        if not messages:
            self._skip_transaction_markers()
        records = self._source._codec.records(messages, self._context)
        self._last_read = [parts[place] for place, _ in records]
        return [record for _, record in records]

    def partitions(self) -> tuple[Sequence[Hashable], Collection[Hashable]]:
        return self._last_read, [part for part, lag in self._lags().items() if lag]

    def position(self) -> Any:
        return {"next": dict(self._next), "ends": self._ends}

    def commit(self, position: Any) -> None:
        """A run resumes from the snapshot's offsets, so a commit that fails loses nothing."""
        if self._source._group and position["next"]:
            offsets = [
                self._kafka.TopicPartition(*part, at) for part, at in position["next"].items()
            ]
            self._consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()

    def _lags(self) -> dict[Partition, int]:
        ends = self._ends
        if ends is None:
            ends = {
                part: max(end, self._offsets(part, cached=True)[1])
                for part, end in self._assigned.items()
            }
        return {part: max(0, end - self._next[part]) for part, end in ends.items()}

    def _skip_transaction_markers(self) -> None:
        """A transaction's markers and aborted records take up offsets, and are never delivered."""
        lagging = [self._kafka.TopicPartition(*part) for part, lag in self._lags().items() if lag]
        for at in self._consumer.position(lagging) if lagging else ():
            part = at.topic, at.partition
            reached = at.offset if self._ends is None else min(at.offset, self._ends[part])
            self._next[part] = max(self._next[part], reached)

    def _offsets(self, part: Partition, cached: bool = False) -> tuple[int, int]:
        at = self._kafka.TopicPartition(*part)
        low, high = self._consumer.get_watermark_offsets(
            at, timeout=_TIMEOUT_SECONDS, cached=cached
        )
        return low, high

    def _assign(self, is_first: bool) -> None:
        """Take this replica's partitions, and later those that are added to the topics."""
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS
        source, context = self._source, self._context
        known = self._consumer.list_topics(timeout=_TIMEOUT_SECONDS if is_first else 0.2).topics
        if is_first and (missing := [topic for topic in source._topics if topic not in known]):
            raise InputError(f"{source!r}: there is no topic {missing[0]!r}. Create it first.")
        new = [
            (topic, number)
            for topic in source._topics
            for number in (known[topic].partitions if topic in known else ())
            # Hashed by name, so adding a topic moves no partition away from its saved offset.
            if (zlib.crc32(topic.encode()) + number) % context.replicas == context.index
            and (topic, number) not in self._assigned
        ]
        wants_latest = source._config.get("auto.offset.reset") in ("latest", "largest", "end")
        for part in new:
            low, high = self._offsets(part)
            if part not in self._next:
                committed = self._committed(part)
                fresh = high if wants_latest and is_first and not context.saved else low
                self._next[part] = max(committed, low) if 0 <= committed <= high else fresh
            elif not low <= self._next[part] <= high:
                where = f"offset {self._next[part]:,} of partition {part[1]} of {part[0]!r}"
                raise self._mismatch(f"it stopped at {where}, which now has {low:,} to {high:,}")
            self._consumer.incremental_assign([self._kafka.TopicPartition(*part, self._next[part])])
            self._assigned[part] = high

    def _committed(self, part: Partition) -> int:
        if not self._source._group:
            return -1
        [at] = self._consumer.committed([self._kafka.TopicPartition(*part)], _TIMEOUT_SECONDS)
        return int(at.offset)

    def _check(self, error: Any) -> None:
        """Raise only errors that will last. After the others, the client reconnects and retries."""
        codes = self._kafka.KafkaError
        if error.code() == codes._AUTO_OFFSET_RESET:
            raise RunError(
                f"{self._source!r}: records were deleted before they were read: {error.str()}"
            )
        if error.fatal() or error.code() == codes.TOPIC_AUTHORIZATION_FAILED:
            raise RunError(f"{self._source!r}: {error.str()}")

    def _mismatch(self, problem: str) -> InputError:
        return InputError(
            f"{self._source!r} no longer matches the saved state: {problem}. To start anew, give "
            "--drop-state and the source's name."
        )


class _KafkaWriter(Writer):
    def __init__(self, sink: Kafka) -> None:
        self._sink = sink
        self._producer = sink._client("Producer", _PRODUCER_DEFAULTS | sink._config)
        self._failure: Any = None

    def write(self, records: Iterable[Any]) -> None:
        sink = self._sink
        for record in records:
            message = sink._codec.message(record)
            key = sink._key(record) if sink._key else message.key
            while True:
                try:
                    self._producer.produce(
                        sink._topics[0], message.value, key, on_delivery=self._on_delivery
                    )
                    break
                except BufferError:
                    self._wait(0.05)
        self._wait(0)

    def prepare(self) -> None:
        self._producer.flush()
        self._wait(0)

    def _wait(self, seconds: float) -> None:
        self._producer.poll(seconds)
        if self._failure:
            raise RunError(f"{self._sink!r}: a record was not delivered: {self._failure.str()}")

    def _on_delivery(self, error: Any, _: object) -> None:
        self._failure = self._failure or error
