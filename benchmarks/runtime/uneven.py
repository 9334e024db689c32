"""Flows with uneven work, each with a twin that should cost as much. Arguments: WORK FORM."""

import sys
import time

from anabranch import Flow, connectors

work, is_twin = sys.argv[1], sys.argv[2] == "twin"
flow = Flow(work)


def source(items):
    return flow.source("read", connectors.Items(items))


def slow_call(records):
    time.sleep(0.2)
    return records


if work == "filter":
    stream = source(range(10_000_000)).filter(
        "rare", lambda n: n % 1_000_000 == 0, fuse=not is_twin
    )
elif work == "flat_map":
    sizes = [1_000] * 100_000 if is_twin else [100_000_000]
    stream = source(sizes).flat_map("many", range, replicas=1).key_by(bool).count("count")
elif work == "map_batch":
    stream = source(range(20_000)).map_batch("call", list if is_twin else slow_call, replicas=1)
else:
    stream = source(range(10_000_000)).map(
        "checked", abs, fuse=True, on_error="fail" if is_twin else "skip"
    )
    stream = stream.key_by(bool).count("count")
stream.sink("out", connectors.Callback(id))
