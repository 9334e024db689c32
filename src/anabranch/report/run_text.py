"""A finished run, as text and as JSON."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from anabranch.formats.parsing.fields import FORMAT
from anabranch.formats.plan_file import plan_data
from anabranch.model.errors import counted, format_counts
from anabranch.model.history import Decision
from anabranch.report.console import open_console, plain_table, say, show_table
from anabranch.report.site_text import site_data, site_remarks
from anabranch.report.step_text import late_remark
from anabranch.runtime.supervisor.status import RunStatus

# Attributes of `OperatorStatus`. The table shows both groups, and the JSON adds a few more.
_RECORD_TOTALS = ("records_in", "records_out")
_SCALING_TOTALS = ("peak_replicas", "duplications", "deletions")
RUN_COLUMNS = ("operator", *(key.replace("_", " ") for key in _RECORD_TOTALS + _SCALING_TOTALS))


def run_headline(status: RunStatus) -> str:
    return f"{'Stopped after' if status.stopped else 'Finished in'} {status.seconds:.1f} s."


def run_rows(status: RunStatus) -> Iterator[list[str]]:
    for name, op in status.operators.items():
        yield [name, *(f"{getattr(op, key):,}" for key in _RECORD_TOTALS + _SCALING_TOTALS)]


def describe_action(decision: Decision) -> str:
    nodes = Counter(decision.targets)
    targets = format_counts(nodes) if len(nodes) > 1 else "".join(nodes)
    if decision.kind == "move":
        return f"moved from {decision.node} to {targets}"
    if decision.kind == "deletion":
        return f"-1 replica on {decision.node}"
    return f"+{counted(len(decision.targets), 'replica')} on {targets}"


def show_run(status: RunStatus) -> None:
    console = open_console(sys.stderr if status.uses_stdout else None)
    say(console, run_headline(status), "bold")
    numbers = range(1, len(RUN_COLUMNS))
    show_table(console, plain_table(RUN_COLUMNS, run_rows(status), numbers))
    for line in remarks(status):
        say(console, line, "yellow")


def remarks(status: RunStatus) -> Iterator[str]:
    for name, op in status.operators.items():
        if op.moves:
            yield f"{name} moved {counted(op.moves, 'replica')} to another node or process."
        if op.errors:
            yield f"{name} failed on {counted(op.errors, 'record')}."
        if op.late:
            yield late_remark(name, op)
    for name, neighbour in status.site.sites.items() if status.site else ():
        if neighbour.dropped:
            dropped = counted(neighbour.dropped, "record")
            yield f"A full buffer dropped {dropped} on the link with {name}."
        if neighbour.unsent_records:
            unsent = counted(neighbour.unsent_records, "record")
            yield f"The state folder keeps {unsent} for {name}."
    if status.site:
        yield from site_remarks(status.site)
    if status.crashes:
        recovered = f"It recovered {counted(len(status.crashes), 'time')}"
        yield f"{recovered}, and records that were replayed are counted again."


def run_data(status: RunStatus) -> dict[str, Any]:
    keys = (*_RECORD_TOTALS, "errors", "late", "late_cause", *_SCALING_TOTALS, "moves")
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
    } | ({"site": site_data(status.site)} if status.site else {})
