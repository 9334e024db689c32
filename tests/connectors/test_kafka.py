"""The Kafka connector on librdkafka's own mock broker, which listens on loopback."""

import gc
import pickle
import socket
import threading
import time

import confluent_kafka
import pytest

from anabranch import RunError
from anabranch.connectors import Context, Kafka, Message
from anabranch.connectors.kafka import client
from anabranch.flow.store.stored_names import load_stored

ALONE = Context(0, ["here"])
RELEASED_MESSAGE = b"ccopy_reg\n_reconstructor\np0\n(canabranch.connectors.messages\nMessage\np1\nc__builtin__\nobject\np2\nNtp3\nRp4\n(lp5\nc_codecs\nencode\np6\n(Vv\np7\nVlatin1\np8\ntp9\nRp10\naVt\np11\nag6\n(Vk\np12\ng8\ntp13\nRp14\naF1.5\nab."


@pytest.fixture(autouse=True)
def end_clients():
    """A client's threads keep reconnecting until it is collected."""
    yield
    gc.collect()


@pytest.fixture
def broker():
    owner = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [node] = owner.list_topics("t", timeout=60).brokers.values()
    yield f"{node.host}:{node.port}"
    del owner


@pytest.fixture
def no_broker():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def write(sink, records):
    writer = sink.writer(ALONE)
    writer.write(records)
    writer.prepare()


def read_all(source):
    reader, records = source.reader(ALONE), []
    while (more := reader.read(10)) is not None:
        records += more
    reader.commit(reader.position())
    reader.close()
    return records


def test_a_message_is_written_whole_and_a_bare_none_as_json(broker):
    messages = [
        Message(b"1", "t", b"k", 1_700_000_000.001, headers=(("a", b"1"), ("a", None))),
        Message(None, "t", b"k", 1_700_000_000.999),
    ]
    write(Kafka(broker, "t", key=lambda _: b"k", keep_time=True), [*messages, None])
    *found, last = read_all(Kafka(broker, "t", until_end=True, metadata=True))
    assert (found, last.value) == (messages, b"null")


def test_a_group_goes_on_from_its_commit_and_a_users_callback_hears_of_it(broker):
    heard = []
    config = {"on_commit": lambda error, _: heard.append(error)}
    source = Kafka(broker, "t", group="g", until_end=True, decode=int, config=config)
    for numbers in ([1, 2], [3]):
        write(Kafka(broker, "t"), numbers)
        assert sorted(read_all(source)) == numbers
    assert heard == [None, None]


def test_a_sink_gives_up_on_no_record_unless_its_config_says_so(broker, monkeypatch):
    configs, real = [], confluent_kafka.Producer
    monkeypatch.setattr(confluent_kafka, "Producer", lambda one: configs.append(one) or real(one))
    for config in ({}, {"message.timeout.ms": 1000}):
        Kafka(broker, "t", config=config).writer(ALONE)
    assert [config["message.timeout.ms"] for config in configs] == [0, 1000]


def test_a_sample_does_not_wait_for_a_broker(no_broker, monkeypatch):
    monkeypatch.setattr(client, "REQUEST_SECONDS", 0.1)
    with pytest.raises(RunError, match="no broker answers"):
        Kafka(no_broker, "t").for_sampling().reader(ALONE)


def request_to_a_new_leader(broker, refusals, waits):
    """A broker lists a new topic a moment before it leads its partitions."""
    answers = iter([None] * refusals + ["offsets"])

    def send(_):
        if answer := next(answers):
            return answer
        error = confluent_kafka.KafkaError
        raise confluent_kafka.KafkaException(error(error.NOT_LEADER_FOR_PARTITION))

    opened = client.KafkaClient("test", {}, ALONE, waits)
    opened.open(confluent_kafka.Producer, {"bootstrap.servers": broker})
    return opened.request(send)


@pytest.mark.parametrize("waits", [True, False])
def test_a_broker_that_is_not_ready_for_a_moment_is_not_taken_for_away(broker, monkeypatch, waits):
    monkeypatch.setattr(client, "QUIET_SECONDS", 100)
    assert request_to_a_new_leader(broker, 2, waits) == "offsets"


def test_a_broker_that_stays_not_ready_is_reported_in_its_own_words(broker, monkeypatch):
    monkeypatch.setattr(client, "QUIET_SECONDS", 0)
    with pytest.warns(UserWarning, match="^test: ") as said:
        assert request_to_a_new_leader(broker, 2, waits=True) == "offsets"
    assert [str(one.message) for one in said] == [
        "test: the brokers are not ready (Broker: Not leader for partition). It is waiting for "
        "the server.",
        "test: the server answers again.",
    ]


def test_a_token_is_fetched_while_nothing_polls_the_client(no_broker):
    """Before confluent-kafka 2.13 it was not, so a blocking request never got a connection."""
    is_asked = threading.Event()
    config = {
        "bootstrap.servers": no_broker,
        "security.protocol": "sasl_plaintext",
        "sasl.mechanism": "OAUTHBEARER",
        "oauth_cb": lambda _: is_asked.set() or ("token", time.time() + 3600),
    }
    opened = client.KafkaClient("test", config, ALONE, waits=True)
    opened.open(confluent_kafka.Producer, config)
    assert is_asked.wait(60)


def test_a_message_that_the_release_stored_loads_without_headers():
    assert load_stored(RELEASED_MESSAGE) == Message(b"v", "t", b"k", 1.5, headers=())
    message = Message(None, headers=(("a", b"1"),))
    assert pickle.loads(pickle.dumps(message)) == message
