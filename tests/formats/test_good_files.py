from pathlib import Path

import pytest

from anabranch import InputError, load_network, load_pipeline
from anabranch.formats.trace_file import load_trace

MATRIX = ",a,b,c\na,,10.5,20\nb,30,,\nc,1500,60,0\n"
EXPECTED = [0, 10.5e6, 20e6, 30e6, 0, 0, 1500e6, 60e6, 0]


def matrix(content, unit="Mbit/s"):
    Path("m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    nodes = {name: {"slots": 1} for name in "abc"}
    return list(
        load_network({"nodes": nodes, "matrix": {"file": "m.csv", "unit": unit}}).bandwidths
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_names_stay_as_written_in_any_encoding(folder, encoding):
    text = "nodes:\r\n  no:\xa0{slots: 1}\r\n  010: {slots: 010}\r\n  東京: {slots: 1}\r\n"
    Path("n.yaml").write_bytes(text.encode(encoding))
    assert [(node.name, node.slots) for node in load_network("n.yaml").nodes] == [
        ("no", 1),
        ("010", 10),
        ("東京", 1),
    ]


def test_anchors_merge_and_operators_may_come_in_any_order(folder):
    Path("p.yaml").write_text(
        "operators:\n  b: &heavy {inputs: [a], replicas: 3}\n  c: {<<: *heavy, replicas: 4}\n  a:\n"
    )
    operators = load_pipeline("p.yaml").operators
    assert {name: op.replicas for name, op in operators.items()} == {
        "a": None,
        "b": (3, 3),
        "c": (4, 4),
    }
    assert next(iter(operators)) == "a"


@pytest.mark.parametrize(
    "content",
    [
        MATRIX,
        MATRIX.replace(",", "\t").encode("utf-16"),
        MATRIX.replace(",", ";").replace("10.5", "10,5").replace("1500", "1.500"),
        MATRIX.replace("1500", '"1,500"'),
        MATRIX.replace("1500", "1.5 Gbit/s").replace("30,,", "30,-,n/a"),
        MATRIX.replace(",", " , ").replace("\n", "\r\n\r\n"),
        "Measured in May\n\nfrom/to" + MATRIX,
        MATRIX[1:],
        ",c,a,b\nc,,1500,60\na,20,,10.5\nb,,30\n",
    ],
)
def test_a_matrix_reads_the_same_however_it_was_saved(folder, content):
    assert matrix(content) == EXPECTED


def test_a_matrix_lies_beside_its_network_and_listed_links_win(folder):
    Path("site").mkdir()
    Path("site/m.csv").write_text(MATRIX)
    Path("site/n.yaml").write_text(
        "nodes: {a: {slots: 1}, b: {slots: 1}, c: {slots: 1}}\n"
        "matrix: {file: m.csv, unit: Mbit/s}\nlinks: [{from: a, to: b, bandwidth: 1 bit/s}]\n"
    )
    assert list(load_network("site/n.yaml").bandwidths) == [0, 1, *EXPECTED[2:]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MATRIX.replace("30", "-30"), "m.csv:3: b -> a: '-30' is negative"),
        (MATRIX.replace("30", "nan"), "m.csv:3: b -> a: 'nan' is not finite"),
        (MATRIX.replace("30", "inf"), "m.csv:3: b -> a: 'inf' is not finite"),
        (MATRIX.replace("b,30", "d,30"), "m.csv:3: unknown node 'd'"),
        (MATRIX.replace("b,30", "a,30"), "m.csv:3: repeated row 'a'"),
        (MATRIX.replace("10.5", "10,5"), "m.csv:2: row 'a' has 4 values for 3 columns"),
        (',a,b\na,,"1,500"\nb,7,\n', "m.csv:2: a -> b: '1,500' is ambiguous"),
    ],
)
def test_a_bad_matrix_is_refused_at_its_cell(folder, content, message):
    with pytest.raises(InputError, match=message):
        matrix(content)


def test_a_matrix_needs_a_unit(folder):
    with pytest.raises(InputError, match=r"'10\.5' has no unit"):
        matrix(MATRIX, unit=None)


@pytest.mark.parametrize(
    "text",
    [
        "time,rate\n0,100\n30,2.5\n60,0\n",
        "5,100;\r\n35,2.5;\r\n65,0;\r\n",
        "Load\n\nZeit;Rate\n0;100\n30;2,5\n60;0\n",
        "time_ms,rate\n0,100\n30000,2.5\n60000,0\n",
        "Time (min),Records per minute\n0,6000\n0.5,150\n1,0\n",
        "time,records/h\n0:59:30,360000\n1:00:00,9000\n1:00:30,0\n",
        "Date;Time;Rate\n31.03.26;23:59:30;100\n01.04.26;00:00:00;2,5\n01.04.26;00:00:30;0\n",
        "rate,time\n100,0\n2.5,30\n0,60\n",
        "timestamp,value\n2026-01-01 00:00:00,100\n2026-01-01 00:00:30,2.5\n2026-01-01T00:01:00Z,0\n",
    ],
)
def test_a_trace_holds_each_rate_until_the_next_row(folder, text):
    Path("t.csv").write_text(text)
    trace = load_trace("t.csv")
    assert [trace.records_by(time) for time in (0, 10, 40, 60, 99)] == [0, 1000, 3025, 3075, 3075]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1\n5,-2\n", "t.csv:2: '-2' is negative"),
        ("0,1\n0,2\n", "t.csv:2: the time '0' is not after"),
        ("0,1\n", "at least two"),
        ("time,rate\n0,\n5,1\n9,0\n", "t.csv:2: the row has 1 value"),
        ("timestamp,rate\n46095.41,1\n46095.43,0\n", "t.csv:2: '46095.41' is ambiguous"),
        ("14:03,1\n14:04,0\n", "t.csv:1: '14:03' is ambiguous as a time"),
        ("26/03/14,1\n26/03/15,0\n", "t.csv:1: '26/03/14' is ambiguous"),
        ("14/03/2026,1\n03/15/2026,0\n", "t.csv:2: '03/15/2026' is not a date with the day first"),
        ("2026-03-14 10:00 CET,1\n2026-03-14 11:00 CET,0\n", "has a time zone's name"),
        ("time,rate\n0,1\n,2\n", "t.csv:3: the row has no time"),
        ("03/04/2026,1\n04/04/2026,2\n", "t.csv:1: '03/04/2026' is ambiguous"),
    ],
)
def test_a_bad_trace_is_refused(folder, text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_trace("t.csv")
