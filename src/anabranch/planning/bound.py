"""An upper bound that needs no search, for when time runs out before any rate is refuted."""

import math

from anabranch.model.placement.rates import rates_of
from anabranch.planning.encoding.encoder import Encoder


def plain_bound(question: Encoder) -> float:
    """No replica outruns the fastest node, and operators too large for one node use some link."""
    counts, network, nodes = question.counts, question.network, question.nodes
    rates = rates_of(question.pipeline, {name: least for name, (least, _) in counts.items()})
    fastest, most_slots = max(node.speed for node in nodes), max(node.slots for node in nodes)
    widest = min(
        max(max(network.bandwidths), network.default_bps),
        max(node.uplink_bps for node in nodes),
        max(node.downlink_bps for node in nodes),
    )
    bounds = [fastest * counts[name][1] / work for name, work in rates.work.items() if work]
    for stream in rates.streams:
        senders, readers = counts[stream.sender], counts[stream.reader]
        if stream.grouping != "local" and stream.bits and senders[0] + readers[0] > most_slots:
            bounds.append(widest * senders[1] * readers[1] / stream.bits)
    return min(bounds, default=math.inf)
