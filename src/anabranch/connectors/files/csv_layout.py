"""Where a CSV file's table starts and how its cells are separated, told from its first lines."""

import csv
import re
import warnings
from dataclasses import dataclass
from itertools import islice

_LINES_TO_SNIFF = 20
_MOST_TITLE_LINES = 5
# Of two that fit equally well, the earlier is less likely to be part of a value.
_DELIMITERS = "\t;|,"
_STATED_DELIMITER = re.compile(r'"?sep=(.)"?')


@dataclass(frozen=True)
class CsvLayout:
    start: int
    """The index of the table's first line."""
    delimiter: str
    is_spaced: bool = False
    """Whether the header has a space after each delimiter, which is then no part of a value."""


def find_layout(
    lines: list[str], delimiter: str | None, has_header: bool, path: str
) -> CsvLayout | None:
    """None if more lines are needed. It never waits for one that could hold back a record."""
    filled = list(islice((i for i, line in enumerate(lines) if line.strip()), _LINES_TO_SNIFF))
    if filled and (stated := _STATED_DELIMITER.fullmatch(lines[filled[0]])):
        delimiter, filled = delimiter or stated[1], filled[1:]
    if len(filled) <= has_header:
        return None
    marks = delimiter or _DELIMITERS
    start = _after_title(lines, filled, marks, path) if has_header else filled[0]
    mark = _best_mark([lines[index] for index in filled if index >= start], marks)
    header = _cells(lines[start], mark) if has_header else []
    if header and header[0].startswith("# "):
        message = f"{path}: line {start + 1} starts like a comment, but is taken for the header."
        warnings.warn(message, stacklevel=1)
    return CsvLayout(start, mark, len(header) > 1 and all(c.startswith(" ") for c in header[1:]))


def _after_title(lines: list[str], filled: list[int], marks: str, path: str) -> int:
    """A title's lines have one value, where the header and most rows after it have several."""
    for rank, start in enumerate(filled[: _MOST_TITLE_LINES + 1]):
        rest = [lines[index] for index in filled[rank:]]
        mark = _best_mark(rest, marks)
        header, *rows = _rows(rest, mark)
        if _values(header) < 2 or 2 * sum(len(row) > 1 for row in rows) < len(rows):
            continue
        if header[0].startswith("#") and rows and len(rows[-1]) != len(header):
            continue
        title = [_cells(lines[index], mark) for index in filled[:rank]]
        # A data frame's index has no name, so `,rate` is a header.
        if not title or (len(title[0]) == 2 and not title[0][0] and title[0][1]):
            break
        if any(_values(cells) > 1 and not cells[0].startswith("#") for cells in title):
            break
        last = filled[rank - 1]
        if last < start - 1 or not _values(title[-1]) or lines[last].startswith("#"):
            return start
        # With nothing between them, this may also be one column whose values hold the mark.
        if not rows or any(len(row) != len(header) for row in rows):
            break
        warnings.warn(
            f"{path}: line {start + 1} is taken for the header, under a title. If the file has "
            "one column, give the connector a delimiter that its values do not hold.",
            stacklevel=1,
        )
        return start
    return filled[0]


def _best_mark(lines: list[str], marks: str) -> str:
    """The one that splits the first line, and the most others into as many cells."""

    def fit(mark: str) -> tuple[int, int]:
        widths = [len(cells) for cells in _rows(lines, mark)]
        return (widths.count(widths[0]), widths[0]) if widths[0] > 1 else (0, mark == ",")

    return max(marks, key=fit)


def _cells(line: str, mark: str) -> list[str]:
    return _rows([line], mark)[0]


def _rows(lines: list[str], mark: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=mark))
    except csv.Error:
        return [lines[:1]]  # Reading the row will report it, with its line.


def _values(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
