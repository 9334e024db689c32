"""`anabranch plan`, `compare` and `check`."""

from pathlib import Path
from typing import Annotated

import typer

from anabranch.cli.options import (
    STRATEGIES,
    AsJson,
    NetworkFile,
    PipelineFile,
    ReportFile,
    json_text,
    quantity,
    reporting,
    spinner,
)
from anabranch.model.units import parse_duration, parse_rate

_INTERRUPTED = 130
_SECONDS_FOR_A_REPORT = 5.0


def plan(
    pipeline: PipelineFile,
    network: NetworkFile,
    strategy: Annotated[str, typer.Option(metavar="NAME", help=STRATEGIES)] = "optimal",
    time_limit: Annotated[
        str, typer.Option(metavar="TIME", help="Then return the best placement found so far.")
    ] = "10s",
    rate: Annotated[
        str | None, typer.Option("--rate", metavar="RATE", help="Sustain this on the fewest nodes.")
    ] = None,
    max_latency: Annotated[
        str | None, typer.Option(metavar="TIME", help="The most link latency along any path.")
    ] = None,
    current: Annotated[
        Path | None, typer.Option(metavar="PLAN", help="The running placement; lists the moves.")
    ] = None,
    max_moves: Annotated[
        int | None, typer.Option(metavar="K", min=0, help="Move at most K replicas of --current.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the best upgrades, and what a lost node costs.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the plan as JSON.")
    ] = None,
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Place a pipeline's operators so that it sustains the most input.

    Example: anabranch plan examples/wordcount.yaml examples/edge.yaml --explain
    """
    from anabranch import load_network, load_pipeline
    from anabranch.formats.output import saving
    from anabranch.formats.plan_file import explanation_data, plan_data
    from anabranch.planning import api
    from anabranch.planning.optimal import Interrupted

    seconds = quantity("--time-limit", time_limit, parse_duration)
    rate_bps = None if rate is None else quantity("--rate", rate, parse_rate)
    latency = (
        None if max_latency is None else quantity("--max-latency", max_latency, parse_duration)
    )
    model = load_pipeline(pipeline), load_network(network)
    status, result, explanation = 0, None, None
    with (
        saving(output, inputs=[pipeline, network]) as save,
        reporting(report, [pipeline, network, current, output]) as save_report,
        spinner("Planning; Ctrl-C keeps the best so far"),
    ):
        try:
            result = api.plan(
                *model,
                strategy=strategy,
                time_limit=seconds,
                rate=rate_bps,
                max_latency=latency,
                current=current,
                max_moves=max_moves,
            )
            save(json_text(plan_data(result)))
            if explain:
                explanation = api.explain(*model, max_latency=latency, time_limit=seconds)
            if report:
                brief = min(seconds, _SECONDS_FOR_A_REPORT)
                quick = [name for name in api.STRATEGIES if name != "cp"]
                others = api.compare(*model, strategies=quick, time_limit=brief)
                upgrades = explanation or api.explain(*model, max_latency=latency, time_limit=brief)
                own = (
                    {} if strategy == "optimal" and (rate or result.limited) else {strategy: result}
                )
                save_report(result, others | own, upgrades)
        except KeyboardInterrupt as interrupt:
            result = result or (interrupt.plan if isinstance(interrupt, Interrupted) else None)
            status = _INTERRUPTED
    if result and as_json:
        data = plan_data(result) | (explanation_data(explanation) if explanation else {})
        print(json_text(data), end="")
    elif result:
        from anabranch.report.console import open_console
        from anabranch.report.plan_text import show_explanation, show_plan

        show_plan(console := open_console(), result)
        if explanation:
            show_explanation(console, explanation)
    raise typer.Exit(status)


def compare(
    pipeline: PipelineFile,
    network: NetworkFile,
    strategy: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only these; repeat the option.")
    ] = None,
    time_limit: Annotated[str, typer.Option(metavar="TIME", help="For each strategy.")] = "10s",
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Show every placement strategy side by side.

    Example: anabranch compare examples/wordcount.yaml examples/edge.yaml
    """
    from anabranch import load_network, load_pipeline
    from anabranch.formats.plan_file import comparison_data
    from anabranch.planning import api
    from anabranch.report.console import open_console
    from anabranch.report.plan_text import show_comparison

    with reporting(report, [pipeline, network]) as save_report, spinner("Planning"):
        plans = api.compare(
            load_pipeline(pipeline),
            load_network(network),
            strategies=strategy or api.STRATEGIES,
            time_limit=quantity("--time-limit", time_limit, parse_duration),
        )
        if plans:
            save_report(plans)
    if as_json:
        print(json_text(comparison_data(plans)), end="")
    else:
        show_comparison(open_console(), plans)


def check(
    pipeline: PipelineFile,
    network: NetworkFile,
    placement: Annotated[
        Path, typer.Argument(metavar="PLAN", help="A saved plan, or 'operator: {node: count}'.")
    ],
    rate: Annotated[
        str | None, typer.Option("--rate", metavar="RATE", help="Show the loads at this input.")
    ] = None,
    time_limit: Annotated[
        str, typer.Option(metavar="TIME", help="For finding how much better a placement can be.")
    ] = "1s",
    report: ReportFile = None,
    as_json: AsJson = False,
) -> None:
    """Score a placement that you have, resource by resource.

    Example: anabranch check examples/wordcount.yaml examples/edge.yaml examples/running.yaml
    """
    from anabranch import load_network, load_pipeline
    from anabranch.formats.plan_file import check_data
    from anabranch.planning import api
    from anabranch.report.console import open_console
    from anabranch.report.plan_text import show_check

    with reporting(report, [pipeline, network, placement]) as save_report:
        result = api.check(
            load_pipeline(pipeline),
            load_network(network),
            placement,
            rate=None if rate is None else quantity("--rate", rate, parse_rate),
            time_limit=quantity("--time-limit", time_limit, parse_duration),
        )
        save_report(result)
    if as_json:
        print(json_text(check_data(result)), end="")
    else:
        show_check(open_console(), result)
