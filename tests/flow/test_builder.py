import pytest

from anabranch import Flow, InputError, connectors, load_network, load_pipeline, plan
from anabranch.flow.pipeline import pipeline_of
from anabranch.flow.stages import stages_of

FILE = connectors.Lines("any.txt")


async def later(record):
    return record


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s: s.map("m", str, replica=2), "m.replica: unknown key 'replica'. Did you mean 'replicas'"),
        (lambda s: s.map("m", str, capacity=40), "m.capacity: '40' has no unit"),
        (lambda s: s.map("in", str), "repeated step name 'in'"),
        (lambda s: s.map(str, str), "the first argument is the step's name"),
        (lambda s: s.map("m", 3), "3 is not a function"),
        (lambda s: s.map("m", later), "an async function"),
        (lambda s: s.count("c"), "count needs a key"),
        (lambda s: s.sink("out", "out.txt"), "'out.txt' is not a sink"),
        (lambda s: s.map("m", str, grouping="key"), "only key_by"),
        (lambda s: s.map("m", str, fuse=True, replicas=2), "Give 'replicas' to that one"),
        (lambda s: s.key_by(str).count("c", fuse=True), "follow merge or key_by"),
        (lambda s: s.merge(Flow("other").source("in", FILE)), "streams of this flow"),
        (lambda s: s.map("m", str), "m: nothing reads its output"),
    ],
)  # fmt: skip
def test_mistakes_are_refused_at_the_users_line(build, message):
    flow = Flow("test")
    source = flow.source("in", FILE)
    with pytest.raises(InputError, match=rf"test_builder.py:\d+: .*{message}"):
        stages_of(build(source) and flow)


def word_count(**split):
    flow = Flow("test")
    words = flow.source("read", FILE).flat_map("split", str.split, **split)
    short = words.filter("short", str.isalpha, fuse=True, selectivity=0.25)
    short.key_by(str).count("count").sink("counts", FILE)
    words.sink("words", FILE)
    return stages_of(flow)


def test_fused_steps_become_one_operator_whose_readers_get_their_own_share():
    operators = pipeline_of("test", word_count(selectivity=2), None).operators
    assert list(operators) == ["read", "split", "count", "counts", "words"]
    assert operators["split"].selectivity == 2
    assert [(i.sender, i.grouping, i.fraction) for i in operators["count"].inputs] == [
        ("split", "key", 0.25)
    ]
    assert operators["words"].inputs[0].fraction == 1


def test_the_flow_wins_over_measured_figures():
    figures = {"selectivity": 0.9, "capacity": "5 Mbit/s", "pin": {"a": 3}}
    measured = load_pipeline({"operators": {"split": figures}})
    split = pipeline_of("test", word_count(selectivity=2, replicas=2), measured).operators["split"]
    assert (split.selectivity, split.capacity.per_second) == (2, 5e6)
    assert (split.replicas, split.pin, split.pin_counts) == ((2, 2), ("a",), {})


def test_figures_for_a_step_that_does_not_exist_are_refused():
    with pytest.raises(InputError, match=r"no step 'splt'\. Did you mean 'split'"):
        pipeline_of("test", word_count(), load_pipeline({"operators": {"splt": {}}}))


def test_an_unknown_pin_points_at_the_step():
    pipeline = pipeline_of("test", word_count(pin="b"), None)
    with pytest.raises(
        InputError, match=r"test_builder.py:\d+: split.pin: unknown node or label 'b'"
    ):
        plan(pipeline, load_network({"nodes": {"a": {"slots": 9}}}))
