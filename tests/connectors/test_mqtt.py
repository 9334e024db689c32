"""What the MQTT connector decides by itself, tested without a broker."""

import pytest

from anabranch import InputError
from anabranch.connectors import Context, Mqtt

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
