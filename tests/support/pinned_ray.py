"""Runs `ray` or `anabranch` with the node's address fixed, so Ray never looks for a route out."""

import sys

import ray._private.ray_constants
import ray._private.services
import ray.util

address, program = sys.argv[1:3]
del sys.argv[1:3]
ray._private.services.get_node_ip_address = ray.util.get_node_ip_address = lambda *_: address
# Only here, where the address is pinned: a node refuses to join a cluster without it.
ray._private.ray_constants.ENABLE_RAY_CLUSTER = True
if program == "ray":
    from ray.scripts.scripts import main
else:
    from anabranch.__main__ import main
main()
