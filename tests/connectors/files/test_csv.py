from pathlib import Path
from random import Random

import pytest
from support.saving import NAMES, table

from anabranch import InputError
from anabranch.connectors import Context, Csv
from anabranch.connectors.files.line_formats import CsvFormat

pytestmark = pytest.mark.usefixtures("folder")

ROWS = [{"id": "1", "note": "wet, cold"}, {"id": "2", "note": "dry"}]
TEXT = 'id,note\n1,"wet, cold"\n2,dry\n'


def read(content, **options):
    Path("in").write_bytes(content if isinstance(content, bytes) else content.encode())
    reader, records = Csv("in", **options).reader(Context(0, ["here"])), []
    while (batch := reader.read(1000)) is not None:
        records += batch
    return records


@pytest.mark.parametrize(
    "text",
    [
        "Weather\nin May\n\n" + TEXT,
        "Weather,\n,\n" + TEXT,
        "# Exported on Monday, 4 May, by hand\n" + TEXT,
        "sep=:\nid:note\n1:wet, cold\n2:dry\n",
        'id, note\n1, "wet, cold"\n2, dry\n',
    ],
)
def test_what_surrounds_the_table_is_skipped(text):
    assert read(text) == ROWS


def test_a_title_that_touches_the_header_gets_a_warning():
    text = "Weather\nid;note\n1;dry\n"
    with pytest.warns(UserWarning, match="line 2 is taken for the header"):
        assert read(text) == [{"id": "1", "note": "dry"}]
    assert read(text, delimiter=",") == [{"Weather": "id;note"}, {"Weather": "1;dry"}]


def test_a_header_that_may_be_a_comment_gets_a_warning():
    with pytest.warns(UserWarning, match="line 1 starts like a comment"):
        assert read("# id,note\n1,dry\n") == [{"# id": "1", "note": "dry"}]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("id;size, in m\n1;2,5\n", [{"id": "1", "size, in m": "2,5"}]),
        ("tags\na|b\nc\nd|e|f\n", [{"tags": "a|b"}, {"tags": "c"}, {"tags": "d|e|f"}]),
        (",rate\n0,5\n1,6\n", [{"": "0", "rate": "5"}, {"": "1", "rate": "6"}]),
        ("a,b\n1, x \n", [{"a": "1", "b": " x "}]),
        ("id|x, y\n1|2, 3\n", [{"id": "1", "x, y": "2, 3"}]),
        ("a,b\n", []),
    ],
)
def test_values_are_not_mistaken_for_layout(text, rows):
    assert read(text) == rows


def test_a_bad_row_under_a_title_keeps_its_line():
    with pytest.raises(InputError, match="in:6: the row has 3 values for 2 columns"):
        read("Weather\n\n" + TEXT + "3,hot,dry\n")


def test_lines_that_come_one_by_one_give_each_row_at_once():
    csv_format, lines = CsvFormat(None, None, True), ["sep=;", "a;b", "1;2"]
    rows = [csv_format.rows([line], number, "in") for number, line in enumerate(lines, 1)]
    assert rows == [[], [], [(3, ["1", "2"])]]


def test_random_tables_are_read_back_however_they_were_saved():
    for seed in range(300):
        rng = Random(seed)
        header = rng.sample(NAMES, rng.randint(2, 4))
        rows = [
            rng.choices([*NAMES, "two\nlines"], k=len(header)) for _ in range(rng.randint(1, 5))
        ]
        assert read(table(rng, [header, *rows])) == [dict(zip(header, row, strict=True)) for row in rows], seed  # fmt: skip
