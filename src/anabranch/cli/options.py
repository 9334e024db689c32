"""Arguments that several commands share."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from anabranch.model.errors import InputError

PipelineFile = Annotated[Path, typer.Argument(metavar="PIPELINE", help="A YAML or JSON file.")]
NetworkFile = Annotated[Path, typer.Argument(metavar="NETWORK", help="A YAML or JSON file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]
Slots = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="The most replicas, without a network.")
]
Period = Annotated[str, typer.Option(metavar="TIME", help="Between decisions.")]
TargetLoad = Annotated[float, typer.Option(metavar="LOAD", help="The load that scaling aims at.")]
GrowAt = Annotated[
    float, typer.Option(metavar="LOAD", help="A replica may duplicate from here up.")
]
ShrinkAt = Annotated[
    float, typer.Option(metavar="LOAD", help="A replica may leave from here down.")
]


def quantity(flag: str, text: str, parse: Callable[[str], float]) -> float:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def json_text(data: Any) -> str:
    return json.dumps(data, indent=2, allow_nan=False) + "\n"
