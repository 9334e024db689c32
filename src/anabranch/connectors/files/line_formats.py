"""Turns lines into records and back. A format has state, so each open file has its own.

Snapshots hold these objects in pickled form, so the classes and attributes keep their names.
"""

import csv
import dataclasses
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from anabranch.formats.parsing.csv_layout import find_layout
from anabranch.model.errors import InputError

Reject = Callable[[Any, Exception], None]

_SENTINEL = "\ue000end"


class LineFormat:
    """Plain lines."""

    memory: Any = None
    """What a writer needs to resume a file, such as the columns of its header."""

    def rows(self, lines: list[str], first: int, path: str) -> list[Any]:
        """One item for each record that these lines complete. `first` numbers the first line."""
        return lines

    def end(self, path: str) -> None:
        """The file has no more lines."""

    def parse(self, rows: list[Any], numbers: range, path: str, reject: Reject) -> list[Any]:
        """The records of these rows. Each replica calls this only for its own share."""
        return rows

    def text(self, records: Iterable[Any]) -> str:
        return "".join([f"{record}\n" for record in records])


class JsonFormat(LineFormat):
    def parse(self, rows: list[Any], numbers: range, path: str, reject: Reject) -> list[Any]:
        records = []
        for number, line in zip(numbers, rows, strict=True):
            try:
                records.append(msgspec.json.decode(line))
            except (ValueError, RecursionError):
                records += _parse_leniently(line, f"{path}:{number}", reject)
        return records

    def text(self, records: Iterable[Any]) -> str:
        return b"".join([as_json(record) + b"\n" for record in records]).decode()


class CsvFormat(LineFormat):
    def __init__(self, delimiter: str | None, columns: Sequence[str] | None, header: bool) -> None:
        self._delimiter, self._columns, self._awaits_header = delimiter, columns, header
        self._unended: list[str] = []
        self._unended_from = 0
        self._opening: list[str] | None = []
        """The first lines, while they are too few to show the layout."""
        self._is_spaced = False

    def rows(self, lines: list[str], first: int, path: str) -> list[Any]:
        if self._opening is not None:
            lines, first = self._opening + lines, first - len(self._opening)
            layout = find_layout(lines, self._delimiter, self._awaits_header, path)
            self._opening = None if layout else lines
            if not layout:
                return []
            self._delimiter, self._is_spaced = layout.delimiter, layout.is_spaced
            lines, first = lines[layout.start :], first + layout.start
        lines, first = self._unended + lines, first - len(self._unended)
        # A row whose quote is still open swallows the sentinel, and is kept for the next call.
        ended = (f"{line}\n" for line in [*lines, _SENTINEL])
        reader = csv.reader(
            ended, delimiter=self._delimiter or ",", skipinitialspace=self._is_spaced
        )
        rows, taken = [], 0
        try:
            for cells in reader:
                if reader.line_num > len(lines):
                    break
                if any(cell.strip() for cell in cells):
                    rows.append((first + taken, cells))
                taken = reader.line_num
        except csv.Error as error:
            raise InputError(f"{path}:{first + taken}: this is not valid CSV: {error}.") from None
        self._unended, self._unended_from = lines[taken:], first + taken
        if rows and self._awaits_header:
            (line, names), self._awaits_header = rows.pop(0), False
            self._columns = self._columns or _column_names(names, f"{path}:{line}")
        return rows

    def end(self, path: str) -> None:
        if self._unended:
            raise InputError(f"{path}:{self._unended_from}: a quote opens here and never closes.")

    def parse(self, rows: list[Any], numbers: range, path: str, reject: Reject) -> list[Any]:
        if not (columns := self._columns):
            return [cells for _, cells in rows]
        records = []
        for line, cells in rows:
            if len(cells) < len(columns) or any(cells[len(columns) :]):
                problem = f"the row has {len(cells)} values for {len(columns)} columns"
                reject(cells, InputError(f"{path}:{line}: {problem}: {cells!r:.80}"))
            else:
                records.append(dict(zip(columns, cells, strict=False)))
        return records

    def text(self, records: Iterable[Any]) -> str:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self._delimiter or ",", lineterminator="\n")
        for record in map(_as_row, records):
            if self.memory is None:
                self.memory = list(self._columns or (record if isinstance(record, Mapping) else ()))
                writer.writerows([self.memory] if self.memory and self._awaits_header else [])
            if not isinstance(record, Mapping):
                writer.writerow(record)
            elif extra := record.keys() - self.memory:
                raise ValueError(f"{extra.pop()!r} is not one of the columns {self.memory}")
            else:
                writer.writerow(map(record.get, self.memory))
        return text.getvalue()


def _column_names(cells: list[str], place: str) -> list[str]:
    names = [cell.strip() for cell in cells]
    while not names[-1]:
        names.pop()
    if len(set(names)) < len(names):
        raise InputError(f"{place}: the header repeats a name. Give the connector columns=[...].")
    return names


def _as_row(record: Any) -> Any:
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if hasattr(record, "_asdict"):
        return record._asdict()
    return record if isinstance(record, Mapping | list | tuple) else [record]


def _parse_leniently(line: str, place: str, reject: Reject) -> list[Any]:
    """For a line that msgspec refuses. `json` is much slower, but reads NaN and Infinity."""
    try:
        return [json.loads(line)] if line.strip() else []
    except json.JSONDecodeError as error:
        reason = f"{error.msg} at column {error.colno}"
    except (ValueError, RecursionError) as error:
        reason = str(error)
    problem = f"{line[:80]!r} is not valid JSON: {reason}. Put one whole value on each line."
    reject(line, InputError(f"{place}: {problem}"))
    return []


def _as_plain_data(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON here, as a value or a key")


as_json = msgspec.json.Encoder(enc_hook=_as_plain_data).encode
