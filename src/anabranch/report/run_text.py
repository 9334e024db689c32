"""A finished run, for people and as JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.console import Console

from anabranch.formats.parsing.fields import FORMAT
from anabranch.formats.plan_file import plan_data
from anabranch.model.errors import counted, spread
from anabranch.model.history import Decision
from anabranch.report.console import plain_table, say, show_table
from anabranch.runtime.supervisor.status import RunStatus

RUN_COLUMNS = (
    "operator",
    "records in",
    "records out",
    "peak replicas",
    "duplications",
    "deletions",
)


def run_headline(status: RunStatus) -> str:
    return f"{'Stopped after' if status.stopped else 'Finished in'} {status.seconds:.1f} s."


def run_rows(status: RunStatus) -> Iterator[list[str]]:
    for name, op in status.operators.items():
        counts = (op.records_in, op.records_out, op.peak_replicas, op.duplications, op.deletions)
        yield [name, *(f"{count:,}" for count in counts)]


def action(decision: Decision) -> str:
    nodes = Counter(decision.targets)
    targets = spread(nodes) if len(nodes) > 1 else "".join(nodes)
    if decision.kind == "move":
        return f"moved from {decision.node} to {targets}"
    if decision.kind == "deletion":
        return f"-1 replica on {decision.node}"
    return f"+{counted(len(decision.targets), 'replica')} on {targets}"


def show_run(console: Console, status: RunStatus) -> None:
    say(console, run_headline(status), "bold")
    table = plain_table(*RUN_COLUMNS, numbers=RUN_COLUMNS[1:])
    for row in run_rows(status):
        table.add_row(*row)
    show_table(console, table)
    for line in remarks(status):
        say(console, line, "yellow")


def remarks(status: RunStatus) -> Iterator[str]:
    for name, op in status.operators.items():
        if op.moves:
            yield f"{name} moved {counted(op.moves, 'replica')} to another node."
        if op.errors:
            yield f"{name} failed on {counted(op.errors, 'record')}."
        if op.late:
            yield f"{name} got {counted(op.late, 'record')} too late."
    if status.crashes:
        recovered = f"It recovered {counted(len(status.crashes), 'time')}"
        yield f"{recovered}, and records that were replayed are counted again."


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
