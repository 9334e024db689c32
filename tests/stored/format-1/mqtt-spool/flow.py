"""Suspended with messages in the spool, in the source's position and in a step's state."""

import sys
from pathlib import Path

from anabranch import Flow, connectors

first = [(0, 50), (0.1, 0), (3600, 0)]
trace = first if Path("follow").exists() else [(0, 1e6), (3600, 1e6)]
broker = connectors.Mqtt(sys.argv[1], "in/+", decode=int, metadata=True)


def with_previous(previous, message):
    return message, [message.topic, message.value, previous and previous.value]


flow = Flow("mqtt-spool")
messages = flow.source("read", connectors.Paced(broker, trace)).key_by(lambda one: one.topic)
messages.stateful_map("pair", with_previous).sink("write", connectors.JsonLines("pairs.jsonl"))
