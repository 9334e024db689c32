from pathlib import Path

import pytest

from anabranch import InputError, load_network

MATRIX = ",a,b,c\na,,10.5,20\nb,30,,\nc,1500,60,0\n"
EXPECTED = [0, 10.5e6, 20e6, 30e6, 0, 0, 1500e6, 60e6, 0]


def matrix(content, unit="Mbit/s"):
    Path("m.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    nodes = {name: {"slots": 1} for name in "abc"}
    return list(
        load_network({"nodes": nodes, "matrix": {"file": "m.csv", "unit": unit}}).bandwidths
    )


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
