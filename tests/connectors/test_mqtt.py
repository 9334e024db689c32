"""What the MQTT connector decides by itself, tested without a broker."""

import pytest

from anabranch import InputError
from anabranch.connectors import Context, Mqtt
from anabranch.connectors.mqtt.receiver import Receiver
from anabranch.connectors.mqtt.session import open_session

ALONE = Context(0, ["here"])


@pytest.fixture
def subscribed(monkeypatch):
    pytest.importorskip("paho.mqtt.client")
    topics = []
    monkeypatch.setattr(Receiver, "connect", lambda own: topics.extend(own._session.topics))
    return topics


@pytest.mark.parametrize("topic", ["plant/#", "plant/{node}/#", "plant/{line}/#"])
def test_two_replicas_may_not_subscribe_to_the_same_topic(subscribed, topic):
    with pytest.raises(InputError, match="would get"):
        Mqtt("127.0.0.1", topic).reader(Context(0, ["a", "b", "b"]))
    assert subscribed == []


def test_replicas_subscribe_by_node_by_index_or_as_a_group(subscribed):
    Mqtt("127.0.0.1", "t/{node}").reader(Context(1, ["a", "b"])).close()
    Mqtt("127.0.0.1", ["t/{index}", "$share/g/t"]).reader(Context(1, ["a", "a"])).close()
    assert subscribed == ["t/b", "t/1", "$share/g/t"]


def test_a_sample_takes_no_messages_from_a_shared_group(subscribed):
    Mqtt("127.0.0.1", ["$share/g/plant/#", "other/t"]).for_sampling().reader(ALONE).close()
    assert subscribed == ["plant/#", "other/t"]


@pytest.mark.parametrize("broker", ["{node}", "mqtt://me:secret@127.0.0.1:188{index}", "localhost"])
def test_replicas_with_a_broker_each_may_have_one_topic(subscribed, broker):
    source = Mqtt(broker, "plant/#")
    source.reader(Context(1, ["a", "b"])).close()
    assert subscribed == ["plant/#"]
    assert "secret" not in repr(source)


def test_nodes_may_not_have_one_topic_of_one_broker(subscribed):
    with pytest.raises(InputError, match="would get"):
        Mqtt("broker.invalid", "plant/#").reader(Context(1, ["a", "b"]))


@pytest.mark.parametrize("size", [0, "-1MB", "much", None, float("inf")])
def test_a_wrong_spool_size_is_named(subscribed, size):
    with pytest.raises(InputError, match="spool_size"):
        Mqtt("127.0.0.1", "t", spool_size=size)


def test_a_replica_keeps_its_session_under_a_new_index_and_no_other_takes_it(folder):
    def client_id(index, nodes):
        context = Context(index, nodes, folder=folder / f"read-{index}")
        return open_session("plant", ["t"], context).client_id

    assert client_id(1, "ac") == "plant-1"
    (folder / "read-1").rename(folder / "read-2")
    assert client_id(1, "abc") not in ("plant-0", "plant-1", "plant-2")
    assert client_id(2, "abc") == "plant-1"
