import json
import os
import re
import signal
import uuid
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from support.commands import Background, anabranch, json_of, read_numbers, wait_until, write_flow

from anabranch import Flow, collect, connectors

pytestmark = pytest.mark.usefixtures("folder")
STATE = ["--state", "state", "--snapshot-every", "100ms"]


def new_topic(kafka, partitions=3):
    name, admin = f"t{uuid.uuid4().hex}", AdminClient({"bootstrap.servers": kafka.address})
    admin.create_topics([NewTopic(name, partitions, 1)])[name].result()
    wait_until(lambda: name in admin.list_topics(timeout=30).topics)
    return name


def produce(kafka, topic, numbers, partition=None, **config):
    producer = Producer({"bootstrap.servers": kafka.address, "enable.idempotence": True, **config})
    if config:
        producer.init_transactions()
        producer.begin_transaction()
    for number in numbers:
        producer.produce(
            topic, str(number), partition=number % 3 if partition is None else partition
        )
    assert not producer.flush(60)
    if config:
        producer.commit_transaction()


def committed(kafka, topic):
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": topic})
    offsets = consumer.committed([TopicPartition(topic, number) for number in range(3)], 30)
    consumer.close()
    return sum(max(0, at.offset) for at in offsets)


def written():
    return len(Path("out.txt").read_bytes().split()) if Path("out.txt").exists() else 0


def copying(kafka, topic, options="", step="str", source=""):
    return write_flow(f"""
        read = flow.source("read", connectors.Kafka({kafka.address!r}, {topic!r}, group={topic!r}, decode=int, {options}), {source})
        read.map("step", {step}).sink("write", connectors.Lines("out.txt"))
    """)


def test_exactly_once_through_a_kill_and_a_broker_restart(kafka):
    topic = new_topic(kafka)
    produce(kafka, topic, range(3000))
    flow = copying(kafka, topic, step="lambda n: time.sleep(0.0005) or n", source="replicas=2")
    with Background("run", flow, *STATE) as run:
        wait_until(written)
        os.kill(max(run.processes()), signal.SIGKILL)
        wait_until(lambda: written() == 3000)
        kafka.stop()
        kafka.start()
        produce(kafka, topic, range(3000, 4000))
        wait_until(lambda: written() == 4000)
        run.process.terminate()
        assert run.process.wait() == 0, run.stderr
    assert read_numbers() == list(range(4000))
    assert committed(kafka, topic) == 4000


def test_a_bounded_read_passes_transaction_markers_and_goes_on_from_its_group(kafka):
    topic = new_topic(kafka)
    flow = copying(kafka, topic, "until_end=True")
    for numbers in (range(50), range(50, 70)):
        produce(kafka, topic, numbers, **{"transactional.id": topic})
        json_of("run", flow)
        assert read_numbers() == list(numbers)


def test_lag_shows_as_backlog_and_brings_replicas(kafka):
    topic = new_topic(kafka)
    produce(kafka, topic, range(50_000))
    with Background(
        "run", copying(kafka, topic, step="lambda n: time.sleep(0.01)"), "--period", "200ms"
    ) as run:
        wait_until(
            lambda: (
                re.search(r"read x1 \S+ backlog 4\d,\d+", run.stderr) and "step: +" in run.stderr
            )
        )


def test_a_partition_that_is_behind_holds_windows_open(kafka):
    topic = new_topic(kafka)
    for partition in range(3):
        produce(kafka, topic, range(20_000), partition)
    flow = write_flow(f"""
        source = connectors.Kafka({kafka.address!r}, {topic!r}, decode=int, until_end=True)
        flow.source("read", source, event_time=float).key_by(lambda n: 0).window(
            "window", 0, lambda count, _: count + 1, size=1000
        ).map("count", lambda row: row[2]).sink("write", connectors.Lines("out.txt"))
    """)
    json_of("run", flow)
    assert read_numbers() == [3000] * 20


def test_a_sink_keys_and_encodes(kafka):
    topic = new_topic(kafka)
    flow = write_flow(f"""
        sink = connectors.Kafka({kafka.address!r}, {topic!r}, key=lambda r: r["id"], config={{"compression.type": "gzip"}})
        flow.source("read", connectors.Items([{{"id": str(n)}} for n in range(500)])).sink("write", sink)
    """)
    json_of("run", flow, *STATE)
    back = Flow("back")
    source = connectors.Kafka(
        kafka.address, topic, until_end=True, decode=json.loads, metadata=True
    )
    back.source("read", source).sink("out", connectors.Lines("unused"))
    messages = sorted((int(one.key), one.value["id"]) for one in collect(back)["out"])
    assert messages == [(number, str(number)) for number in range(500)]


def test_a_profile_commits_no_offset(kafka):
    topic = new_topic(kafka)
    produce(kafka, topic, range(300))
    assert json_of("profile", copying(kafka, topic))["operators"]["step"]["selectivity"] > 1
    assert committed(kafka, topic) == 0


def test_what_is_wrong_is_named(kafka):
    topic = new_topic(kafka)
    produce(kafka, topic, range(9))
    json_of("run", copying(kafka, topic, "until_end=True"), *STATE)
    for make_flow, message in [
        (lambda: copying(kafka, "absent"), "there is no topic 'absent'"),
        (lambda: copying(kafka, topic, "config={'no.such.key': 1}"), "no.such.key"),
    ]:
        result = anabranch("run", make_flow())
        assert (result.returncode, message in result.stderr) == (2, True), result.stderr
    result = anabranch("run", copying(kafka, new_topic(kafka)), *STATE)
    assert (result.returncode, "no longer matches" in result.stderr) == (2, True), result.stderr
