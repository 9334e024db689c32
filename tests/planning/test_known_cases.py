import pytest
from support.cases import known_cases
from support.reference import Reference

from anabranch import load_network, load_pipeline, plan


@pytest.mark.parametrize(
    "case", known_cases("paper", "dag", "tiers", "uplinks"), ids=lambda case: case["name"]
)
def test_the_best_known_rate_is_reached_and_proved(case):
    found = plan(load_pipeline(case["pipeline"]), load_network(case["network"]), time_limit=100)
    assert found.optimal
    assert found.upper_bound_bps == found.mst_bps
    assert found.mst_bps / 1e6 >= case["best_mbps"] * (1 - 1e-9)
    if case["proved"]:
        assert found.mst_bps / 1e6 <= case["best_mbps"] * (1 + 1e-4)
    reference = Reference(case["pipeline"], case["network"])
    assert reference.is_legal(found.placement)
    assert reference.mst(found.placement) == pytest.approx(found.mst_bps / 1e6)
