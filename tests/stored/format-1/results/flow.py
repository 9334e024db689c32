"""Suspended with Anabranch's own results as a step's state, as in a flow that plans again."""

from pathlib import Path

import anabranch
from anabranch import Flow, connectors


def results():
    pipeline = anabranch.load_pipeline("pipeline.yaml")
    network = anabranch.load_network("network.yaml")
    plan = anabranch.plan(pipeline, network)
    return plan, plan.bottleneck, anabranch.explain(pipeline, network)


def plan_again(state, line):
    plan, bottleneck, explanation = state = state or results()
    again = anabranch.plan(plan.pipeline, plan.network)
    rates = [plan.mst_bps, bottleneck.mst_bps, explanation.mst_bps, again.mst_bps]
    return state, rates


flow = Flow("results")
lines = flow.source("read", connectors.Lines("in.txt", follow=Path("follow").exists()))
rates = lines.key_by(bool).stateful_map("plan", plan_again, replicas=1)
rates.sink("write", connectors.JsonLines("rates.jsonl"))
