"""A whole replica, event by event: its scaling actions as effects, and its log."""

from dataclasses import replace

import pytest

from anabranch.model.key_groups import TableBatch
from anabranch.model.pipeline import Input, Operator, Pipeline
from anabranch.protocol import effects, events
from anabranch.protocol.membership import ProtocolError
from anabranch.protocol.messages import Ack, Credit, Data, Join, Leave, Marker, Peer, Send, Start
from anabranch.protocol.operator_spec import operator_specs
from anabranch.protocol.replica import Replica

BEFORE, AFTER = Peer(1, "before", is_permanent=True), Peer(3, "after", is_permanent=True)
ME, COPY = Peer(2, "middle", "here"), Peer(4, "middle", "here")
TOLD = "a central controller said so"


def new_replica(me=ME, shares_with=frozenset(), table=None, **limits):
    operators = [
        Operator("before"),
        Operator("middle", (Input("before"),)),
        Operator("after", (Input("middle"),)),
    ]
    pipeline = Pipeline("three", {one.name: one for one in operators})
    placement = {name: {"here": 1} for name in pipeline.operators}
    spec = operator_specs(pipeline, placement, None, {"middle": (1, 9)}, {})[me.operator]
    spec = replace(spec, process_shared_with=shares_with)
    if table:
        spec = replace(spec, upstream={**spec.upstream, table: "broadcast"}, tables={table})
    return Replica(me, replace(spec, limits=replace(spec.limits, **limits)))


def started(*more_neighbours):
    replica = new_replica()
    replica.handle(events.Received(ME, Start((BEFORE, AFTER, *more_neighbours))))
    return replica


def test_it_says_that_it_has_started_before_it_grants_credit():
    first, grant = new_replica().handle(events.Received(ME, Start((BEFORE, AFTER))))
    assert (first, grant.to, type(grant.message)) == (effects.Started(), BEFORE, Credit)


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_lookups_capacity_leaves_out_the_load_of_its_table(is_copy):
    table, rows = Peer(5, "table"), Data(TableBatch(range(100), range(100), bytes(100)))
    replica = new_replica(COPY if is_copy else ME, table="table", first_slice=100)
    start, loaded = Start((BEFORE, AFTER, table)), Marker(is_loaded=True)
    # A copy gets the rows from its parent, and here the table's source has ended.
    arrivals = [(ME, rows), (ME, Start((BEFORE, AFTER)))]
    for one in arrivals if is_copy else [(ME, start), (table, rows), (table, loaded)]:
        replica.handle(events.Received(*one))
    replica.handle(events.Done(1.0, 0.001, 100))
    assert (replica.inbox.backlog, replica.capacity) == (0, 0)
    replica.handle(events.Received(BEFORE, Data(range(2))))
    replica.handle(events.Done(2.0, 0.5, 2))
    assert replica.capacity == pytest.approx(4)


def test_a_duplication_is_requested_awaited_and_then_announced():
    replica = started()
    assert replica.handle(events.Scale(2)) == [effects.RequestCopies("here", 2, False, False)]
    assert replica.handle(events.CopiesGranted("here", (COPY,))) == [effects.AwaitCopies((COPY,))]
    assert replica.handle(events.CopiesReady()) == [
        effects.ScalingAction("duplication", ("here",), TOLD),
        effects.ClaimCopies(),
        Send(BEFORE, Join((COPY,))),
        Send(AFTER, Join((COPY,))),
    ]


def test_a_refusal_is_no_action_and_frees_the_replica():
    replica = started()
    replica.handle(events.Scale(1))
    assert replica.handle(events.Scale(-1)) == []
    assert replica.handle(events.CopiesGranted("here", ())) == [effects.AwaitCopies(())]
    assert replica.handle(events.CopiesReady()) == [effects.CancelCopies()]
    assert replica.is_free


def test_the_end_of_the_input_cancels_copies_and_late_answers_change_nothing():
    replica = started()
    replica.handle(events.Scale(1))
    assert effects.CancelCopies() in replica.handle(events.Received(BEFORE, Leave()))
    assert replica.handle(events.CopiesGranted("here", (COPY,))) == []
    assert replica.handle(events.CopiesReady()) == []


def test_a_deletion_is_told_when_it_begins_when_it_has_drained_and_when_it_is_over():
    replica = started()
    assert replica.handle(events.Scale(-1)) == [
        effects.ScalingAction("deletion", (), TOLD),
        Send(BEFORE, Leave()),
    ]
    assert replica.handle(events.Received(BEFORE, Ack())) == [effects.Finish()]
    assert replica.handle(events.Done(0)) == [effects.Drained(), Send(AFTER, Leave())]
    assert replica.handle(events.Received(AFTER, Ack())) == [effects.Exited()]


def test_a_move_is_one_action_although_the_replica_also_leaves():
    replica = started()
    seen = replica.handle(events.Relocate("here", may_overbook=True))
    assert seen == [effects.RequestCopies("here", 1, True, True)]
    seen += replica.handle(events.CopiesGranted("here", (COPY,)))
    seen += replica.handle(events.CopiesReady())
    for neighbour in (BEFORE, AFTER):
        seen += replica.handle(events.Received(neighbour, Ack()))
    assert Send(BEFORE, Leave()) in seen
    assert [one.kind for one in seen if isinstance(one, effects.ScalingAction)] == ["move"]


def test_the_description_shows_what_a_stalled_replica_waits_for():
    replica = started(*(Peer(id, "after") for id in range(10, 20)))
    replica.handle(events.Tick(7.0))
    for event in (events.Scale(1), events.CopiesGranted("here", (COPY,)), events.CopiesReady()):
        replica.handle(event)
    for peer in (BEFORE, *(Peer(id, "after") for id in range(10, 20))):
        replica.handle(events.Received(peer, Ack()))
    text = replica.describe()
    assert (
        "middle#2 on here waits for its neighbours to acknowledge the copies (no Ack yet from #3)"
        in text
    )
    assert "7.0 s: sent Join to before#1, after#3, after#10, after#11, others\n" in text


