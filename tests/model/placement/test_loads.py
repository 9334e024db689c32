import random

import pytest
from support.cases import seed_blocks, small_case
from support.reference import Reference

from anabranch import load_network, load_pipeline
from anabranch.model.placement.loads import evaluate


@pytest.mark.parametrize("seeds", seed_blocks(0, 400, 100))
def test_the_evaluator_agrees_with_listing_every_pair(seeds):
    for seed in seeds:
        pipeline, network = small_case(seed)
        reference = Reference(pipeline, network)
        placements = reference.placements()
        for placement in random.Random(seed).sample(placements, min(5, len(placements))):
            evaluation = evaluate(load_pipeline(pipeline), load_network(network), placement)
            assert evaluation.mst_bps / 1e6 == pytest.approx(reference.mst(placement)), seed
            assert evaluation.traffic == pytest.approx(reference.loads(placement)[1]), seed
