import pytest

from anabranch import NoPlacementError, load_network, load_pipeline, plan

TWO_NODES = {"a": {"slots": 2, "resources": {"gpu": 1}}, "b": {"slots": 4}}


@pytest.mark.parametrize(
    ("operators", "reason"),
    [
        ({"x": {"replicas": 7}}, "needs 7 slots.* has 6. Add 1 slot"),
        ({"x": {"replicas": 3, "pin": "a"}}, "'x' needs 3 replicas.*'pin'.* room for 2: 2 on a"),
        ({"x": {"replicas": 3, "max_per_node": 1}}, "'max_per_node' there is room for 2"),
        (
            {"x": {"replicas": 2, "pin": "a"}, "y": {"pin": "a"}},
            "'y', 'x' clash.* 3 slots.* 2 on a",
        ),
        ({"x": {"pin": {"a": 2}}, "y": {"pin": {"a": 1}}}, "'x', 'y' clash: a has 2 slots for 3"),
        ({"x": {"replicas": 2, "resources": {"gpu": 1}}}, "take 2 of 'gpu'.* has 1"),
        (
            {"x": {"pin": {"a": 1, "b": 1}}, "y": {"inputs": [{"from": "x", "grouping": "local"}]}},
            r"'x' \(2 replicas\) and 'y' \(1 replica\)",
        ),
        ({"x": {"pin": "b"}, "y": {"inputs": ["x"], "pin": "a"}}, "'x' on b cannot reach 'y' on a"),
    ],
)
def test_no_placement_comes_with_its_reason(operators, reason):
    links = [{"from": "a", "to": "b", "bandwidth": "1 Mbit/s"}]
    network = load_network({"nodes": TWO_NODES, "links": links})
    with pytest.raises(NoPlacementError, match=reason):
        plan(load_pipeline({"operators": operators}), network)
