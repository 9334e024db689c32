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


def quantity(flag: str, text: str, parse: Callable[[str], float]) -> float:
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def json_text(data: Any) -> str:
    return json.dumps(data, indent=2, allow_nan=False) + "\n"
