"""A plan for people: the rate, the places, and what sets the limit."""

import math

from rich.console import Console

from anabranch.model.errors import counted
from anabranch.model.loads import Load
from anabranch.model.plan import Plan
from anabranch.model.units import format_duration, format_rate
from anabranch.report.console import plain_table, say, show_table, spread


def show_plan(console: Console, plan: Plan) -> None:
    rate = "any rate" if math.isinf(plan.mst_bps) else format_rate(plan.mst_bps)
    nodes = counted(plan.nodes_used, "node")
    say(console, f"{plan.pipeline.name} sustains {rate} of input on {nodes}.", "bold")
    say(console, _standing(plan))
    if len(plan.source_bps) > 1 and plan.bottleneck:
        rates = ", ".join(f"{name} {format_rate(bps)}" for name, bps in plan.source_bps.items())
        say(console, f"By source: {rates}.")
    say(console)
    table = plain_table("operator", "replicas", "nodes", numbers=("replicas",))
    for operator, counts in plan.placement.items():
        table.add_row(operator, str(sum(counts.values())), spread(counts))
    show_table(console, table)
    say(console)
    if plan.bottleneck:
        _show_limit(console, plan, plan.bottleneck)
    else:
        say(console, "Nothing sets a limit: no limited link is in use, and no capacity is stated.")


def _standing(plan: Plan) -> str:
    seconds = format_duration(plan.solve_seconds)
    if plan.optimal:
        return f"No placement sustains more (proved in {seconds})."
    if math.isinf(plan.upper_bound_bps):
        return f"This is the best found in {seconds}; a better placement may exist."
    gap = plan.upper_bound_bps / plan.mst_bps - 1
    bound = format_rate(plan.upper_bound_bps)
    return f"This is the best found in {seconds}; none sustains more than {bound} (+{gap:.1%})."


def _show_limit(console: Console, plan: Plan, limit: Load) -> None:
    if limit.kind == "replica":
        say(console, f"The limit is {limit.describe()}, which is then busy all the time.")
    else:
        say(console, f"The limit is {limit.describe()} ({format_rate(limit.capacity)}), filled by:")
    for (sender, reader), bits in sorted(limit.streams.items(), key=lambda item: -item[1]):
        rate = format_rate(bits * plan.mst_bps)
        say(console, f"  {bits / limit.per_input:4.0%}  {sender} -> {reader}, {rate}")
    if len(plan.evaluation.loads) > 1 and plan.mst_bps:
        after = plan.evaluation.loads[1]
        say(console, f"Next is {after.describe()}, {plan.mst_bps / after.mst_bps:.0%} full.")
