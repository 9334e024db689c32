"""A finished run, for people and as JSON."""

from typing import Any

from rich.console import Console

from anabranch.formats.fields import FORMAT
from anabranch.formats.plan_file import plan_data
from anabranch.model.errors import counted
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
    for name, op in status.operators.items():
        if op.moves:
            say(console, f"{name} moved {counted(op.moves, 'replica')} to another node.")
        if op.errors:
            say(console, f"{name} failed on {counted(op.errors, 'record')}.", "yellow")
        if op.late:
            say(console, f"{name} got {counted(op.late, 'record')} too late.", "yellow")
    if status.crashes:
        recovered = f"It recovered {counted(len(status.crashes), 'time')}"
        say(console, f"{recovered}, and records that were replayed are counted again.")


def run_data(status: RunStatus) -> dict[str, Any]:
    keys = (
        "records_in",
        "records_out",
        "errors",
        "late",
        "peak_replicas",
        "duplications",
        "deletions",
        "moves",
    )
    return {
        "format": FORMAT,
        "seconds": status.seconds,
        "stopped": status.stopped,
        "snapshots": status.snapshots,
        "crashes": list(status.crashes),
        "operators": {
            name: {key: getattr(operator, key) for key in keys}
            for name, operator in status.operators.items()
        },
        "plan": status.plan and plan_data(status.plan),
    }
