from collections import Counter

import pytest

from anabranch.model.key_groups import TableBatch
from anabranch.protocol.channels.inbox import Inbox
from anabranch.protocol.channels.outbox import Outbox
from anabranch.protocol.limits import ReplicaLimits
from anabranch.protocol.messages import Credit, Data, Peer
from anabranch.protocol.route import Route

SENDER = Peer(9, "sender", node="n1")
READERS = [Peer(id, "reader", node=f"n{id}", index=id) for id in range(3)]


def outbox_with(grouping, credits, capacities=(0, 0, 0), even=False, me=SENDER):
    outbox = Outbox([Route("reader", grouping, even)], me)
    for peer, records, capacity in zip(READERS, credits, capacities, strict=True):
        outbox.add(peer)
        outbox.add_credit(peer, Credit(records, capacity))
    return outbox


def received(outbox, batches=0):
    for _ in range(batches):
        outbox.put(0, range(5))
    totals = Counter()
    for send in outbox.flush():
        totals[send.to.id] += len(send.message.records)
    return totals


def test_a_shuffle_takes_turns():
    assert received(outbox_with("shuffle", [100] * 3), batches=6) == {0: 10, 1: 10, 2: 10}


def test_a_shuffle_follows_its_readers_capacities():
    totals = received(outbox_with("shuffle", [9999] * 3, (100, 200, 500)), batches=800)
    assert [totals[id] for id in range(3)] == pytest.approx([500, 1000, 2500], abs=10)


def test_senders_do_not_all_start_at_one_reader():
    senders = [Peer(id, "sender") for id in range(10, 40)]
    firsts = sum((received(outbox_with("shuffle", [9] * 3, me=me), 1) for me in senders), Counter())
    assert [firsts[id] for id in range(3)] == pytest.approx([50] * 3, abs=10)


def test_a_reader_without_credit_is_passed_over_unless_the_split_must_be_even():
    assert received(outbox_with("shuffle", [100, 5, 100]), batches=9) == {0: 20, 1: 5, 2: 20}
    assert max(received(outbox_with("shuffle", [100, 5, 100], even=True), 9).values()) <= 10


def test_nothing_is_sent_beyond_credit():
    outbox = outbox_with("shuffle", [4] * 3)
    assert (outbox.room(100), outbox.room(5)) == (12, 5)
    assert received(outbox, batches=20) == {0: 4, 1: 4, 2: 4}
    assert (outbox.waiting, outbox.room(100)) == (88, 0)


def test_a_broadcast_reaches_all_and_a_local_stream_only_its_node():
    for grouping, expected in [("broadcast", {0: 5, 1: 5, 2: 5}), ("local", {1: 5})]:
        assert received(outbox_with(grouping, [100] * 3), batches=1) == expected


def test_credit_for_small_records_is_taken_back_once_they_turn_large():
    inbox = Inbox(ReplicaLimits(least_records=10_000))
    outbox = Outbox([Route("reader", "shuffle")], SENDER)
    outbox.add(READERS[0])
    [grant] = inbox.open([SENDER], 10_000, 0)
    outbox.add_credit(READERS[0], grant.message)
    assert outbox.room(10**6) >= 10_000
    outbox.put(0, range(2))
    outbox.flush()
    assert inbox.put(SENDER, Data(range(2), 2 * 2**20))
    [taken_back] = inbox.renew(10_000, 0)
    outbox.add_credit(READERS[0], taken_back.message)
    assert outbox.room(10**6) == 6


def test_a_sender_that_has_overdrawn_sends_nothing_until_that_is_made_up():
    outbox = outbox_with("shuffle", [-3, 0, 0])
    assert (received(outbox, batches=1), outbox.room(9)) == ({}, 0)
    outbox.add_credit(READERS[0], Credit(5))
    assert received(outbox) == {0: 2}


def largest_window(seconds_per_record, record_bytes):
    inbox, now, largest = Inbox(ReplicaLimits()), 0.0, 0
    slice = max(1, int(0.02 / seconds_per_record))
    sends = inbox.open([SENDER], 1, 0)
    for _ in range(300):
        for send in sends:
            records = send.message.records
            inbox.put(SENDER, Data(range(records), records * record_bytes))
        largest = max(largest, inbox.backlog)
        count = sum(map(len, inbox.peek(slice)))
        now += seconds_per_record * count
        sends = inbox.consume(count, now, slice, 0)
    return largest


def test_the_window_follows_the_readers_pace_within_its_memory():
    assert largest_window(0.1, 100) <= 5
    assert 2_000 <= largest_window(1e-4, 100) <= 3_000
    assert largest_window(1e-4, 2**20) == 8


@pytest.mark.parametrize("is_inherited", [False, True])
def test_a_quick_table_wins_credit_for_its_rows_and_none_for_records(is_inherited):
    inbox, table, count = Inbox(ReplicaLimits()), Peer(8, "table"), 8_000
    first = {send.to: send.message.records for send in inbox.open([table, SENDER], 1, 0)}
    rows = Data(TableBatch(range(count), range(count), bytes(count)))
    inbox.inherit(READERS[0], rows) if is_inherited else inbox.put(table, rows)
    inbox.put(SENDER, Data(range(first[SENDER])))
    sends = inbox.consume(inbox.backlog, 0.01, count, 0) + inbox.renew(count, 0)
    granted = {send.to: send.message.records for send in sends}
    assert granted[SENDER] <= 2 * first[SENDER]
    assert is_inherited or granted[table] >= count
