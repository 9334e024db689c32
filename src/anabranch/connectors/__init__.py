"""Sources and sinks for a `Flow`, and the base classes for writing your own."""

from anabranch.connectors.files.api import Csv, JsonLines, Lines
from anabranch.connectors.kafka import Kafka
from anabranch.connectors.messages import Message
from anabranch.connectors.mqtt import Mqtt
from anabranch.connectors.paced import Paced
from anabranch.connectors.plain import Callback, Items
from anabranch.flow.connector import Context, Reader, Sink, Source, Writer

__all__ = [
    "Callback",
    "Context",
    "Csv",
    "Items",
    "JsonLines",
    "Kafka",
    "Lines",
    "Message",
    "Mqtt",
    "Paced",
    "Reader",
    "Sink",
    "Source",
    "Writer",
]
