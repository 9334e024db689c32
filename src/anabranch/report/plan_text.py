"""Plans as text: the rate, the placement, the bottleneck, and what would change them."""

import math
from collections import Counter
from collections.abc import Mapping

from rich.console import Console

from anabranch.model.errors import counted, format_counts, listing
from anabranch.model.placement.explanation import Explanation
from anabranch.model.placement.loads import Load
from anabranch.model.placement.measures import Move
from anabranch.model.placement.plan import Plan
from anabranch.model.units import format_duration, format_rate
from anabranch.report.console import open_console, plain_table, say, show_table

_ROWS = 20
UPGRADE_COLUMNS = ("upgrade", "sustains", "change")
LOSS_COLUMNS = ("without", "sustains", "change", "")


def headline(plan: Plan) -> str:
    rate = "any rate" if math.isinf(plan.mst_bps) else format_rate(plan.mst_bps)
    return f"{plan.pipeline.name} sustains {rate} of input on {counted(plan.nodes_used, 'node')}."


def summary_lines(plan: Plan) -> list[str]:
    return [*filter(None, [_proof(plan), _headroom(plan), _sources(plan), _latency(plan)])]


def show_plan(console: Console, plan: Plan) -> None:
    say(console, headline(plan), "bold")
    for line in summary_lines(plan):
        say(console, line)
    say(console)
    rows = [(name, str(sum(on.values())), format_counts(on)) for name, on in plan.placement.items()]
    show_table(console, plain_table(("operator", "replicas", "nodes"), rows, numbers=[1]))
    say(console)
    if plan.bottleneck:
        _show_bottleneck(console, plan, plan.bottleneck)
    else:
        say(console, "Nothing sets a limit: no limited link is in use, and no capacity is stated.")
    if plan.moves is not None:
        _show_moves(console, plan.moves)


def _proof(plan: Plan) -> str | None:
    seconds, bound = format_duration(plan.solve_seconds), format_rate(plan.upper_bound_bps)
    if plan.strategy not in ("optimal", "cp"):
        if plan.optimal:
            return "No placement sustains more."
        is_known = not math.isinf(plan.upper_bound_bps)
        return f"The best placement sustains up to {bound}." if is_known else None
    if plan.rate_bps and plan.best_mst_bps is not None:
        asked, best = format_rate(plan.rate_bps), format_rate(plan.best_mst_bps)
        could_gain = plan.best_mst_bps > plan.mst_bps * 1.0001
        more = f" More nodes raise the rate to {best}." if could_gain else ""
        if plan.optimal:
            return f"No fewer nodes sustain {asked} (proved in {seconds}).{more}"
        return f"This is the best found for {asked} in {seconds}; it is not proved.{more}"
    within = " within the limits" if plan.limited else ""
    if plan.optimal:
        return f"No placement{within} sustains more (proved in {seconds})."
    if math.isinf(plan.upper_bound_bps):
        return f"This is the best found in {seconds}; a better placement may exist."
    gap = plan.upper_bound_bps / plan.mst_bps - 1
    ceiling = f"none{within} sustains more than {bound} (+{gap:.1%})"
    return f"This is the best found in {seconds}; {ceiling}."


def _headroom(plan: Plan) -> str | None:
    if not plan.rate_bps or plan.headroom is None or math.isinf(plan.headroom):
        return None
    asked = format_rate(plan.rate_bps)
    if plan.headroom < 1 - 1e-9:
        return f"It cannot keep up with {asked}: that is {1 - plan.headroom:.0%} short."
    return f"At {asked} the input can still grow by {max(0, plan.headroom - 1):.0%}."


def _sources(plan: Plan) -> str | None:
    if len(plan.source_bps) == 1 or not plan.bottleneck:
        return None
    rates = ", ".join(f"{name} {format_rate(bps)}" for name, bps in plan.source_bps.items())
    return f"By source: {rates}."


def _latency(plan: Plan) -> str | None:
    seconds = plan.latency_seconds
    return f"The longest path has {format_duration(seconds)} of link latency." if seconds else None


def _show_bottleneck(console: Console, plan: Plan, limit: Load) -> None:
    streams = sorted(limit.streams.items(), key=lambda item: -item[1])
    if limit.kind == "no_route":
        needing = listing(f"{sender} -> {reader}" for (sender, reader), _ in streams)
        say(console, f"The limit is {limit.describe()}, which {needing} would need.")
        return
    if limit.kind == "replica":
        say(console, f"The limit is {limit.describe()}, which is then busy all the time.")
    else:
        say(console, f"The limit is {limit.describe()} ({format_rate(limit.capacity)}), filled by:")
    for (sender, reader), bits in streams:
        rate = format_rate(bits * plan.mst_bps)
        say(console, f"  {bits / limit.per_input:4.0%}  {sender} -> {reader}, {rate}")
    for after in plan.evaluation.loads[1:2]:
        say(console, f"Next is {after.describe()}, {after.utilisation(plan.mst_bps):.0%} full.")


