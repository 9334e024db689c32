import json

import pytest
from support.conversions import converted, refusal, stated, streams, warned
from support.other_tools import CHAIN, execution_plan, job

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    "frame",
    [
        "%s",
        "== Abstract Syntax Tree ==\nLogicalSink(hints={a})\n\n== Physical Execution Plan ==\n%s",
        "----- Execution Plan -----\n%s\n-----\n\nNo description provided.",
    ],
)
def test_a_plan_is_found_in_the_text_around_it(frame):
    result = converted(frame % json.dumps(execution_plan(), indent=2))
    assert stated(result, "replicas") == {"Source: read": 2, "Map": 2}
    assert streams(result) == {("Source: read", "Map"): "key"}


@pytest.mark.parametrize(
    ("strategy", "parallelism", "grouping", "is_assumed"),
    [
        ("FORWARD", 2, "local", False),
        ("REBALANCE", 3, "shuffle", False),
        ("BROADCAST", 3, "broadcast", False),
        ("HASH[word]", 3, "key", False),
        ("GLOBAL", 1, "key", False),
        ("GLOBAL", 3, "key", True),
        ("RESCALE", 4, "shuffle", True),
        ("CUSTOM", 4, "key", True),
        ("\uff28\uff21\uff33\uff28", 2, "key", True),
    ],
)
def test_ship_strategies(strategy, parallelism, grouping, is_assumed):
    result = converted(execution_plan(strategy, parallelism))
    assert (list(streams(result).values()), bool(result.assumed)) == ([grouping], is_assumed)


def test_an_open_parallelism_is_assumed():
    assert converted(execution_plan(parallelism=-1)).assumed == ["operators.Map.replicas"]


def test_names_lose_their_html_and_repeats_are_numbered():
    chain = "Map&lt;T&gt;<br/>+- Filter<br/>"
    nodes = [
        {"id": "a", "parallelism": 1, "description": chain},
        {"id": "b", "parallelism": 1, "description": chain, "inputs": [{"id": "a"}]},
    ]
    assert list(streams(converted({"plan": {"nodes": nodes}}))) == [
        ("Map<T> -> Filter", "Map<T> -> Filter 2")
    ]


def test_counters_give_selectivities_and_capacities():
    result = converted(job(**CHAIN))
    assert stated(result, "selectivity") == {"parse": 0.25}
    assert stated(result, "capacity") == {"parse": "4 Mbit/s"}  # 8 Mbit in 2 s, over all subtasks.
    assert warned(result, "no capacity limits read, write")
    assert not result.assumed


def test_counters_give_shares_and_fractions_and_count_a_broadcast_once():
    result = converted(
        job(
            left=(1, {}, 0, 3000, 0),
            right=(1, {}, 0, 1000, 0),
            join=(2, {"left": "HASH", "right": "HASH"}, 4000, 2000 + 3 * 500, 0),
            store=(1, {"join": "HASH"}, 2000, 0, 0),
            alert=(3, {"join": "BROADCAST"}, 3 * 500, 0, 0),
        )
    )
    assert stated(result, "share") == {"left": 0.75, "right": 0.25}
    assert stated(result, "selectivity") == {"join": 0.5}
    assert streams(result, "fraction")["join", "alert"] == 0.25


def test_empty_or_partial_counters_are_not_believed():
    idle = converted(job(**{name: (*task[:2], 0, 0, 0) for name, task in CHAIN.items()}))
    assert warned(idle, "counters are empty")
    partial = job(**CHAIN)
    partial["vertices"][1]["metrics"]["read-bytes-complete"] = False
    assert idle.assumed == converted(partial).assumed == ["operators.parse.selectivity"]


def test_blanked_ids_are_read_only_where_the_job_is_a_chain():
    def blanked(tasks):
        text = json.dumps(job(**tasks))
        for name in tasks:
            text = text.replace(f'"id": "{name}"', '"id": "<id>"')
        return text

    assert streams(converted(blanked(CHAIN))) == streams(converted(job(**CHAIN)))
    assert "same id" in refusal(blanked(CHAIN | {"other": CHAIN["read"]}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(execution_plan())[:-3], "in:1: the JSON that starts here is cut short"),
        (json.dumps(execution_plan()).replace('[{"id": 1, "s', '[{"id": 9, "s'), "no node has the id '9'"),
        (json.dumps(execution_plan()) + json.dumps(execution_plan("FORWARD")), "a second Flink plan"),
        ('{"plan": {"nodes": []}}', "the plan has no nodes"),
        ('{"errors": ["Job not found"]}', "an error from Flink's REST API"),
        ("== Abstract Syntax Tree ==\nLogicalSink", "EXPLAIN JSON_EXECUTION_PLAN"),
    ],
)  # fmt: skip
def test_refusals(text, message):
    assert message in refusal(text)


def test_a_chained_sinks_bytes_are_not_taken_for_the_tasks_output():
    saved = job(
        read=(1, {}, 0, 1000, 0),
        tee=(1, {"read": "HASH"}, 1000, 1877, 0),
        write=(1, {"tee": "HASH"}, 1000, 0, 0),
    )
    saved["vertices"][1]["metrics"]["write-records"] = 20
    saved["vertices"][2]["metrics"]["read-records"] = 10
    result = converted(saved)
    assert (stated(result, "selectivity"), result.assumed) == ({"tee": 1}, [])
    assert stated(result, "record_size") == {"tee": "100 B"}


def test_senders_that_count_more_than_their_one_reader_got_are_assumed():
    result = converted(
        job(
            left=(1, {}, 0, 3000, 0),
            right=(1, {}, 0, 1000, 0),
            join=(1, {"left": "HASH", "right": "HASH"}, 2000, 0, 0),
        )
    )
    assert result.assumed == ["operators.left.share", "operators.right.share"]


def test_slot_sharing_is_explained():
    assert warned(converted(job(**CHAIN)), "slot sharing", "in 4 slots", "needs 6", "3 slots for")
