"""What the connectors for brokers decide by themselves, with their clients stood in for."""

from types import SimpleNamespace

import pytest

from anabranch import InputError
from anabranch.connectors import Context, Kafka, Mqtt

ALONE = Context(0, ["here"])


@pytest.fixture
def subscribed(monkeypatch):
    pytest.importorskip("paho.mqtt.client")
    topics = []
    monkeypatch.setattr(Mqtt, "_connect", lambda _, __, own: topics.extend(own))
    return topics


@pytest.mark.parametrize("topic", ["plant/#", "plant/{node}/#", "plant/{line}/#"])
def test_two_replicas_may_not_subscribe_to_the_same_topic(subscribed, topic):
    with pytest.raises(InputError, match="would get"):
        Mqtt("127.0.0.1", topic).reader(Context(0, ["a", "b", "b"]))
    assert subscribed == []


def test_replicas_subscribe_by_node_by_index_or_as_a_group(subscribed):
    Mqtt("127.0.0.1", "t/{node}").reader(Context(1, ["a", "b"]))
    Mqtt("127.0.0.1", ["t/{index}", "$share/g/t"]).reader(Context(1, ["a", "a"]))
    assert subscribed == ["t/b", "t/1", "$share/g/t"]


def test_a_sample_takes_no_messages_from_a_shared_group(subscribed):
    Mqtt("127.0.0.1", ["$share/g/plant/#", "other/t"]).for_sampling().reader(ALONE)
    assert subscribed == ["plant/#", "other/t"]


class Consumer:
    """Each partition of the topic `t` holds one record, which is the partition's number."""

    def __init__(self, partitions):
        self._partitions, self._unread = range(partitions), []

    def list_topics(self, timeout):
        return SimpleNamespace(topics={"t": SimpleNamespace(partitions=self._partitions)})

    def get_watermark_offsets(self, at, timeout, cached):
        return 0, 1

    def incremental_assign(self, parts):
        self._unread += [at.partition for at in parts if not at.offset]

    def consume(self, limit, timeout):
        unread, self._unread = self._unread, []
        return [
            SimpleNamespace(
                topic=lambda: "t",
                partition=lambda number=number: number,
                value=lambda number=number: number,
                offset=lambda: 0,
                error=lambda: None,
                key=lambda: None,
                timestamp=lambda: (1, 0),
            )
            for number in unread
        ]


def test_a_bounded_job_resumes_on_a_topic_that_has_gained_a_partition(monkeypatch):
    pytest.importorskip("confluent_kafka")
    consumers = iter([Consumer(1), Consumer(2)])
    monkeypatch.setattr(Kafka, "_client", lambda *_: next(consumers))
    source = Kafka("127.0.0.1", "t", until_end=True)
    reader = source.reader(Context(0, ["here"], source.reader(ALONE).position()))
    assert reader.read(10) == [0, 1]
    assert reader.read(10) is None
