"""`anabranch plan`."""

from pathlib import Path
from typing import Annotated

import typer

from anabranch.cli.options import AsJson, NetworkFile, PipelineFile, json_text, quantity
from anabranch.model.units import parse_duration

_INTERRUPTED = 130


def plan(
    pipeline: PipelineFile,
    network: NetworkFile,
    strategy: Annotated[str, typer.Option(metavar="NAME", help="How to place.")] = "optimal",
    time_limit: Annotated[
        str, typer.Option(metavar="TIME", help="Then return the best placement found so far.")
    ] = "10s",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the plan as JSON.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Place a pipeline's operators so that it sustains the most input.

    Example: anabranch plan examples/wordcount.yaml examples/edge.yaml
    """
    from anabranch import load_network, load_pipeline
    from anabranch.formats.output import saving
    from anabranch.formats.plan_file import plan_data
    from anabranch.planning import api
    from anabranch.planning.optimal import Interrupted

    seconds = quantity("--time-limit", time_limit, parse_duration)
    model = load_pipeline(pipeline), load_network(network)
    status = 0
    with saving(output, inputs=[pipeline, network]) as save:
        try:
            result = api.plan(*model, strategy=strategy, time_limit=seconds)
            save(json_text(plan_data(result)))
        except Interrupted as interrupted:
            result, status = interrupted.plan, _INTERRUPTED
    if as_json:
        print(json_text(plan_data(result)), end="")
    else:
        from anabranch.report.console import open_console
        from anabranch.report.plan_text import show_plan

        show_plan(open_console(), result)
    raise typer.Exit(status)
