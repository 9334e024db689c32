import pytest

from anabranch import load_network, load_pipeline
from anabranch.protocol.membership import Membership
from anabranch.protocol.messages import Peer, Start
from anabranch.protocol.placement.link_monitor import LinkMonitor
from anabranch.protocol.placement.view import placement_views

SOURCE, SINK = Peer(0, "read", "edge"), Peer(1, "write", "cloud")


@pytest.mark.parametrize(("busy", "full_link"), [(0.3, ("edge", "cloud")), (0.98, None)])
def test_batches_that_wait_for_a_busy_replica_do_not_make_its_link_full(busy, full_link):
    pipeline = load_pipeline({"operators": {"read": {}, "write": {"inputs": ["read"]}}})
    nodes = {"edge": {"slots": 1}, "cloud": {"slots": 1}}
    network = load_network({"nodes": nodes, "default_bandwidth": "1 Gbit/s"})
    views = placement_views(pipeline, network, {"read": {"edge": 1}, "write": {"cloud": 1}}, ())
    membership = Membership(SINK, {"read"})
    membership.receive(SINK, Start((SOURCE,)))
    monitor = LinkMonitor(views["write"], membership, 1.0)
    for second in range(1, 6):
        monitor.note_batch(SOURCE, 1000, 0.95)
        monitor.tick(second, False, busy * second)
    assert monitor.full_link == full_link
