import zlib
from pathlib import Path
from random import Random

import pytest
from support.saving import NAMES, table

from anabranch import Flow, InputError, collect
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
    with pytest.warns(UserWarning, match="line 2 is taken for the header"):
        assert read("People\nname,city\nann,Rome\n") == [{"name": "ann", "city": "Rome"}]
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


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("id,tags|a|b\n1,x|y|z\n", [{"id": "1", "tags|a|b": "x|y|z"}]),
        ('id,"a;b;c"\n1,"x;y;z"\n', [{"id": "1", "a;b;c": "x;y;z"}]),
        ("id;price,eur\n1;2,5\n", [{"id": "1", "price,eur": "2,5"}]),
        ("name\nSmith; John\nDoe; Jane\n", [{"name": "Smith; John"}, {"name": "Doe; Jane"}]),
        ("sizes\n1|2\n3|4\n", [{"sizes": "1|2"}, {"sizes": "3|4"}]),
    ],
)
def test_a_delimiter_within_values_does_not_split_them(text, rows):
    assert read(text) == rows


@pytest.mark.parametrize("text", ["id,tags;a\n1,x;y\n", "name\nSmith;John\nDoe;Jane\n"])
def test_a_doubtful_delimiter_is_asked_for(text):
    with pytest.raises(InputError, match=r"in:1: .* delimiter=';'"):
        read(text)


@pytest.mark.parametrize("third", ['say "x" twice', '5"', "plain"])
def test_a_quote_that_would_swallow_rows_is_refused_or_turned_off(third):
    notes = ['"open', "b", third, "d"]
    text = "id\tnote\n" + "".join(f"{n}\t{note}\n" for n, note in enumerate(notes))
    with pytest.raises(InputError, match=r"in:2: .* quoting=False"):
        read(text)
    assert [row["note"] for row in read(text, quoting=False)] == notes


@pytest.mark.parametrize("value", ["x" * 131_073, 'a ""line""\n' * 50_000], ids=len)
def test_a_long_value_is_read(value):
    assert read(f'a,b\n1,"{value}"\n') == [{"a": "1", "b": value.replace('""', '"')}]


@pytest.mark.parametrize("text", ["1,dry\n2,wet\n", "ann,dry\nbob,wet\n", "1,dry\n"])
def test_columns_warn_of_a_first_row_that_may_be_no_header(text):
    with pytest.warns(UserWarning, match="header=False"):
        read(text, columns=["id", "note"])
    assert read("n,text\n1,dry\n", columns=["id", "note"]) == [{"id": "1", "note": "dry"}]


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize(
    ("name", "columns", "records", "content"),
    [
        ("out", ["a", "b"], [], b"a,b\n"),
        ("out.gz", None, [], b""),
        ("out", None, [["x\ry", 1]], b'"x\ry",1\n'),
    ],
)
def test_other_tools_can_read_what_a_sink_writes(name, columns, records, content, has_state):
    context = Context(0, ["here"], folder=Path("own") if has_state else None)
    writer = Csv(name, columns=columns).writer(context)
    if records:
        writer.write(records)
    for _ in range(2):
        writer.commit(writer.prepare())
    writer.close()
    written = Path(name).read_bytes()
    assert (zlib.decompress(written, 31) if name.endswith(".gz") else written) == content


def records_of(text, **options):
    Path("t.csv").write_text(text)
    flow = Flow("table")
    flow.source("read", Csv("t.csv", **options)).sink("out", Csv("out"))
    return collect(flow)["out"]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("time,heat\ns,C\n1,20\n2,21\n", None, "t.csv:2: .* second row of the header"),
        (",north,south\ntime,rate,rate\n0,1,2\n", None, "second row of the header"),
        ("door,20.5\nroof,9\n", None, "header=False"),
        ("x,NA\nz,4\n", ["a", "b"], "header=False"),
        ("a,5\nz,4\n", ["a", "b"], "header=False"),
    ],
)
def test_a_doubtful_header_is_named(text, columns, message):
    with pytest.warns(UserWarning, match=message):
        records_of(text, columns=columns)


@pytest.mark.parametrize("text", ["land,2020,2021\nx,1,2\n", ",0,1\n0,5,6\n", "a,b\nx,NA\ny,2\n"])
def test_years_counts_and_missing_values_raise_no_doubt(text):
    assert len(records_of(text)) == text.count("\n") - 1


def test_a_quote_may_not_join_rows_in_a_file_of_bars():
    with pytest.raises(InputError, match="joins 3 lines"):
        records_of('a|b\n1|"x\n2|y\n3|z"\n4|w\n')


def test_a_sink_warns_of_a_row_that_does_not_fit_its_columns():
    writer = Csv("out.csv", columns=["a", "b"]).writer(Context(0, ["here"]))
    with pytest.warns(UserWarning, match="3 values for the columns"):
        writer.write([(1, 2, 3)])
    writer.close()


def test_a_header_that_needs_quotes_is_refused_like_a_row():
    writer = Csv("out", quoting=False).writer(Context(0, ["here"]))
    with pytest.raises(ValueError, match=r"\['a,b'\] needs quotes"):
        writer.write([{"a,b": 1}])
    writer.close()
