from collections import Counter

import pytest
from support.world import CHAIN, DIAMOND, MERGE, World

from anabranch.scaling.membership import Phase

GRAPHS = pytest.mark.parametrize(
    "graph", [CHAIN, DIAMOND, MERGE], ids=["chain", "diamond", "merge"]
)


@GRAPHS
@pytest.mark.parametrize("most", [None, 3])
def test_every_record_arrives_once_and_every_replica_ends(graph, most):
    actions = Counter()
    for seed in range(60):
        world = World(graph, seed, records=60, most=most)
        while world.step():
            pass
        assert world.delivered == world.expected(60), seed
        assert not world.living(), seed
        actions += world.actions
    assert min(actions["duplications"], actions["deletions"]) > 100


@GRAPHS
@pytest.mark.parametrize("most", [None, 4])
def test_at_rest_every_view_is_true_and_no_permit_is_lost(graph, most):
    for seed in range(40):
        world = World(graph, seed, records=10**4, most=most)
        for _ in range(1500):
            world.step()
        world.restless = world.reading = False
        while world.step():
            pass
        living = world.living()
        assert {peer.operator for peer in living} == set(graph)
        for peer in living:
            membership = world.replicas[peer].membership
            assert membership.phase is Phase.ACTIVE
            view = {*membership.predecessors.values(), *membership.successors.values()}
            assert view == {other for other in living if world.adjacent(peer, other)}, seed
        for name in graph if most else ():
            own = [world.replicas[peer].membership for peer in living if peer.operator == name]
            assert sum(1 + membership.permits for membership in own) == most, seed
