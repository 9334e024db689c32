import json
import os
import signal
from pathlib import Path

import pytest
from paho.mqtt import publish
from paho.mqtt.client import CallbackAPIVersion, Client
from support.commands import ROOT, Background, anabranch, wait_until, write_flow
from support.stored import copy_stored, written

pytestmark = pytest.mark.usefixtures("folder")


def send(broker, numbers, topic="in/a", retain=False):
    messages = [(topic, str(number), 1, retain) for number in numbers]
    publish.multiple(messages, hostname="127.0.0.1", port=broker.port)


def arrived(name="out.txt"):
    return (
        {int(line) for line in Path(name).read_text().split("\n")[:-1]}
        if Path(name).exists()
        else set()
    )


def relay(broker):
    """From `in/+` to `out` on the broker, and from there to a file."""
    send(broker, [0], retain=True)
    send(broker, [-1], "out", retain=True)
    return write_flow(f"""
        def topic(name):
            return connectors.Mqtt({broker.address!r}, name, decode=int)

        flow.source("read", topic("in/+")).map("step", str).sink("publish", topic("out"))
        flow.source("listen", topic("out")).sink("write", connectors.Lines("out.txt"))
    """)


def test_nothing_is_lost_through_a_kill_a_broker_restart_and_a_suspension(mosquitto):
    command = ["run", relay(mosquitto), "--state", "state", "--snapshot-every", "100ms"]
    with Background(*command) as run:
        wait_until(lambda: arrived() == {-1, 0})
        send(mosquitto, range(300))
        os.kill(max(run.processes()), signal.SIGKILL)
        send(mosquitto, range(300, 600))
        wait_until(lambda: len(arrived()) == 601)
        mosquitto.stop()
        mosquitto.start()
        send(mosquitto, range(600, 900))
        wait_until(lambda: len(arrived()) == 901)
        run.process.terminate()
        assert run.process.wait() == 0, run.stderr
    send(mosquitto, range(900, 1000))
    with Background(*command):
        wait_until(lambda: arrived() == set(range(-1, 1000)))


def test_a_spool_that_a_release_wrote_resumes(mosquitto):
    """Of its 20 messages, 5 had been processed, and are each the state of their topic."""
    copy_stored("mqtt-spool")
    send(mosquitto, [100], "in/0", retain=True)
    with Background("run", "flow.py", "--state", "state", "--", mosquitto.address) as run:
        wait_until(lambda: len(written("pairs")) >= 21)
        run.process.terminate()
        assert run.process.wait() == 0, run.stderr
    expected = [[f"in/{n}", n, None] for n in range(20)] + [["in/0", 100, 0]]
    assert sorted(written("pairs"), key=lambda pair: pair[1]) == expected


def test_without_state_it_reconnects_and_drains(mosquitto):
    with Background("run", relay(mosquitto)) as run:
        wait_until(lambda: arrived("out.txt.partial") == {-1, 0})
        mosquitto.stop()
        mosquitto.start()
        send(mosquitto, range(200))
        wait_until(lambda: len(arrived("out.txt.partial")) == 201)
        run.process.terminate()
        assert run.process.wait() == 0, run.stderr
    assert arrived() == set(range(-1, 200))


def test_what_is_wrong_is_named(mosquitto):
    send(mosquitto, ["no number"], retain=True)
    flow = write_flow(f"""
        flow.source("read", connectors.Mqtt({mosquitto.address!r}, "in/a", decode=int)).sink("write", connectors.Lines("out.txt"))
    """)
    assert "the message b'no number' on 'in/a' cannot be decoded" in anabranch("run", flow).stderr
    mosquitto.stop()
    assert "cannot reach the broker" in anabranch("run", flow).stderr


def test_the_example_alerts_on_the_hot_device_alone(mosquitto):
    def reading(device, time, celsius):
        return f"sensors/{device}", json.dumps({"time": time, "celsius": celsius}), 1, False

    def publish_all(messages):
        publish.multiple(messages, hostname="127.0.0.1", port=mosquitto.port)

    alerts, client = [], Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: alerts.append(json.loads(message.payload))
    client.connect("127.0.0.1", mosquitto.port)
    client.subscribe("alerts", 1)
    client.loop_start()
    publish_all([("sensors/broken", "not json", 1, True)])
    with Background(
        "run", ROOT / "examples/alerts.py", "--state", "state", "--", mosquitto.address
    ) as run:
        wait_until(lambda: Path("rejected.jsonl").exists() and Path("rejected.jsonl").read_text())
        heats = {"oven": lambda second: 40 if second < 60 else 20, "cellar": lambda second: 12}
        publish_all(
            [reading(name, s, heat(s)) for s in range(0, 200, 10) for name, heat in heats.items()]
        )
        wait_until(lambda: alerts)
        run.process.terminate()
        assert run.process.wait() == 0, run.stderr
    client.disconnect()
    client.loop_stop()
    assert alerts == [{"device": "oven", "from": 0, "mean": 40}]
