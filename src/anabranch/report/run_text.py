"""A finished run, for people and as JSON."""

from typing import Any

from rich.console import Console

from anabranch.formats.fields import FORMAT
from anabranch.formats.plan_file import plan_data
from anabranch.report.console import plain_table, say, show_table
from anabranch.runtime.progress import RunStatus


def show_run(console: Console, status: RunStatus) -> None:
    say(
        console,
        f"{'Stopped after' if status.stopped else 'Finished in'} {status.seconds:.1f} s.",
        "bold",
    )
    numbers = ("records in", "records out", "peak replicas", "duplications", "deletions")
    table = plain_table("operator", *numbers, numbers=numbers)
    for name, op in status.operators.items():
        counts = (op.records_in, op.records_out, op.peak_replicas, op.duplications, op.deletions)
        table.add_row(name, *(f"{count:,}" for count in counts))
    show_table(console, table)


def run_data(status: RunStatus) -> dict[str, Any]:
    keys = ("records_in", "records_out", "peak_replicas", "duplications", "deletions")
    return {
        "format": FORMAT,
        "seconds": status.seconds,
        "stopped": status.stopped,
        "operators": {
            name: {key: getattr(operator, key) for key in keys}
            for name, operator in status.operators.items()
        },
        "plan": status.plan and plan_data(status.plan),
    }
