"""`anabranch export`."""

from pathlib import Path
from typing import Annotated

import typer

from anabranch.cli.options import AsJson, json_text


def export(
    plan: Annotated[
        Path, typer.Argument(metavar="PLAN", help="A saved plan, or 'operator: {node: count}'.")
    ],
    to: Annotated[str, typer.Option(metavar="ENGINE", help="The engine: storm.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save it; as JSON if FILE is .json."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the configuration that makes Storm follow a plan.

    It is a file for a Flux topology to include. As JSON it is the bare settings, for
    `storm rebalance -t` or a Java Config.

    Example: anabranch export examples/running.yaml --to storm -o placement.yaml
    """
    from anabranch.formats.exporters import api
    from anabranch.formats.exporters.storm import flux_text
    from anabranch.formats.output import saving

    config = api.export(plan, to=to)
    if output:
        with saving(output, inputs=[plan]) as save:
            save(json_text(config) if output.suffix.lower() == ".json" else flux_text(config))
    if as_json:
        print(json_text(config), end="")
    elif not output:
        print(flux_text(config), end="")
