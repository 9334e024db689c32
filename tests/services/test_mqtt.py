import json
import os
import signal
import sys
from pathlib import Path

import pytest
from paho.mqtt import publish
from paho.mqtt.client import CallbackAPIVersion, Client
from support.commands import (
    ROOT,
    Background,
    anabranch,
    read_numbers,
    wait_until,
    write_flow,
    write_json,
)
from support.stored import copy_stored, written

pytestmark = pytest.mark.usefixtures("folder")


def send(broker, numbers, topic="in/a", retain=False):
    messages = [(topic, str(number), 1, retain) for number in numbers]
    publish.multiple(messages, hostname=broker.host, port=broker.port)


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


def test_a_run_waits_for_a_broker_that_is_down_and_says_so(mosquitto):
    flow = relay(mosquitto)
    mosquitto.stop()
    with Background("run", flow, "--state", "state") as run:
        wait_until(lambda: run.stderr.count("cannot reach the broker") == 3)
        assert "Traceback" not in run.stderr
        mosquitto.start()
        wait_until(lambda: -1 in arrived())
        run.process.terminate()
        assert run.process.wait() == 0, run.stderr


@pytest.mark.parametrize(("qos", "state"), [(1, ["--state", "state"]), (0, [])])
def test_a_stalled_flow_loses_nothing_and_shows_its_backlog(mosquitto, qos, state):
    """Without state it is stopped while it is behind, and must still process all that came."""
    send(mosquitto, [-1], retain=True)
    flow = write_flow(f"""
        from pathlib import Path
        from anabranch import run

        def stall(number):
            Path("began").touch()
            while not os.path.exists("go"):
                time.sleep(0.01)
            return number

        def show(status):
            if sum(one.backlog for one in status.operators.values()) > 2000:
                Path("shown").touch()

        source = flow.source("read", connectors.Mqtt({mosquitto.address!r}, "in/a", decode=int))
        source.map("stall", stall, replicas=1).sink("write", connectors.Lines("out.txt"))
        if __name__ == "__main__":
            run(flow, state={"state" if state else None!r}, on_status=show)
    """)
    with Background(flow, command=[sys.executable]) as run:
        wait_until(Path("began").exists)
        publish.multiple(
            [("in/a", str(n), 1 if n == 2999 else qos) for n in range(3000)],
            port=mosquitto.port,
            hostname=mosquitto.host,
        )
        wait_until(Path("shown").exists)
        if not state:
            run.process.terminate()
        Path("go").touch()
        if state:
            wait_until(lambda: len(arrived()) == 3001)
            run.process.terminate()
        assert run.process.wait() == 0, run.stderr
    assert read_numbers() == list(range(-1, 3000))


def test_a_killed_run_without_state_takes_no_part_of_a_shared_topic(mosquitto):
    send(mosquitto, [-1], "ready", retain=True)
    flow = write_flow(f"""
        source = connectors.Mqtt({mosquitto.address!r}, ["$share/g/in/a", "ready"], decode=int)
        flow.source("read", source).sink("write", connectors.Lines(sys.argv[1]))
    """)
    with Background("run", flow, "--", "first.txt") as run:
        wait_until(lambda: arrived("first.txt.partial"))
    wait_until(lambda: not run.processes())
    with Background("run", flow, "--", "out.txt"):
        wait_until(lambda: arrived("out.txt.partial"))
        send(mosquitto, range(100))
        wait_until(lambda: len(arrived("out.txt.partial")) == 101)


def gateways(*names):
    nodes = {name: {"slots": 2, "labels": ["gateway"]} for name in names}
    nodes["cloud"] = {"slots": 2}
    return write_json(network={"nodes": nodes, "default_bandwidth": "1 Gbit/s"})[0]


def test_gateways_have_their_own_brokers_and_keep_their_state_when_one_is_added(start_mosquitto):
    first = start_mosquitto()
    brokers = [first, *(start_mosquitto(host=f"127.0.0.{n}", port=first.port) for n in (2, 3, 4))]
    flow = write_flow(f"""
        source = connectors.Mqtt("{{node}}:{first.port}", ["in/a", "ready"], decode=int)
        flow.source("read", source, on_each="gateway").sink("write", connectors.Lines("out.txt"), pin="cloud")
    """)

    def run_until(numbers, *used):
        network = gateways(*(brokers[index].host for index in used))
        with Background(
            "run", flow, "--state", "state", "--network", network, "--no-sample"
        ) as run:
            wait_until(lambda: run.process.poll() is not None or arrived() == numbers)
            run.process.terminate()
            assert run.process.wait() == 0, run.stderr

    for index, broker in enumerate(brokers):
        send(broker, [index], "ready", retain=True)
    run_until({0, 2, 3}, 0, 2, 3)
    for index in (0, 2, 3):
        send(brokers[index], [10 + index])
    run_until({0, 1, 2, 3, 10, 12, 13}, 0, 1, 2, 3)


def test_gateways_on_one_machine_may_not_all_read_its_localhost(mosquitto):
    flow = write_flow(f"""
        source = connectors.Mqtt({mosquitto.address!r}, "in/a")
        flow.source("read", source, on_each="gateway").sink("write", connectors.Lines("out.txt"), pin="cloud")
    """)
    result = anabranch("run", flow, "--network", gateways("a", "b"), "--no-sample")
    assert "would get every message, since their nodes share 127.0.0.1" in result.stderr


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
