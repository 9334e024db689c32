import pytest

from anabranch import Flow, InputError, connectors, load_network, load_pipeline, plan
from anabranch.flow.pipeline import pipeline_of
from anabranch.flow.stages import stages_of

FILE = connectors.Lines("any.txt")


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
        InputError, match=r"test_pipeline.py:\d+: split.pin: unknown node or label 'b'"
    ):
        plan(pipeline, load_network({"nodes": {"a": {"slots": 9}}}))
