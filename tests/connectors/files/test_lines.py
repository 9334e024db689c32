import math
import os
from pathlib import Path

import numpy as np
import pytest

from anabranch import InputError
from anabranch.connectors import JsonLines, Lines
from anabranch.flow.connector import Context

ALONE = Context(0, ["here"])


def read_all(source, context=ALONE):
    reader, records = source.reader(context), []
    while (batch := reader.read(1000)) is not None:
        records += batch
    return records


def write_all(sink, records, context=ALONE):
    writer = sink.writer(context)
    writer.write(records)
    writer.prepare()
    writer.close()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_survive_any_encoding_and_chunk_boundary(folder, encoding, end):
    lines = ["", "ü\u2028\x0c東", "x" * 200_000, *(f"é{number}" for number in range(30_000))]
    Path("in.txt").write_bytes(end.join(lines).encode(encoding))
    assert read_all(Lines("in.txt")) == lines


def test_replicas_share_the_lines_unless_each_has_its_own_file(folder):
    for name in ("a", "b"):
        Path(name).write_text("".join(f"{name}{number}\n" for number in range(30_000)))
    shares = [read_all(Lines(["a", "b"]), Context(index, "aab")) for index in range(3)]
    assert [len(share) for share in shares] == [20_000] * 3
    assert len({line for share in shares for line in share}) == 60_000
    by_node = [read_all(Lines("{node}"), Context(index, "aab")) for index in range(3)]
    assert sorted(by_node[0] + by_node[1]) == sorted(Path("a").read_text().split())
    assert by_node[2] == Path("b").read_text().split()


def test_a_bad_byte_is_located_or_replaced_on_request(folder):
    Path("in.txt").write_bytes(b"ok\n" * 50_000 + b"caf\xe9\n")
    with pytest.raises(InputError, match=r"in.txt:50001: the byte 0xe9 .* encoding='latin-1'"):
        read_all(Lines("in.txt"))
    assert read_all(Lines("in.txt", encoding="latin-1"))[-1] == "café"


def test_a_missing_file_is_refused_before_any_is_read(folder):
    Path("a").write_text("x\n")
    with pytest.raises(InputError, match="b: cannot read it"):
        Lines(["a", "b"]).reader(ALONE)


def test_a_pipe_never_blocks_and_a_stop_keeps_what_was_taken_from_it(folder):
    os.mkfifo("pipe")
    reader = Lines("pipe").reader(ALONE)
    assert reader.read(10) == []
    with Path("pipe").open("wb", buffering=0) as pipe:
        pipe.write(b"a\nb\nc\n")
        assert reader.read(1) == ["a"]
        reader.stop()
        assert (reader.read(10), reader.read(10)) == (["b", "c"], None)


def test_json_lines_round_trip(folder):
    write_all(JsonLines("out"), [("é", 1), {"a": None}, 2**70, np.arange(2)])
    assert read_all(JsonLines("out")) == [["é", 1], {"a": None}, 2**70, [0, 1]]


def test_json_lines_skip_blanks_take_nan_and_locate_a_bad_line(folder):
    Path("in").write_text("1\n\nNaN\n")
    one, nan = read_all(JsonLines("in"))
    assert (one, math.isnan(nan)) == (1, True)
    Path("in").write_text("1\n\n{oops}\n")
    with pytest.raises(InputError, match=r"in:3: '\{oops\}' is not valid JSON"):
        read_all(JsonLines("in"))


def test_a_sink_replaces_its_file_only_at_the_commit(folder):
    Path("real").write_text("old\n")
    Path("real").chmod(0o600)
    Path("out").symlink_to("real")
    writer = Lines("out").writer(ALONE)
    writer.write(["new", 2])
    writer.prepare()
    assert Path("out").read_text() == "old\n"
    with pytest.raises(InputError, match="another sink or command is writing"):
        Lines("real").writer(ALONE)
    writer.close()
    assert Path("real").read_text() == "new\n2\n"
    assert Path("real").stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in folder.iterdir()) == ["out", "real"]


def test_several_replicas_of_a_sink_write_several_files(folder):
    for pattern in ("out.txt", "{node}.txt", "part{index}", os.devnull):
        for index in (1, 2):
            write_all(Lines(pattern), ["x"], Context(index, "aab"))
    names = ["a-1.txt", "b.txt", "out-1.txt", "out-2.txt", "part1", "part2"]
    assert sorted(path.name for path in folder.iterdir()) == names


def test_replicas_of_a_sink_share_a_pipe(folder):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        for index in range(2):
            write_all(Lines("pipe"), [index], Context(index, "aa"))
        assert pipe.read() == "0\n1\n"


def test_an_empty_list_of_files_is_refused():
    with pytest.raises(InputError, match="the list of files is empty"):
        Lines([])


def test_half_a_surrogate_pair_is_copied(folder):
    Path("in").write_text('"\\ud83d"\n{"\\udc00":[NaN]}\n')
    write_all(JsonLines("out"), read_all(JsonLines("in")))
    assert Path("out").read_text() == '"\\ud83d"\n{"\\udc00":[null]}\n'
