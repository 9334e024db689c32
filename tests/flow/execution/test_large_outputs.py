"""Steps whose output is far larger than their input, and steps that skip what fails."""

import itertools
from pathlib import Path

import pytest
from support.commands import json_of, write_flow

from anabranch import Flow, RunError, collect, connectors
from anabranch.flow.execution.chain import OperatorChain
from anabranch.flow.stages import stages_of

NOWHERE = connectors.Callback(id)


def test_an_endless_generator_is_read_only_as_far_as_its_items_are_taken():
    flow, counter = Flow("endless"), itertools.count()
    many = flow.source("read", connectors.Items([0])).flat_map("many", lambda _: counter)
    many.map("negate", lambda n: -n, fuse=True).sink("out", NOWHERE)
    chain = OperatorChain(stages_of(flow)["many"])
    taken, [first] = chain.process([[0]])
    [second] = chain.resume()
    assert (taken, chain.has_more) == (1, True)
    assert first + second == [-n for n in range(len(first) + len(second))]
    assert 0 < len(second) < 70_000
    assert next(counter) <= len(first) + len(second) + 4096


@pytest.mark.parametrize(
    "steps",
    [
        'flat_map("many", range)',
        'flat_map("many", range, fuse=True)',
        'key_by(int).count("count").flat_map("many", lambda pair: range(pair[0]), fuse=True)',
    ],
    ids=["step", "source", "end of input"],
)
def test_work_that_pauses_loses_nothing(steps, folder):
    flow = write_flow(f"""
        many = flow.source("read", connectors.Items([150_000, 2])).{steps}
        many.key_by(lambda n: n % 2).fold("sum", 0, lambda total, n: total + n).sink("out", connectors.Lines("out.txt"))
    """)
    json_of("run", flow, "--state", "state", "--snapshot-every", "20ms")
    sums = [sum(range(0, 150_000, 2)), sum(range(1, 150_000, 2)) + 1]
    assert sorted(Path("out.txt").read_text().splitlines()) == [
        f"{pair}" for pair in enumerate(sums)
    ]


@pytest.mark.parametrize("kind", ["map", "filter", "flat_map", "stateful_map"])
def test_skipping_calls_the_function_once_for_each_record_and_keeps_the_rest(kind):
    calls, flow = [], Flow("skip")

    def checked(n):
        calls.append(n)
        if n % 5 == 4:
            raise ValueError(n)
        return n

    def twice(n):
        yield n
        yield checked(n)

    functions = {"flat_map": twice, "stateful_map": lambda _, n: (None, checked(n))}
    stream = flow.source("read", connectors.Items(range(1, 20)))
    stream = stream.key_by(lambda _: 0) if kind == "stateful_map" else stream
    getattr(stream, kind)("step", functions.get(kind, checked), on_error="skip").sink(
        "out", NOWHERE
    )
    each = 2 if kind == "flat_map" else 1
    assert collect(flow)["out"] == [n for n in range(1, 20) if n % 5 != 4 for _ in range(each)]
    assert calls == list(range(1, 20))


@pytest.mark.parametrize("key", [[1], {1}, {"a": 1}, (1, [2])])
def test_a_key_that_can_change_is_refused_with_the_fix(key):
    flow = Flow("keys")
    flow.source("read", connectors.Items([key])).key_by(lambda k: k).count("count").sink(
        "out", NOWHERE
    )
    with pytest.raises(RunError, match="Use a tuple in place of a list"):
        collect(flow)


@pytest.mark.parametrize("name", [(), ("all",)])
def test_merging_no_other_stream_changes_nothing(name):
    flow = Flow("merge")
    flow.source("read", connectors.Items([1, 2])).merge(*name, *[]).sink("out", NOWHERE)
    assert collect(flow)["out"] == [1, 2]
