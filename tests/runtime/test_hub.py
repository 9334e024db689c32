import contextlib
import socket

import pytest

from anabranch.replica.events import Credit, Data
from anabranch.runtime import wire
from anabranch.runtime.hub import Hub, open_listener

SECRET = b"s" * 32


@pytest.fixture
def hub_and_address():
    listener = open_listener()
    with contextlib.closing(Hub(SECRET)) as hub:
        hub.listen(listener)
        yield hub, listener.getsockname()


def test_batches_of_any_size_arrive_whole_and_in_order(hub_and_address):
    hub, address = hub_and_address
    records = [
        *range(50_000),
        *["x" * 50_000 + str(n) for n in range(40)],
        b"y" * 20_000_000,
        (1, 2),
    ]
    connection = hub.connect(address)
    frames = list(wire.BatchEncoder("step").frames(records))
    assert sorted(map(len, frames))[-2] <= 4 * wire.BATCH_BYTES + wire.HEADER.size
    for frame in frames:
        hub.send_bytes(connection, frame)
    hub.send(connection, Credit(7))
    messages = []
    while Credit(7) not in messages:
        messages += [message for _, message in hub.poll(None)]
    assert [
        r for message in messages if isinstance(message, Data) for r in message.records
    ] == records


def test_nothing_from_a_stranger_is_decoded(hub_and_address):
    hub, address = hub_and_address
    with socket.create_connection(address) as stranger:
        stranger.sendall(b"t" * 32 + wire.encode(Credit(1)))
        assert hub.poll(None) + hub.poll(None) == []
        assert stranger.recv(1) == b""
