"""Readings come over MQTT, and an alert goes back when a device's mean over a window is too high.

Publish JSON such as {"time": 1767225600, "celsius": 21.5} to sensors/DEVICE.
"""

import argparse
import json

from anabranch import Flow, connectors

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("broker", nargs="?", default="127.0.0.1:1883")
parser.add_argument("--limit", type=float, default=30.0, help="degrees Celsius")
parser.add_argument("--window", default="1 min")
options = parser.parse_args()


def parse(message):
    reading = json.loads(message.value)
    device = message.topic.rpartition("/")[2]
    return {"device": device, "time": float(reading["time"]), "celsius": float(reading["celsius"])}


def add(total, reading):
    return total[0] + reading["celsius"], total[1] + 1


def alerts(closed):
    device, window, (total, count) = closed
    if total / count > options.limit:
        yield {"device": device, "from": window.start, "mean": round(total / count, 2)}


flow = Flow("alerts")
(
    flow.source("listen", connectors.Mqtt(options.broker, "sensors/+", metadata=True))
    # Fused, since event time is read where the order of the input is still known.
    .map(
        "parse",
        parse,
        fuse=True,
        event_time=lambda reading: reading["time"],
        on_error=connectors.JsonLines("rejected.jsonl"),
    )
    .key_by(lambda reading: reading["device"])
    .window("mean", (0.0, 0), add, size=options.window, lateness="5 s")
    .flat_map("too hot", alerts, fuse=True)
    .sink("alert", connectors.Mqtt(options.broker, "alerts"))
)
