"""A plan as JSON: what `--json` prints and `-o` saves."""

import math
from typing import Any

from anabranch.formats.fields import FORMAT
from anabranch.model.loads import Load
from anabranch.model.plan import Plan

_NAME_KEYS = {
    "link": ("from", "to"),
    "no route": ("from", "to"),
    "uplink": ("node",),
    "downlink": ("node",),
    "replica": ("operator", "node"),
}


def plan_data(plan: Plan) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "pipeline": plan.pipeline.name,
        "strategy": plan.strategy,
        "mst_bps": finite(plan.mst_bps),
        "upper_bound_bps": finite(plan.upper_bound_bps),
        "optimal": plan.optimal,
        "solve_seconds": plan.solve_seconds,
        "placement": plan.placement,
        "bottleneck": plan.bottleneck and load_data(plan.bottleneck),
        "source_bps": {name: finite(bps) for name, bps in plan.source_bps.items()},
        "nodes_used": plan.nodes_used,
        "traffic_bps": finite(plan.traffic_bps),
    }


def load_data(load: Load) -> dict[str, Any]:
    data: dict[str, Any] = {"kind": load.kind}
    data.update(zip(_NAME_KEYS[load.kind], load.names, strict=True))
    if load.kind != "replica":
        data["capacity_bps"] = load.capacity
        data["streams"] = [
            {"from": sender, "to": reader, "share": bits / load.per_input}
            for (sender, reader), bits in sorted(load.streams.items(), key=lambda item: -item[1])
        ]
    return data


def finite(value: float) -> float | None:
    """JSON has no infinity; an unlimited rate is null."""
    return None if math.isinf(value) else value
