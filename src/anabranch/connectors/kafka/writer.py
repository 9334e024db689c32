"""Sends a sink's records, and waits until the brokers have them."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from anabranch.connectors.kafka.client import QUIET_SECONDS, KafkaClient
from anabranch.connectors.messages import Codec, Message
from anabranch.flow.connector import Writer
from anabranch.model.errors import InputError, RunError

_DEFAULTS = {
    "enable.idempotence": True,
    # No limit. By default the client gives a record up after five minutes without a broker.
    "message.timeout.ms": 0,
}
_QUEUE_KILOBYTES = 8192
_POLL_SECONDS = 0.05
_MISSING_TOPIC = "The topic does not exist, or was deleted."
_ADVICE = {
    "MSG_SIZE_TOO_LARGE": "Raise max.message.bytes on the topic.",
    "UNKNOWN_TOPIC_OR_PART": _MISSING_TOPIC,
    "_UNKNOWN_PARTITION": _MISSING_TOPIC,
    "_UNKNOWN_TOPIC": _MISSING_TOPIC,
}


class KafkaWriter(Writer):
    def __init__(
        self,
        client: KafkaClient,
        topic: str,
        codec: Codec,
        key: Callable[[Any], bytes | str] | None,
        keep_time: bool,
    ) -> None:
        self._client, self._topic, self._codec = client, topic, codec
        self._key, self._keep_time = key, keep_time
        self._failure: Any = None
        self._has_delivered, self._waiting_since = False, time.monotonic()
        queue = {"queue.buffering.max.kbytes": _queue_kilobytes(client)}
        self._producer = client.open(
            client.library.Producer, {**_DEFAULTS, **queue, **client.config}
        )
        client.connect()

    def write(self, records: Iterable[Any]) -> None:
        for record in records:
            is_tombstone = isinstance(record, Message) and record.value is None
            message = record if is_tombstone else self._codec.message(record)
            key = self._key(record) if self._key else message.key
            if not self._enqueue(message, key):
                self._wait_to_enqueue(message, key)
        self._poll(0)

    def prepare(self) -> None:
        self._waiting_since = time.monotonic()
        while self._producer.flush(_POLL_SECONDS):
            self._wait(0)
        self._poll(0)

    def _enqueue(self, message: Message, key: bytes | str | None) -> bool:
        """Returns False if the client's queue has no room."""
        extras: dict[str, Any] = {}
        if headers := message.headers:
            extras["headers"] = headers if isinstance(headers, dict) else list(headers)
        if self._keep_time and message.time is not None:
            extras["timestamp"] = round(message.time * 1000)
        try:
            self._producer.produce(
                self._topic, message.value, key, on_delivery=self._on_delivery, **extras
            )
        except BufferError:
            return False
        except self._client.library.KafkaException as exception:
            if exception.args[0].name() == "MSG_SIZE_TOO_LARGE":
                raise self._too_large(message, "message.max.bytes") from None
            raise self._undelivered(exception.args[0]) from None
        return True

    def _wait_to_enqueue(self, message: Message, key: bytes | str | None) -> None:
        self._waiting_since = time.monotonic()
        while True:
            self._wait(_POLL_SECONDS)
            is_empty = not len(self._producer)
            if self._enqueue(message, key):
                return
            if is_empty:
                raise self._too_large(message, "queue.buffering.max.kbytes")

    def _wait(self, seconds: float) -> None:
        self._poll(seconds)
        if time.monotonic() - self._waiting_since > QUIET_SECONDS:
            self._client.note_silence("no broker takes its records")

    def _poll(self, seconds: float) -> None:
        self._producer.poll(seconds)
        if self._failure is not None:
            raise self._undelivered(self._failure)
        if self._has_delivered:
            self._has_delivered, self._waiting_since = False, time.monotonic()
            self._client.note_answer()

    def _on_delivery(self, error: Any, _: object) -> None:
        if error is None:
            self._has_delivered = True
        elif self._failure is None:
            self._failure = error

    def _undelivered(self, error: Any) -> RunError:
        problem = f"a record was not delivered: {error.str()}. {_ADVICE.get(error.name(), '')}"
        return RunError(f"{self._client.name}: {problem.rstrip()}")

    def _too_large(self, message: Message, setting: str) -> RunError:
        problem = f"a record with a value of {len(message.value or b''):,} bytes is too large"
        return RunError(f"{self._client.name}: {problem}. Raise {setting} in config.")


def _queue_kilobytes(client: KafkaClient) -> int:
    """The queue must have room for the largest record, which could otherwise never enter it."""
    largest = client.config.get("message.max.bytes", 0)
    try:
        return max(_QUEUE_KILOBYTES, int(float(largest)) // 1024 + 1)
    except (TypeError, ValueError):
        problem = f"message.max.bytes is {largest!r}, which is not a number"
        raise InputError(f"{client.name}: its config is refused: {problem}.") from None
