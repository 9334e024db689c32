"""Arguments that several commands share."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from anabranch.model.errors import InputError

STRATEGIES = "optimal, cp, greedy-slots, greedy-distance, graph-partitioning or round-robin."

PipelineFile = Annotated[Path, typer.Argument(metavar="PIPELINE", help="A YAML or JSON file.")]
NetworkFile = Annotated[Path, typer.Argument(metavar="NETWORK", help="A YAML or JSON file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]
FlowArgs = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The file's own sys.argv.")
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="YAML, or JSON by its name.")
]
ReportFile = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Also write a page with pictures.")
]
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


def save_and_print(
    measure: Callable[[], Any], output: Path | None, inputs: list[Path], as_json: bool
) -> None:
    import yaml

    from anabranch.formats.output import refuse_another_kind, saving

    refuse_another_kind(output, ".yaml", ".yml", ".json")
    with saving(output, inputs) as save:
        # What others print meanwhile is no part of the result.
        with contextlib.redirect_stdout(sys.stderr):
            data = measure()
        text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, default_flow_style=None)
        save(json_text(data) if output and output.suffix.lower() == ".json" else text)
    print(json_text(data) if as_json else text, end="")


@contextlib.contextmanager
def reporting(path: Path | None, inputs: Iterable[Path | None]) -> Iterator[Callable[..., None]]:
    """Claims the file before the work, and yields a function that takes the results."""
    if path is None:
        yield lambda *_: None
        return
    from anabranch import to_html
    from anabranch.formats.output import refuse_another_kind, saving

    refuse_another_kind(path, ".html", ".htm")
    with saving(path, filter(None, inputs)) as save:
        yield lambda *results: save(to_html(*results))


def spinner(title: str) -> contextlib.AbstractContextManager[object]:
    """Without a terminal it does not even import the means."""
    if not (sys.stderr and sys.stderr.isatty()):
        return contextlib.nullcontext()
    from anabranch.report.console import working

    return working(title)
