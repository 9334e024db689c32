"""What the connectors for brokers share: messages, their bytes, and their client libraries."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

from anabranch.connectors.files.line_formats import as_json
from anabranch.flow.connector import Context
from anabranch.flow.errors import show, user_error
from anabranch.model.errors import InputError, missing_extra


@dataclass(frozen=True, slots=True)
class Message:
    """What a broker's source yields with `metadata=True`. A sink takes its value and key."""

    value: Any
    topic: str | None = None
    key: bytes | str | None = None
    time: float | None = None
    """Seconds since 1970: Kafka's timestamp, or when an MQTT message arrived."""


@dataclass(frozen=True)
class Codec:
    decode: Callable[[bytes], Any] | None
    encode: Callable[[Any], bytes | str] | None
    metadata: bool

    def records(self, messages: Iterable[Message], context: Context) -> list[tuple[int, Any]]:
        """The index and the record of each message that decodes. The others are rejected."""
        records = []
        for index, message in enumerate(messages):
            value = message.value
            try:
                value = self.decode(value) if self.decode and value is not None else value
            except Exception as error:
                try:
                    context.reject(value, error)
                except Exception:
                    failure = f"the message {show(value)} on {message.topic!r} cannot be decoded"
                    raise user_error(failure, error) from None
            else:
                records.append((index, replace(message, value=value) if self.metadata else value))
        return records

    def message(self, record: Any) -> Message:
        """The record as a message of bytes. Text becomes UTF-8, and any other value JSON."""
        message = record if isinstance(record, Message) else Message(record)
        value = self.encode(message.value) if self.encode else message.value
        if not isinstance(value, bytes):
            value = value.encode() if isinstance(value, str) else as_json(value)
        return replace(message, value=value)


def topics_of(connector: str, topics: str | Iterable[str]) -> list[str]:
    listed = (
        [topics] if isinstance(topics, str) or not isinstance(topics, Iterable) else list(topics)
    )
    if not listed or not all(isinstance(topic, str) and topic for topic in listed):
        raise InputError(f"{connector}: {topics!r} is not a topic or a list of them.")
    return listed


def client_library(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra("this connector", extra) from None
