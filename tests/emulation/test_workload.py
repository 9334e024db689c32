import math

from anabranch import load_network, load_pipeline, plan
from anabranch.emulation import workload


def test_a_flow_whose_sample_sent_nothing_runs_at_full_scale():
    silent = load_pipeline({"operators": {"a": {"selectivity": 0}, "b": {"inputs": ["a"]}}})
    placed = plan(silent, load_network({"nodes": {"one": {"slots": 2}}}))
    assert workload.real("flow.py", (), {}, placed, 0.0, math.inf, None, 1e6, None).scale == 1
