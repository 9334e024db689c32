"""`anabranch run`."""

from pathlib import Path
from typing import Annotated

import typer

from anabranch.cli.options import (
    AsJson,
    GrowAt,
    Period,
    ShrinkAt,
    Slots,
    TargetLoad,
    json_text,
    quantity,
)
from anabranch.model.units import parse_duration
from anabranch.scaling.policy import Scaling


def run(
    flow: Annotated[Path, typer.Argument(metavar="FLOW.py", help="A Python file with a Flow.")],
    args: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The file's own sys.argv.")
    ] = None,
    network: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plan on it; each node gets a local host.")
    ] = None,
    pipeline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Measured figures, by step name.")
    ] = None,
    slots: Slots = None,
    policy: Annotated[
        str, typer.Option(metavar="NAME", help="lookahead or probabilistic.")
    ] = Scaling.policy,
    period: Period = "1s",
    target_load: TargetLoad = Scaling.target_load,
    grow_at: GrowAt = Scaling.grow_at,
    shrink_at: ShrinkAt = Scaling.shrink_at,
    as_json: AsJson = False,
) -> None:
    """Run a flow as processes that duplicate and delete themselves.

    The first Ctrl-C drains the flow; the second aborts it.

    Example: anabranch run examples/wordcount.py
    """
    from anabranch import load_network, load_pipeline
    from anabranch.report.console import open_console
    from anabranch.report.run_live import run_display
    from anabranch.report.run_text import run_data, show_run
    from anabranch.runtime import api

    with run_display(as_json) as display:
        status = api.run(
            flow,
            network=load_network(network) if network else None,
            pipeline=load_pipeline(pipeline) if pipeline else None,
            slots=slots,
            args=args or (),
            policy=policy,
            period=quantity("--period", period, parse_duration),
            target_load=target_load,
            grow_at=grow_at,
            shrink_at=shrink_at,
            on_status=display,
        )
    if as_json:
        print(json_text(run_data(status)), end="")
    else:
        show_run(open_console(), status)
