"""What the Kafka connector decides by itself, tested with a fake client."""

from types import SimpleNamespace

import pytest

from anabranch.connectors import Context, Kafka

ALONE = Context(0, ["here"])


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