def test_the_log_is_bounded_skips_records_and_ends_with_the_event_that_failed():
    replica = started()
    for id in range(100, 300):
        replica.handle(events.Received(AFTER, Join((Peer(id, "after"),))))
    for _ in range(100):
        replica.handle(events.Received(BEFORE, Data(["a secret"])))
    with pytest.raises(ProtocolError):
        replica.handle(events.Received(AFTER, Ack()))
    log = replica.describe().partition("latest events")[2].splitlines()[1:]
    assert len(log) == 64
    assert log[-1].endswith("got Ack from after#3")
    assert log[-2].endswith("sent Ack to after#3")


def test_paused_work_goes_on_only_once_its_output_is_sent():
    replica = started()
    replica.handle(events.Received(BEFORE, Data([1])))
    assert replica.handle(events.Done(0, 0, 1, [[7, 8]], has_more=True)) == []
    assert replica.handle(events.Received(AFTER, Credit(9))) == [
        Send(AFTER, Data([7, 8])),
        effects.Continue(),
    ]
    assert replica.inbox.backlog == 1
    replica.handle(events.Done(0, 0, 1, [[9]]))
    assert replica.inbox.backlog == 0


def test_a_source_that_drops_its_records_reads_far_past_its_credit():
    source = new_replica(BEFORE)
    source.handle(events.Received(BEFORE, Start((ME,))))
    [read] = source.handle(events.Received(ME, Credit(2)))
    for turn in range(20):
        [read] = source.handle(events.Done(turn, read.limit * 1e-7, read.limit, [[]]))
    assert read.limit == 16_384


def slices_of_calls(count, busy_seconds, waiting_seconds=lambda _: 0):
    """The sizes of a map_batch's first slices. Both times are functions of a slice's size."""
    replica, now = new_replica(has_call_cost=True), 0.0
    pending, sizes = replica.handle(events.Received(ME, Start((BEFORE, AFTER)))), []
    while len(sizes) < count:
        match pending.pop(0):
            case Send(_, Credit(records)):
                pending += replica.handle(events.Received(BEFORE, Data(range(records))))
            case effects.Process(batches):
                sizes.append(size := sum(map(len, batches)))
                now += busy_seconds(size) + waiting_seconds(size)
                pending += replica.handle(events.Done(now, busy_seconds(size), size))
    return sizes


@pytest.mark.parametrize(("each", "least", "most"), [(0, 1000, 16_384), (0.2, 1, 8)])
def test_slices_grow_to_spread_the_fixed_cost_of_a_slow_call(each, least, most):
    sizes = slices_of_calls(15, lambda size: 0.2 + each * size)
    assert least <= max(sizes[-5:]) <= most


def test_a_quick_call_that_waits_for_its_reader_gets_no_long_queue():
    sizes = slices_of_calls(40, lambda _: 1e-4, waiting_seconds=lambda size: size / 20)
    assert max(sizes) <= 20


def with_a_long_queue(records):
    """It has measured 100 records a second, and is at work on the next."""
    replica = started()
    replica.handle(events.Received(AFTER, Credit(10**6)))
    [work] = replica.handle(events.Received(BEFORE, Data(range(records))))
    for turn in range(1, 20):
        count = sum(map(len, work.batches))
        *_, work = replica.handle(events.Done(turn, count / 100, count))
    return replica, work


@pytest.mark.parametrize(("records", "is_shared"), [(100, False), (5_000, True)])
def test_only_a_long_queue_is_shared_and_its_newest_records_go_ahead_of_the_start(
    records, is_shared
):
    replica, _ = with_a_long_queue(records)
    backlog = replica.inbox.backlog
    assert bool(replica.copies_for_queue) == ("middle" in replica.notes) == is_shared
    for event in events.Scale(1), events.CopiesGranted("here", (COPY,)), events.CopiesReady():
        replica.handle(event)
    replica.handle(events.Received(BEFORE, Ack()))
    sends = replica.handle(events.Received(AFTER, Ack()))
    *shared, start = [send.message for send in sends if send.to == COPY]
    given = [record for data in shared for record in data.records]
    assert type(start) is Start
    assert given == list(range(records - backlog // 2 * is_shared, records))
    assert replica.inbox.backlog == backlog - len(given)


def test_a_long_queue_is_shared_even_after_the_input_has_ended():
    replica, _ = with_a_long_queue(5_000)
    replica.handle(events.Received(BEFORE, Leave()))
    assert replica.handle(events.Scale(2)) == [effects.RequestCopies("here", 2, False, False)]


@pytest.mark.parametrize(("queued", "moves"), [(50, True), (1_000, False)])
def test_a_replica_that_has_just_turned_slow_does_not_move_away_from_a_long_queue(queued, moves):
    replica = new_replica(shares_with=frozenset({"before", "middle"}))
    replica.handle(events.Received(ME, Start((BEFORE, AFTER))))
    replica.handle(events.Received(AFTER, Credit(10**6)))
    replica.handle(events.Received(BEFORE, Data(range(12_100 + queued))))
    replica.handle(events.Done(0, 0.01, 10_000))
    replica.handle(events.Tick(0))
    # The first slow call also had fast records, so the capacity is still far too high.
    for now, records in (1, 2_000), (2, 100):
        replica.handle(events.Done(now, 1.0, records))
        after_tick = replica.handle(events.Tick(now, 0, False, now, now))
    assert not replica.copies_for_queue
    assert (effects.RequestCopies("here", 1, True, True) in after_tick) == moves
