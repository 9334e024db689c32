import itertools

import pytest
from support.cases import known_cases

from anabranch import load_network, load_pipeline, plan
from anabranch.planning import rate_search


@pytest.mark.parametrize("looks", [0, 3, 10, 30])
def test_a_search_cut_short_brackets_the_optimum(looks, monkeypatch):
    cut_short = 0
    for case in known_cases("paper")[20:45]:
        clock = itertools.chain([0] * looks, itertools.repeat(float("inf")))
        monkeypatch.setattr(
            rate_search, "time", type("Clock", (), {"perf_counter": clock.__next__})
        )
        found = plan(load_pipeline(case["pipeline"]), load_network(case["network"]))
        assert 0 < found.mst_bps <= case["best_mbps"] * 1e6 * (1 + 1e-4)
        assert found.upper_bound_bps >= case["best_mbps"] * 1e6 * (1 - 1e-9)
        assert found.optimal == (found.upper_bound_bps == found.mst_bps)
        cut_short += not found.optimal
    assert cut_short
