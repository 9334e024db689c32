"""Load traces: rows of a time and a rate in records per second."""

import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from anabranch.formats.table import Table
from anabranch.formats.text import PathLike
from anabranch.model import units
from anabranch.model.errors import InputError, counted
from anabranch.model.trace import Trace

_NUMERIC = re.compile(r"[-+]?[.,]?\d")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OTHER_DATE = re.compile(r"\d+[/:]|\d\d?-|\d\d?\.\d\d?\.\d|\d\d? \w+ \d")
# Days since 1900, as a spreadsheet saves the dates from 1982 to 2064.
_SPREADSHEET_DATE = re.compile(r"[345]\d{4}([.,]\d+)?")


def load_trace(source: PathLike | Iterable[tuple[float, float]]) -> Trace:
    """Read a trace from a table, or from `(seconds, records per second)` pairs."""
    is_file = isinstance(source, str | os.PathLike)
    rows = _file_rows(source) if isinstance(source, str | os.PathLike) else _pair_rows(source)
    times: list[float] = []
    rates: list[float] = []
    for place, time_text, rate_text in rows:
        try:
            time, rate = _seconds(time_text), units.parse_number(rate_text)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None
        if times and time <= times[-1]:
            raise InputError(
                f"{place}: the time {time_text!r} is not after the row before. Sort the rows by "
                "time, and give each time once."
            )
        times.append(time)
        rates.append(rate)
    if len(times) < 2:
        raise InputError(
            f"{source if is_file else 'trace'}: a trace needs at least two 'time,rate' rows, "
            f"since the last one ends it; this has {len(times)}."
        )
    return Trace(tuple(time - times[0] for time in times), tuple(rates))


def _pair_rows(pairs: Iterable[tuple[float, float]]) -> Iterator[tuple[str, str, str]]:
    for index, pair in enumerate(pairs):
        try:
            time, rate = pair
        except (TypeError, ValueError):
            raise InputError(f"trace[{index}]: {pair!r} is not a (time, rate) pair.") from None
        yield f"trace[{index}]", str(time), str(rate)


def _file_rows(path: PathLike) -> Iterator[tuple[str, str, str]]:
    table = Table(path)
    started = swapped = dated = False
    for line, row in table.rows():
        cells = [cell.rstrip(";") for cell in (row[1:] if not row[0] and len(row) > 2 else row)]
        if not started and not _is_data(cells):
            # A title or the header, which may put the time second.
            swapped = len(cells) == 2 and cells[1].lower().startswith(("time", "date"))
            dated = cells[swapped].lower().startswith(("timestamp", "date"))
            continue
        started = True
        if len(cells) != 2:
            raise table.error(
                line, f"the row has {counted(len(cells), 'value')}. Write two: time,rate."
            )
        time, rate = reversed(cells) if swapped else cells
        if _OTHER_DATE.match(time) or (dated and _SPREADSHEET_DATE.fullmatch(time)):
            problem = f"{time!r} is ambiguous as a time. Write seconds, or 2026-04-03 14:30:00."
            raise table.error(line, problem)
        try:
            time = time if _ISO_DATE.match(time) else table.plain_number(time)
            yield f"{path}:{line}", time, table.plain_number(rate)
        except ValueError as error:
            raise table.error(line, str(error)) from None


def _is_data(cells: list[str]) -> bool:
    """A title may start with a digit too, but has words in its only cell."""
    if len(cells) == 1:
        return bool(re.fullmatch(r"[-+\d.,:/ TZ]+", cells[0]))
    return any(map(_NUMERIC.match, cells[:2]))


def _seconds(text: str) -> float:
    if _ISO_DATE.match(text):
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a date. Write 2026-04-03 14:30:00.") from None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    number, unit = units.split_quantity(text)
    return units.parse_duration(text) if unit else number
