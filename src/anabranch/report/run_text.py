"""A run as it goes: a live table on a terminal, plain lines anywhere else."""

from types import TracebackType
from typing import Any, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from anabranch.formats.fields import FORMAT
from anabranch.formats.plan_file import plan_data
from anabranch.model.errors import counted, spread
from anabranch.report.console import plain_table, say, show_table
from anabranch.report.plan_text import show_plan
from anabranch.runtime.progress import RunStatus

_LINE_SECONDS = 2.0
_DRAINING = "Stopping: the records under way are being finished. Ctrl-C again aborts."


class RunDisplay:
    """An `on_status` callback. The plan goes to `results`, if given; the rest is progress."""

    def __init__(self, progress: Console, results: Console | None) -> None:
        self._console, self._results = progress, results
        self._live = None
        if progress.is_terminal and not progress.is_dumb_terminal:
            self._live = Live(
                console=progress, auto_refresh=False, transient=True, redirect_stdout=False
            )
        self._previous: RunStatus | None = None
        self._line_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, status: RunStatus) -> None:
        previous, self._previous = self._previous, status
        if previous is None:
            if status.plan and self._results:
                show_plan(self._results, status.plan)
                say(self._results)
            if self._live:
                self._live.start()
        else:
            self._say_changes(previous, status)
        if self._live:
            self._live.update(_live_table(status), refresh=True)
        elif status.seconds >= self._line_at + _LINE_SECONDS:
            self._line_at = status.seconds
            parts = [
                f"{name} x{op.replicas} {op.rate:,.0f}/s backlog {op.backlog:,}"
                for name, op in status.operators.items()
            ]
            say(self._console, f"{status.seconds:6.1f} s  {' | '.join(parts)}")

    def _say_changes(self, previous: RunStatus, status: RunStatus) -> None:
        if status.stopped and not previous.stopped:
            say(self._console, _DRAINING, "yellow")
        for name, now in status.operators.items():
            before = previous.operators[name]
            changes = [
                f"{sign}{counted(count, 'replica')}"
                for sign, count in (
                    ("+", now.duplications - before.duplications),
                    ("-", now.deletions - before.deletions),
                )
                if count
            ]
            if changes:
                where = f" ({spread(now.nodes)})" if status.plan and now.nodes else ""
                line = f"{name}: {', '.join(changes)}, now {now.replicas}{where}"
                say(self._console, f"{status.seconds:6.1f} s  {line}", "cyan")


def _live_table(status: RunStatus) -> RenderableType:
    numbers = ("replicas", "records/s", "backlog", "records in")
    table = plain_table("operator", *numbers, *(["nodes"] if status.plan else []), numbers=numbers)
    for name, op in status.operators.items():
        cells = [name, str(op.replicas), f"{op.rate:,.0f}", f"{op.backlog:,}", f"{op.records_in:,}"]
        table.add_row(*cells, *([spread(op.nodes)] if status.plan else []))
    return Group(Text(f"\nRunning for {status.seconds:.0f} s", "bold"), table)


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