def _show_moves(console: Console, moves: tuple[Move, ...]) -> None:
    say(console)
    say(console, f"{counted(len(moves), 'move')} from the current placement{':' if moves else '.'}")
    for move, count in Counter(moves).items():
        way = f"{move.source} -> {move.target}"
        if not (move.source and move.target):
            way = f"add on {move.target}" if move.target else f"remove from {move.source}"
        say(console, f"  {move.operator}: {way}{f' x{count}' if count > 1 else ''}")


def show_check(plan: Plan) -> None:
    show_plan(console := open_console(), plan)
    loads, rate = plan.evaluation.loads, plan.rate_bps or plan.mst_bps
    if not loads or not rate:
        return
    numbers = ("full", "load", "capacity", *(["exceeding"] if plan.rate_bps else []))
    columns, rows = (f"at {format_rate(rate)}", *numbers), []
    shown = max(_ROWS, sum(load.utilisation(rate) > 1 for load in loads))
    for load in loads[:shown]:
        rates = [load.per_input * rate, load.capacity, load.exceeding_bps(rate)][: len(numbers) - 1]
        cells = [format_rate(bps) if bps and load.kind != "replica" else "" for bps in rates]
        full = f"{load.utilisation(rate):.0%}" if load.capacity else ""
        rows.append((load.describe().removeprefix("the "), full, *cells))
    say(console)
    show_table(console, plain_table(columns, rows, numbers=range(1, len(columns))))
    if len(loads) > shown:
        say(console, f"{len(loads) - shown:,} more are less full; --json lists them all.")
    if plan.exceeding_bps is not None:
        say(console, f"The links are exceeded by {format_rate(plan.exceeding_bps)} in total.")


def cost_cells(plan: Plan) -> tuple[str, str]:
    """The traffic between nodes and the time to solve, for a comparison's table."""
    return format_rate(plan.traffic_bps), format_duration(plan.solve_seconds)


def show_comparison(plans: Mapping[str, Plan]) -> None:
    best = max((plan.mst_bps for plan in plans.values()), default=0)
    columns = ("strategy", "sustains", "of the best", "nodes", "between nodes", "time", "")
    rows = []
    for name, plan in plans.items():
        share = f"{1 if plan.mst_bps == best else plan.mst_bps / best:.0%}"
        cells = format_rate(plan.mst_bps), share, str(plan.nodes_used), *cost_cells(plan)
        rows.append((name, *cells, "proved best" if plan.optimal else ""))
    show_table(console := open_console(), plain_table(columns, rows, numbers=range(1, 6)))
    say(console, "The traffic between nodes is at each strategy's own rate.", "dim")


def show_explanation(console: Console, explanation: Explanation) -> None:
    base = explanation.mst_bps
    say(console)
    if explanation.upgrades:
        show_table(console, plain_table(UPGRADE_COLUMNS, upgrade_rows(explanation), numbers=(1, 2)))
        say(console)
    elif not math.isinf(base):
        text = "No single upgrade was found that raises the rate: several limits bind at once.\n"
        say(console, text)
    harmless = [loss.node for loss in explanation.node_losses if loss.mst_bps >= base * (1 - 1e-6)]
    harmful = [loss for loss in explanation.node_losses if loss.mst_bps < base * (1 - 1e-6)]
    if harmful:
        rows = []
        for loss in harmful[:_ROWS]:
            cells = (
                rate_cells(loss.mst_bps, loss.optimal, base) if loss.mst_bps else ("nothing", "")
            )
            rows.append((loss.node, *cells, (loss.reason or "").split(". ")[0]))
        show_table(console, plain_table(LOSS_COLUMNS, rows, numbers=(1, 2)))
    if len(harmful) > _ROWS:
        say(console, f"{len(harmful) - _ROWS:,} more cost less; --json lists them all.")
    if harmless:
        say(console, f"Losing any one of these costs nothing: {listing(harmless)}.")
    if explanation.untried:
        say(console, f"The time limit left {counted(explanation.untried, 'change')} untried.")


def upgrade_rows(explanation: Explanation) -> list[tuple[str, str, str]]:
    base = explanation.mst_bps
    return [(u.description, *rate_cells(u.mst_bps, u.optimal, base)) for u in explanation.upgrades]


def rate_cells(mst_bps: float, is_proved: bool, base: float) -> tuple[str, str]:
    rate = ("" if is_proved else "at least ") + format_rate(mst_bps)
    return rate, "" if math.isinf(mst_bps) or math.isinf(base) else f"{mst_bps / base - 1:+.1%}"
