"""The protocol message by message: the slides' steps, and the races that they leave open."""

import pytest

from anabranch.protocol.membership import Membership, Phase, ProtocolError
from anabranch.protocol.messages import Ack, Join, Leave, Peer, Send, Start

BEFORE, AFTER = Peer(1, "before", is_permanent=True), Peer(3, "after", is_permanent=True)
ME, COPY, OTHER_AFTER = Peer(2, "middle"), Peer(4, "middle"), Peer(5, "after")


def started(me=ME, neighbours=(BEFORE, AFTER), permits=None):
    membership = Membership(me, {"before"})
    membership.receive(me, Start(neighbours, permits))
    return membership


def test_duplication_is_announced_acknowledged_and_then_started():
    parent = started()
    assert parent.duplicate(1) == 1
    assert parent.spawned((COPY,)) == [Send(BEFORE, Join((COPY,))), Send(AFTER, Join((COPY,)))]
    assert parent.receive(BEFORE, Ack()) == []
    assert parent.receive(AFTER, Ack()) == [Send(COPY, Start((BEFORE, AFTER)))]
    assert parent.phase is Phase.ACTIVE


def test_a_copy_learns_of_the_copy_that_a_neighbour_made_meanwhile():
    parent = started()
    parent.duplicate(1)
    parent.spawned((COPY,))
    assert parent.receive(AFTER, Join((OTHER_AFTER,))) == [Send(AFTER, Ack())]
    parent.receive(BEFORE, Ack())
    assert parent.receive(AFTER, Ack()) == [Send(COPY, Start((BEFORE, AFTER, OTHER_AFTER)))]


@pytest.mark.parametrize(
    ("messages", "is_listed"),
    [((Ack(), Leave()), True), ((Leave(), Ack()), True), ((Leave(), Ack(declined=True)), False)],
)
def test_a_copy_is_told_of_a_leaver_exactly_if_the_leaver_knows_the_copy(messages, is_listed):
    parent = started(neighbours=(BEFORE, AFTER, OTHER_AFTER))
    parent.duplicate(1)
    parent.spawned((COPY,))
    for message in messages:
        parent.receive(OTHER_AFTER, message)
    parent.receive(BEFORE, Ack())
    [start] = parent.receive(AFTER, Ack())
    assert (OTHER_AFTER in start.message.neighbours) == is_listed


def test_a_leaver_declines_only_copies_that_it_does_not_know_already():
    known, unknown = Peer(6, "before"), Peer(7, "before")
    leaver = started(neighbours=(BEFORE, known, AFTER))
    leaver.retire()
    assert leaver.receive(BEFORE, Join((known,))) == [Send(BEFORE, Ack())]
    assert leaver.receive(BEFORE, Join((unknown,))) == [Send(BEFORE, Ack(declined=True))]


def test_a_deletion_tells_successors_only_after_the_last_record():
    leaver = started()
    assert leaver.retire() == [Send(BEFORE, Leave())]
    assert leaver.receive(BEFORE, Ack()) == []
    assert leaver.depart() == [Send(AFTER, Leave())]
    assert leaver.phase is Phase.DEPARTING
    leaver.receive(AFTER, Ack())
    assert leaver.phase is Phase.GONE


def test_a_copy_applies_departures_that_overtook_its_start():
    copy = Membership(COPY, {"before"})
    assert copy.receive(OTHER_AFTER, Leave()) == [Send(OTHER_AFTER, Ack())]
    copy.receive(ME, Start((BEFORE, AFTER, OTHER_AFTER)))
    assert list(copy.successors.values()) == [AFTER]


def test_a_permanent_replica_does_not_leave():
    permanent = started(Peer(2, "middle", is_permanent=True))
    assert permanent.retire() == []
    assert permanent.phase is Phase.ACTIVE


def test_copies_are_limited_by_permits():
    assert started(permits=2).duplicate(5) == 2
    assert started(permits=0).duplicate(5) == 0


def test_one_action_at_a_time():
    busy = started()
    busy.duplicate(1)
    with pytest.raises(ProtocolError, match="'retire' cannot happen"):
        busy.retire()
