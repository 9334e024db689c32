import itertools
import random

from support.cases import small_network
from support.reference import Reference

from anabranch import load_network


def test_routes_are_the_shortest_then_the_widest_then_the_first_by_name():
    longest = 0
    for seed in range(150):
        rng = random.Random(seed)
        data = small_network(rng, hosts=4, routers=3)
        network, reference = load_network(data), Reference({"operators": {}}, data)
        names = list(data["nodes"])
        pairs = list(itertools.permutations(range(len(names)), 2))
        for sender, receiver in rng.sample(pairs, len(pairs)):
            route = network.route(sender, receiver)
            hops = route and list(itertools.pairwise(names[node] for node in route))
            assert hops == reference.route(names[sender], names[receiver]), seed
            longest = max(longest, len(hops or []))
    assert longest >= 4
