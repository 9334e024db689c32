import contextlib
import random
import socket
import struct

import pytest

from anabranch import RunError
from anabranch.protocol.messages import Credit, Data, Join, Peer
from anabranch.runtime.net import wire
from anabranch.runtime.net.control import Failed, HostUp
from anabranch.runtime.net.credentials import Credentials, Handshake
from anabranch.runtime.net.reactor import MOST_UNAUTHENTICATED, Reactor, open_listener


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def credentials(request):
    return Credentials.new(tls=request.param)


@pytest.fixture
def reactor_and_address(credentials):
    listener = open_listener()
    with contextlib.closing(Reactor(credentials)) as reactor:
        reactor.listen(listener)
        yield reactor, listener.getsockname()


def arrivals_until(reactor, last):
    messages = []
    while last not in messages:
        messages += [message for _, message in reactor.poll(None)]
    return messages


def still_serves_only_its_own(reactor, address):
    reactor.send(reactor.connect(address), Credit(7))
    return arrivals_until(reactor, Credit(7)) == [Credit(7)]


def is_hung_up_on(reactor, stranger):
    stranger.setblocking(False)
    while True:
        assert reactor.poll(0.01) == []
        try:
            if not stranger.recv(4096):
                return True
        except BlockingIOError:
            continue
        except ConnectionError:
            return True


def test_batches_of_any_size_arrive_whole_and_in_order(reactor_and_address):
    reactor, address = reactor_and_address
    records = [
        *range(50_000),
        *["x" * 50_000 + str(n) for n in range(40)],
        b"y" * 20_000_000,
        (1, 2),
    ]
    connection = reactor.connect(address)
    frames = list(wire.BatchEncoder("step").frames(records))
    assert sorted(map(len, frames))[-2] <= 4 * wire.BATCH_BYTES + wire.HEADER.size
    for frame in frames:
        reactor.send_bytes(connection, frame)
    reactor.send(connection, Credit(7))
    batches = [one.records for one in arrivals_until(reactor, Credit(7)) if isinstance(one, Data)]
    assert [record for batch in batches for record in batch] == records


@pytest.mark.parametrize("seed", range(5))
def test_nothing_from_a_stranger_is_decoded(reactor_and_address, seed):
    reactor, address = reactor_and_address
    with socket.create_connection(address) as stranger:
        stranger.sendall(random.Random(seed).randbytes(32 * seed) + wire.encode(Credit(1)) * 9)
        assert is_hung_up_on(reactor, stranger)
    assert still_serves_only_its_own(reactor, address)


def test_a_replica_of_another_run_gets_nothing_in_and_learns_of_it(
    reactor_and_address, credentials
):
    reactor, address = reactor_and_address
    with contextlib.closing(Reactor(Credentials.new(bool(credentials.certificate)))) as other:
        connection = other.connect(address)
        other.send(connection, Credit(1))
        while not connection.closed:
            other.poll(0)
            assert reactor.poll(0) == []
    assert connection.lost_output
    assert still_serves_only_its_own(reactor, address)


@pytest.mark.parametrize("credentials", [False], indirect=True)
def test_a_recorded_handshake_does_not_work_twice(reactor_and_address, credentials):
    reactor, address = reactor_and_address
    caller, listener = Handshake(credentials, True), Handshake(credentials, False)
    opening = caller.opening()
    proof = caller.receive(bytearray(listener.receive(bytearray(opening))))
    assert credentials.secret not in opening + proof
    with socket.create_connection(address) as stranger:
        stranger.sendall(opening)
        assert reactor.poll(None) == []
        stranger.sendall(proof + wire.encode(Credit(1)))
        assert is_hung_up_on(reactor, stranger)


def test_silent_clients_neither_block_it_nor_pile_up(reactor_and_address):
    reactor, address = reactor_and_address
    with contextlib.ExitStack() as stack:
        silent = []
        for _ in range(MOST_UNAUTHENTICATED + 20):
            silent.append(stack.enter_context(socket.create_connection(address)))
            assert reactor.poll(None) == []
        assert still_serves_only_its_own(reactor, address)
        assert is_hung_up_on(reactor, silent[0])


def test_only_tls_hides_what_is_sent(reactor_and_address, credentials):
    reactor, address = reactor_and_address
    message, overheard = Failed("the plain words"), b""
    with open_listener() as tap:
        reactor.send(reactor.connect(tap.getsockname()), message)
        with tap.accept()[0] as near, socket.create_connection(address) as far:
            while message not in [one for _, one in reactor.poll(0.001)]:
                for source, target in ((near, far), (far, near)):
                    with contextlib.suppress(BlockingIOError):
                        target.sendall(chunk := source.recv(65_536, socket.MSG_DONTWAIT))
                        overheard += chunk
    assert (b"the plain words" in overheard) == (not credentials.certificate)
    assert credentials.secret not in overheard
    assert str(credentials.secret) not in repr(credentials)


def some_frames(rng):
    messages = [Credit(5, 1.5), Join((Peer(1, "é"),)), HostUp("a", ("::1", 9)), Failed("x" * 300)]
    chosen = rng.choices(messages, k=6)
    return chosen, b"".join(map(wire.encode, chosen))


def decoded_in_pieces(rng, stream):
    decoder, messages = wire.FrameDecoder(), []
    while stream:
        cut = rng.randint(1, 40)
        decoder.unread += stream[:cut]
        messages += decoder.messages(has_waited=True)
        stream = stream[cut:]
    return messages


def test_frames_decode_however_the_stream_is_cut():
    for seed in range(200):
        messages, stream = some_frames(rng := random.Random(seed))
        assert decoded_in_pieces(rng, stream) == messages


def test_damaged_frames_raise_our_own_errors_and_no_others():
    refused = 0
    for seed in range(5_000):
        stream = bytearray(some_frames(rng := random.Random(seed))[1])
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(stream))
            stream[at : at + rng.randint(0, 3)] = rng.randbytes(rng.randint(0, 3))
        try:
            decoded_in_pieces(rng, bytes(stream))
        except (RunError, wire.UnreadableRecordError):
            refused += 1
    assert refused > 2_000


def test_a_frame_past_the_limit_is_refused_by_its_header():
    decoder = wire.FrameDecoder()
    decoder.unread += struct.pack("!IBd", wire.MAX_PAYLOAD_BYTES + 1, 1, 0.0)
    with pytest.raises(RunError, match="damaged"):
        list(decoder.messages(has_waited=True))
