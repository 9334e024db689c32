"""Small fleets on the testbed: how near the rate, buffer time and catch-up come to the plan."""

import os
import random
import tempfile
from pathlib import Path

from anabranch import load_network, load_pipeline, testbed

# Six hours take a minute.
OUTAGE, TIME_SCALE = "6h", 1 / 360
CLEAN = {
    "read": {"on_each": "gateway"},
    "clean": {"inputs": ["read"], "selectivity": 0.5},
    "write": {"inputs": ["clean"]},
}
CAMERAS = {
    "read": {"on_each": "gateway"},
    "motion": {"inputs": ["read"], "selectivity": 0.4, "capacity": "40 Mbit/s"},
    "detect": {"inputs": ["motion"], "selectivity": 0.5, "capacity": "20 Mbit/s"},
    "count": {"inputs": [{"from": "detect", "grouping": "key"}], "selectivity": 0.1},
    "write": {"inputs": ["count"]},
}
SLOW_CLOUD = {
    "read": {"on_each": "gateway"},
    "score": {"inputs": ["read"], "pin": "cloud", "replicas": 1, "capacity": "8 Mbit/s"},
    "write": {"inputs": ["score"]},
}


def site(parent, mbps, slots, share=None, **keys):
    """A site of one node, which is a gateway if it has a share."""
    node = {"slots": slots} | ({"share": share, "labels": ["gateway"]} if share else {})
    return {"parent": parent, **keys}, node, f"{mbps} Mbit/s"


def fleet(sites):
    nodes = {name: node | {"site": name} for name, (_, node, _) in sites.items()}
    return {
        "sites": {"cloud": {}} | {name: keys for name, (keys, _, _) in sites.items()},
        "nodes": {"cloud": {"site": "cloud", "slots": 4}} | nodes,
        "links": [
            {"between": [name, keys["parent"]], "bandwidth": bandwidth}
            for name, (keys, _, bandwidth) in sites.items()
        ],
    }


PLANTS = {
    "plant-1": site("cloud", 12, 2, share=3, buffer="4 GB"),
    "plant-2": site("cloud", 5, 2, share=1, buffer="2 GB", when_full="drop_oldest"),
}
STORES = {
    "hub": site("cloud", 6, 2, buffer="2 GB"),
    "store-1": site("hub", 8, 2, share=2, buffer="20 GB"),
    "store-2": site("hub", 3, 3, share=1, buffer="1 GB"),
}
MASTS = {
    "mast-1": site("cloud", 10, 1, share=1, buffer="8 GB"),
    "mast-2": site("cloud", 10, 1, share=1),
}
CASES = {
    "plants": (CLEAN, PLANTS, "6 Mbit/s", ["plant-1", "plant-2"]),
    "stores": (CAMERAS, STORES, "7 Mbit/s", ["hub", "store-1"]),
    "masts": (SLOW_CLOUD, MASTS, "7 Mbit/s", ["mast-1"]),
    "busy plants": (CLEAN, PLANTS, "20 Mbit/s", ["plant-1"]),
}


def measure(name, operators, sites, **options):
    pipeline = operators if isinstance(operators, Path) else load_pipeline({"operators": operators})
    result = testbed(pipeline, load_network(fleet(sites)), **options)
    print(
        f"{name}: predicted {result.predicted_mst_bps / 1e6:.3g} Mbit/s, measured "
        f"{result.measured_mst_bps / result.predicted_mst_bps:.3f} of it; limited by "
        f"{result.plan.bottleneck.describe()}; cores {max(t.busy for t in result.trials):.0%} busy"
    )
    for one in result.outages:
        predicted, measured = one.predicted, one.measured
        used = predicted.outbound_bps / float(sites[one.site][2].split()[0]) / 1e6
        print(
            f"  {one.site}, off for {one.outage_seconds:,.0f} s with its link {used:.0%} used: "
            f"{'holds' if one.filled else 'would hold'} {predicted.holds_seconds:,.0f} s, measured "
            f"{measured.holds_seconds / predicted.holds_seconds:.3f} of it; catches up in "
            f"{predicted.catch_up_seconds:,.1f} s, measured "
            f"{measured.catch_up_seconds / predicted.catch_up_seconds:.3f} of it, with a redial of "
            f"{one.redial_seconds:.1f} s"
        )
    print(end="", flush=True)


def outages():
    for name, (operators, sites, rate, cut) in CASES.items():
        schedule = [(one, OUTAGE) for one in cut]
        measure(
            name, operators, sites, rates=[rate], outages=schedule, time_scale=TIME_SCALE, scale=1
        )


def short_outages():
    """These take their own time, in which the redial weighs more."""
    schedule = [("plant-1", seconds) for seconds in (4, 14, 60)]
    measure("plants", CLEAN, PLANTS, rates=["10 Mbit/s"], outages=schedule, time_scale=1, scale=1)


def compressed():
    """A real flow, whose plan has the sizes that `profile` measures."""
    flow = Path(__file__).with_name("readings.py")
    for work, mbps in (("readings", 0.5), ("means", 0.2)):
        sites = {f"plant-{share}": site("cloud", mbps, 2, share=share) for share in (1, 2)}
        measure(work, flow, sites, args=[work], scale=1)


def traced():
    """On the trace that LINK_TRACE names, or else on a seeded one."""
    with tempfile.TemporaryDirectory() as folder:
        path, draw = Path(folder, "link.csv"), random.Random(1)
        rows = (f"{time},{draw.choice([0, 0.5, 1, 2])} Mbit/s\n" for time in range(0, 601, 10))
        path.write_text("".join(rows))
        traces = {("car", "cloud"): os.environ.get("LINK_TRACE", path)}
        measure("car", CLEAN, {"car": site("cloud", 1, 2, share=1)}, link_traces=traces, scale=10)
