"""A plan drawn on its network."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import mean

from anabranch.model.errors import counted, format_counts
from anabranch.model.placement.loads import crossings, replica_counts
from anabranch.model.placement.plan import Plan
from anabranch.model.placement.rates import rates_of
from anabranch.model.units import format_rate
from anabranch.report.page.markup import GREY, RED, Spec, chart, label, tag

_RING_NODES, _MOST_LINKS, _MOST_LISTED = 16, 40, 3
_SHADES = ("#c6dbef", "#6baed6", "#fdd049", "#f16913", RED)
_EDGES = (0.25, 0.5, 0.75, 0.95)

Point = tuple[float, float]
_NodeNames = tuple[str, str]


def network_map(plan: Plan, bps: float) -> list[str]:
    """The section that shows replicas and link loads at an input of `bps`."""
    replicas_on: dict[str, Counter[str]] = defaultdict(Counter)
    for operator, nodes in plan.placement.items():
        for node, count in nodes.items():
            replicas_on[node][operator] = count
    links = _links(plan, bps)
    drawn = sorted(links, key=links.__getitem__, reverse=True)[:_MOST_LINKS]
    is_small = len(plan.network.nodes) <= _RING_NODES
    in_use = {*replicas_on, *(node for ends in drawn for node in ends)}
    names = list(plan.network.index if is_small else in_use)
    positions = _positions(plan, names, replicas_on, drawn)
    is_ring = len(names) <= _RING_NODES
    data = [_arrow(positions, link, *links[link], is_ring) for link in reversed(drawn)]
    for link, arrow in zip(reversed(drawn), data, strict=True):
        if plan.bottleneck and plan.bottleneck.names == link:
            arrow["line"]["width"] = 6
    data += [_nodes(plan, bps, positions, replicas_on, drawn, is_ring), *_legend()]
    hidden = {"visible": False}
    layout = {
        "xaxis": hidden | {"range": [-1.55, 1.55] if is_ring else [-1.1, 1.1]},
        "yaxis": hidden | {"range": [-1.4, 1.4] if is_ring else [-1.12, 1.12]},
        "legend": {"orientation": "h", "y": 0, "itemclick": False, "itemdoubleclick": False},
        "annotations": list(_bottleneck_label(plan, positions, is_ring)),
    }
    about = (
        "Arrows are links in use. A node has the colour of its fullest uplink, downlink or replica."
    )
    if not is_ring:
        about += (
            " Records flow from left to right. Point at a node for its replicas, and drag to zoom."
        )
    if len(links) > len(drawn):
        about += f" These are the {len(drawn)} fullest of {len(links):,} links in use."
    if unused := len(plan.network.nodes) - len(names):
        about += f" Left out: {counted(unused, 'node')} with no replica."
    height = 560 if len(names) <= 60 else 760
    return [tag("h2", "The network"), tag("p", about), chart("The network", data, layout, height)]


def shade(fullness: float) -> str:
    return _SHADES[sum(fullness >= edge for edge in _EDGES)]


def _links(plan: Plan, bps: float) -> dict[_NodeNames, tuple[float, float]]:
    """The utilisation and traffic of each link in use, including those that are unlimited."""
    network, sizes = plan.network, replica_counts(plan.placement)
    carried: dict[tuple[int, int], float] = defaultdict(float)
    streams = rates_of(plan.pipeline, sizes).streams
    for receiver, senders in crossings(streams, network, plan.placement, sizes).items():
        for sender, _, bits in senders:
            for hop in pairwise(network.route(sender, receiver) or (sender, receiver)):
                carried[hop] += bits * bps
    return {
        (network.nodes[a].name, network.nodes[b].name): (
            load / capacity if (capacity := network.bandwidth(a, b)) else math.inf,
            load,
        )
        for (a, b), load in carried.items()
    }


def _positions(
    plan: Plan,
    names: Sequence[str],
    replicas_on: Mapping[str, Counter[str]],
    links: Sequence[_NodeNames],
) -> dict[str, Point]:
    """Lay the nodes out in a ring or in columns, in the order in which records reach them."""
    depths: dict[str, float] = {}
    for name, operator in plan.pipeline.operators.items():
        depths[name] = 1 + max((depths[one.sender] for one in operator.inputs), default=-1)
    order = {
        node: mean(map(depths.__getitem__, replicas_on[node].elements())) for node in replicas_on
    }
    for node in names:
        near = [order[n] for link in links if node in link for n in link if n in replicas_on]
        order.setdefault(node, mean(near) if near else math.inf)
    ranked = sorted(names, key=lambda node: (order[node], plan.network.index[node]))
    if len(ranked) <= _RING_NODES:
        turns = (math.pi - 2 * math.pi * place / len(ranked) for place in range(len(ranked)))
        return {n: (math.cos(turn), math.sin(turn)) for n, turn in zip(ranked, turns, strict=True)}
    rows = math.ceil(math.sqrt(len(ranked) / 1.4))
    columns = math.ceil(len(ranked) / rows)
    return {
        node: (2 * (place // rows) / (columns - 1) - 1, 1 - 2 * (place % rows) / (rows - 1))
        for place, node in enumerate(ranked)
    }


def _middle(start: Point, end: Point, is_ring: bool) -> Point:
    """An arrow's midpoint, shifted sideways so that it clears other nodes and the reverse arrow."""
    (x0, y0), (x1, y1), bend = start, end, 0.05 if is_ring else 0.12
    return (x0 + x1) / 2 + bend * (y1 - y0), (y0 + y1) / 2 - bend * (x1 - x0)


