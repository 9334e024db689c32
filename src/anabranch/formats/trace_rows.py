"""The rows of a load trace, each a time and some values, from a table or from Python."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from anabranch.formats.table import Table
from anabranch.formats.text import PathLike
from anabranch.model import units
from anabranch.model.errors import InputError

_NUMERIC = re.compile(r"[-+]?[.,]?\d")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OTHER_DATE = re.compile(r"\d+[/:]|\d\d?-|\d\d?\.\d\d?\.\d|\d\d? \w+ \d")
# Days since 1900, as a spreadsheet saves the dates from 1982 to 2064.
_SPREADSHEET_DATE = re.compile(r"[345]\d{4}([.,]\d+)?")
# Seconds since 1970 will have ten digits for centuries, so more digits mean a finer unit.
_EPOCH_UNITS = ((1e17, 1e9), (1e14, 1e6), (1e11, 1e3))


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    time_text: str
    time: float
    values: list[str]


@dataclass
class Rows:
    name: str
    table: Table | None = None
    columns: list[str] = field(default_factory=list)
    """The header's names for the values, if there is a header."""
    rows: list[Row] = field(default_factory=list)

    def add(self, place: str, time: str, values: list[str]) -> None:
        try:
            plain = (
                self.table.plain_number(time) if self.table and not _ISO_DATE.match(time) else time
            )
            self.rows.append(Row(place, time, _seconds(plain), values))
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None

    def rate(self, row: Row, column: int) -> float:
        text = row.values[column]
        try:
            return units.parse_number(self.table.plain_number(text) if self.table else text)
        except ValueError as error:
            raise InputError(f"{row.place}: {error}") from None


def rows_of_pairs(pairs: Iterable[tuple[float, float]], name: str) -> Rows:
    found = Rows(name)
    if not isinstance(pairs, Iterable):
        raise InputError(f"{name}: {pairs!r} is neither a file nor a list of (time, rate) pairs.")
    for index, pair in enumerate(pairs):
        try:
            time, rate = pair
        except (TypeError, ValueError):
            raise InputError(f"{name}[{index}]: {pair!r} is not a (time, rate) pair.") from None
        found.add(f"{name}[{index}]", str(time), [str(rate)])
    return found


def rows_of_file(path: PathLike) -> Rows:
    table = Table(path)
    found = Rows(str(path), table)
    time_column, dated, has_index = 0, False, False
    for line, row in table.rows():
        cells = [cell.rstrip(";") for cell in row]
        is_header = not found.rows and not _is_data(cells[not cells[0] :])
        if is_header:  # A title, or the header, which may put the time anywhere.
            named = [i for i, cell in enumerate(cells) if cell.lower().startswith(("time", "date"))]
            # A data frame's index has no name, and comes before the time.
            has_index = not cells[0] and bool(named)
            time_column = named[0] - has_index if named else 0
        if has_index or (not cells[0] and len(cells) > 2 and not is_header and not found.columns):
            cells = cells[1:]
        if is_header:
            dated = cells[time_column].lower().startswith(("timestamp", "date"))
            found.columns = cells[:time_column] + cells[time_column + 1 :]
            continue
        if len(cells) <= time_column:
            raise table.error(line, "the row has no time.")
        time = cells.pop(time_column)
        if _OTHER_DATE.match(time) or (dated and _SPREADSHEET_DATE.fullmatch(time)):
            problem = f"{time!r} is ambiguous as a time. Write seconds, or 2026-04-03 14:30:00."
            raise table.error(line, problem)
        found.add(f"{path}:{line}", time, cells)
    return found


def _is_data(cells: list[str]) -> bool:
    """A title may start with a digit too, but has words in its only cell."""
    if len(cells) == 1:
        return bool(re.fullmatch(r"[-+\d.,:/ TZ]+", cells[0]))
    return any(map(_NUMERIC.match, cells[:2])) or any(map(_ISO_DATE.match, cells))


def _seconds(text: str) -> float:
    if _ISO_DATE.match(text):
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a date. Write 2026-04-03 14:30:00.") from None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    number, unit = units.split_quantity(text)
    if unit:
        return units.parse_duration(text)
    return number / next((per_second for least, per_second in _EPOCH_UNITS if number >= least), 1)
