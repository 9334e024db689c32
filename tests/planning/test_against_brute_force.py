import random

import pytest
from support.cases import small_case
from support.reference import Reference

from anabranch import NoPlacementError, load_network, load_pipeline, plan
from anabranch.model.placement.loads import evaluate
from anabranch.planning.bound import static_bound
from anabranch.planning.optimal import build_encoder

BLOCKS = [range(start, start + 100) for start in range(0, 1200, 100)]


@pytest.mark.parametrize("seeds", BLOCKS, ids=str)
def test_the_plan_is_the_best_of_all_placements(seeds):
    solvable = 0
    for seed in seeds:
        pipeline, network = small_case(seed)
        reference = Reference(pipeline, network)
        best = max(map(reference.mst, reference.placements()), default=0)
        if not best:
            with pytest.raises(NoPlacementError):
                plan(load_pipeline(pipeline), load_network(network))
            continue
        found = plan(load_pipeline(pipeline), load_network(network))
        assert found.optimal, seed
        assert reference.is_legal(found.placement), seed
        assert reference.mst(found.placement) == pytest.approx(best), seed
        assert found.mst_bps / 1e6 == pytest.approx(best), seed
        assert static_bound(build_encoder(found.pipeline, found.network)) >= found.mst_bps * (
            1 - 1e-12
        ), seed
        solvable += 1
    assert solvable > 40


@pytest.mark.parametrize("seeds", BLOCKS[:4], ids=str)
def test_the_evaluator_agrees_with_listing_every_pair(seeds):
    for seed in seeds:
        pipeline, network = small_case(seed)
        reference = Reference(pipeline, network)
        placements = reference.placements()
        for placement in random.Random(seed).sample(placements, min(5, len(placements))):
            evaluation = evaluate(load_pipeline(pipeline), load_network(network), placement)
            assert evaluation.mst_bps / 1e6 == pytest.approx(reference.mst(placement)), seed
            assert evaluation.traffic == pytest.approx(reference.loads(placement)[1]), seed