def _arrow(
    positions: Mapping[str, Point], link: _NodeNames, full: float, bps: float, is_ring: bool
) -> Spec:
    start, end = positions[link[0]], positions[link[1]]
    x, y = zip(start, _middle(start, end, is_ring), end, strict=True)
    share = "no route" if full == math.inf else f"{full:.0%} full" if full else "unlimited"
    colour = shade(full) if full else GREY
    width = 1 + (3 if is_ring else 1) * min(full, 1)
    return {
        "x": x,
        "y": y,
        "mode": "lines+markers",
        "line": {"shape": "spline", "color": colour, "width": width},
        "marker": {
            "symbol": "arrow",
            "angleref": "previous",
            "size": [0, 14, 0],
            "color": colour,
            "opacity": 1,
            "line": {"width": 0},
        },
        "hovertext": ["", label(" -> ".join(link), f"{format_rate(bps)}, {share}"), ""],
        "hoverinfo": ["skip", "text", "skip"],
        "showlegend": False,
    }


def _nodes(
    plan: Plan,
    bps: float,
    positions: Mapping[str, Point],
    replicas_on: Mapping[str, Counter[str]],
    links: Sequence[_NodeNames],
    is_ring: bool,
) -> Spec:
    own = {
        load.names[-1]: load
        for load in reversed(plan.evaluation.loads)
        if load.kind in ("uplink", "downlink", "replica")
    }
    named = (
        set(positions) if len(positions) <= 60 else {node for link in links[:4] for node in link}
    )
    texts, hovers, colours = [], [], []
    for node in positions:
        here, load = replicas_on.get(node, Counter()), own.get(node)
        lines = [format_counts({name: count}) for name, count in here.items()]
        if len(lines) > _MOST_LISTED:
            lines = [", ".join(lines)] if len(positions) > 8 else lines
        title = f"<b>{label(node, most=24)}</b>" * (node in named)
        texts.append("<br>".join([title, label(*lines, most=36)]) if is_ring and here else title)
        slots = plan.network.nodes[plan.network.index[node]].slots
        fullest = [f"{load.describe()}: {load.utilisation(bps):.0%} full"] if load else []
        hovers.append(
            label(node, f"{here.total()} of {slots} slots", format_counts(here), *fullest)
        )
        colours.append(shade(load.utilisation(bps)) if load else "#44505f" if here else "#fff")
    x, y = zip(*positions.values(), strict=True)
    sides = [
        f"{'top' if b > 0.3 else 'bottom' if b < -0.3 else 'middle'} "
        f"{'right' if a > 0.2 else 'left' if a < -0.2 else 'center'}"
        for a, b in positions.values()
    ]
    size = 24 if is_ring else 15 if len(positions) <= 60 else 8
    return {
        "x": x,
        "y": y,
        "mode": "markers+text",
        "text": texts,
        "textposition": sides if is_ring else "top center",
        "cliponaxis": False,
        "marker": {"size": size, "color": colours, "line": {"color": "#44505f", "width": 1}},
        "hovertext": hovers,
        "hoverinfo": "text",
        "showlegend": False,
    }


def _legend() -> Iterator[Spec]:
    names = [f"under {edge:.0%}" for edge in _EDGES] + ["full"]
    for name, colour in zip(names, _SHADES, strict=True):
        line = {"color": colour, "width": 5}
        yield {"x": [None], "y": [None], "mode": "lines", "name": name, "line": line}


def _bottleneck_label(plan: Plan, positions: Mapping[str, Point], is_ring: bool) -> Iterator[Spec]:
    if not (limit := plan.bottleneck) or limit.names[-1] not in positions:
        return
    x, y = positions[limit.names[-1]]
    if limit.kind in ("link", "no_route") and limit.names[0] in positions:
        x, y = _middle(positions[limit.names[0]], (x, y), is_ring)
    yield {
        "x": x,
        "y": y,
        "ax": -70 if x > 0 else 70,
        "ay": 50 if y > 0 else -50,
        "text": f"<b>The limit</b><br>{label(limit.describe(), most=60)}",
        "bgcolor": "#fff",
        "bordercolor": RED,
        "borderpad": 4,
        "arrowcolor": RED,
        "standoff": 6,
    }
