"""Small files in other tools' formats."""

FLUX = """\
name: words
spouts:
  - {id: read, className: a.Read}
bolts:
  - {id: split, className: a.Split, parallelism: 3}
  - {id: count, className: a.Count, parallelism: 2}
streams:
  - {from: read, to: split, grouping: {type: SHUFFLE}}
  - {from: split, to: count, grouping: {type: FIELDS, args: [word]}}
"""


def execution_plan(strategy="HASH", parallelism=2):
    before = [{"id": 1, "ship_strategy": strategy, "side": "second"}]
    return {
        "nodes": [
            {"id": 1, "type": "Source: read", "pact": "Data Source", "parallelism": 2},
            {"id": 4, "type": "Map", "parallelism": parallelism, "predecessors": before},
        ]
    }


def job(**tasks):
    """Each task is its parallelism, its inputs, the bytes read and written, and its busy time."""
    vertices, nodes = [], []
    for name, (parallelism, inputs, read, written, busy_ms) in tasks.items():
        metrics = {"read-bytes": read, "write-bytes": written, "accumulated-busy-time": busy_ms}
        vertices.append({"id": name, "name": name, "parallelism": parallelism, "metrics": metrics})
        senders = [{"id": sender, "ship_strategy": how} for sender, how in inputs.items()]
        nodes.append({"id": name, "description": f"{name}<br/>", "inputs": senders})
    return {"jid": "1", "name": "job", "vertices": vertices, "plan": {"nodes": nodes[::-1]}}


CHAIN = {
    "read": (1, {}, 0, 1_000_000, "NaN"),
    "parse": (4, {"read": "REBALANCE"}, 1_000_000, 250_000, 2000),
    "write": (1, {"parse": "HASH"}, 250_000, 0, 3),
}


DESCRIPTION = """\
Topologies:
   Sub-topology: 0
    Source: in (topics: [lines])
      --> out
    Sink: out (topic: words)
      <-- in

  Sub-topology: 1
    Source: again (topics: [words])
      --> count
    Processor: count (stores: [totals])
      --> none
      <-- again
"""


def run(mbps, local="a", remote="b", end=None, **settings):
    return {
        "start": {
            "connected": [{"local_host": local, "remote_host": remote}],
            "test_start": {"protocol": "TCP", "num_streams": 1, "reverse": 0} | settings,
        },
        "end": {
            "sum_sent": {"bits_per_second": 999e6},
            "sum_received": {"bits_per_second": mbps * 1e6},
        }
        | (end or {}),
    }


def graphml(labels, edges, kind="undirected"):
    nodes = [
        f'<node id="{i}"><data key="d1">{label}</data></node>' for i, label in enumerate(labels)
    ]
    lines = [
        f'<edge source="{a}" target="{b}">' + (f'<data key="d2">{bps}</data>' if bps else "") + "</edge>"
        for a, b, bps in edges
    ]  # fmt: skip
    return "\n".join(
        [
            '<?xml version="1.0" encoding="utf-8"?>',
            '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">',
            '<key id="d1" for="node" attr.name="label"/>',
            '<key id="d2" for="edge" attr.name="LinkSpeedRaw"/>',
            f'<graph edgedefault="{kind}">',
            *nodes,
            *lines,
            "</graph></graphml>",
        ]
    )
