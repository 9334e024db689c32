from collections import Counter

from anabranch.replica.events import Data
from anabranch.replica.inbox import CreditLimits, Inbox
from anabranch.replica.outbox import Outbox, Route
from anabranch.scaling.messages import Peer

SENDER = Peer(1, "sender")
READERS = {id: Peer(id, "reader", node=f"n{id}", index=id) for id in range(3)}


def outbox_with(grouping, credit):
    outbox = Outbox([Route("reader", grouping)], node="n1")
    outbox.follow(READERS)
    for peer in READERS.values():
        outbox.add_credit(peer, credit)
    return outbox


def received(outbox):
    totals = Counter()
    for send in outbox.flush():
        totals[send.to.id] += len(send.message.records)
    return totals


def test_a_shuffle_takes_turns():
    outbox = outbox_with("shuffle", 100)
    for _ in range(6):
        outbox.put(0, range(5), None)
    assert received(outbox) == {0: 10, 1: 10, 2: 10}


def test_nothing_is_sent_beyond_credit():
    outbox = outbox_with("shuffle", 4)
    outbox.put(0, range(100), None)
    assert received(outbox) == {0: 4, 1: 4, 2: 4}
    assert (outbox.waiting, outbox.room()) == (88, 0)


def test_a_broadcast_reaches_all_and_a_local_stream_only_its_node():
    for grouping, expected in [("broadcast", {0: 5, 1: 5, 2: 5}), ("local", {1: 5})]:
        outbox = outbox_with(grouping, 100)
        outbox.put(0, range(5), None)
        assert received(outbox) == expected


def largest_window(seconds_per_record, record_bytes):
    inbox, now, largest = Inbox(CreditLimits()), 0.0, 0
    sends = inbox.follow({SENDER.id: SENDER})
    for _ in range(300):
        for send in sends:
            inbox.put(
                SENDER, Data(range(send.message.records), send.message.records * record_bytes)
            )
        largest = max(largest, inbox.backlog)
        count = sum(map(len, inbox.peek(max(1, int(0.02 / seconds_per_record)))))
        now += seconds_per_record * count
        sends = inbox.consume(count, now)
    return largest


def test_the_window_follows_the_readers_pace_within_its_memory():
    assert largest_window(0.1, 100) <= 5
    assert 2_000 <= largest_window(1e-4, 100) <= 3_000
    assert largest_window(1e-4, 2**20) == 8
