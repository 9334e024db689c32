"""Readers and writers that resume from a saved position, follow a file or refuse a bad one."""

import gzip
import pickle
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from anabranch import InputError
from anabranch.connectors import Context, Csv, Items, JsonLines, Lines

pytestmark = pytest.mark.usefixtures("folder")
ALONE = Context(0, ["here"])


def read_all(source, context=ALONE, random=None):
    """With `random`, the reader is replaced again and again."""
    reader, records = source.reader(context), []
    while (batch := reader.read(random.randint(1, 3000) if random else 99)) is not None:
        records += batch
        while random and random.random() < 0.5:
            saved = pickle.loads(pickle.dumps(reader.position()))
            reader.close()
            reader = source.reader(replace(context, saved=saved))
    return records


def numbers_source(kind):
    halves = range(9000), range(9000, 20_000)
    for name, numbers in zip("ab", halves, strict=True):
        text = "".join(f"{number:<20}\n" for number in numbers)
        Path(f"{name}.txt").write_text(text, "utf-16")
        Path(f"{name}.jsonl").write_text(text.replace("7 ", "7\n"))
        Path(f"{name}.gz").write_bytes(
            gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode())
        )
        Path(f"{name}.csv").write_text(
            "n;note\n" + "".join(f'{number};"two\n""lines"""\n' for number in numbers)
        )
    sources = {
        "txt": Lines("*.txt"),
        "jsonl": JsonLines("?.jsonl"),
        "gz": Lines("*.gz"),
        "csv": Csv(["a.csv", "b.csv"]),
    }
    return (
        sources
        | {"range": Items(range(20_000)), "generator": Items(lambda: (n for n in range(20_000)))}
    )[kind]


@pytest.mark.parametrize("kind", ["txt", "jsonl", "gz", "csv", "range", "generator"])
@pytest.mark.parametrize("replicas", [1, 3])
def test_every_record_is_read_once_however_often_the_reader_is_replaced(kind, replicas):
    source, records = numbers_source(kind), []
    for index in range(replicas):
        records += read_all(source, Context(index, "x" * replicas), Random(index))
    assert sorted(int(r["n"] if kind == "csv" else r) for r in records) == list(range(20_000))
    assert kind != "csv" or {record["note"] for record in records} == {'two\n"lines"'}


def test_following_waits_for_whole_lines_and_survives_rotation():
    Path("log").write_text("a\nb")
    reader = Lines("log", follow=True).reader(ALONE)
    assert [reader.read(9), reader.read(9)] == [["a"], []]
    with Path("log").open("a") as old:
        Path("log").rename("log.1")
        old.write("c\nd\n")
    Path("log").write_text("the new file\n")
    assert [reader.read(9) for _ in range(3)] == [["bc", "d"], ["the new file"], []]
    Path("log").write_text("cut\n")
    assert reader.read(9) == ["cut"]
    reader.close()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"a,b\n1,2\n1,2,3\n", "t.csv:3: the row has 3 values for 2"),
        ("t.csv", b'a,b\n1,"open\n2,3\n', "t.csv:2: a quote opens here"),
        ("t.csv", b"a,a\n1,2\n", "t.csv:1: the header repeats"),
        ("t.csv", gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-9], "cut short"),
        ("t.csv", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-5] + b"wrong", "damaged"),
        ("other", b"", r"\*.csv: no file matches"),
    ],
)
def test_bad_files_are_named(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_all(Csv("*.csv"))


@pytest.mark.parametrize(
    ("name", "encoding"), [("t.csv", None), ("t.csv.gz", None), ("t.csv", "utf-16")]
)
def test_a_file_shows_only_what_was_committed_and_a_commit_can_be_repeated(name, encoding, folder):
    sink, context = Csv(name, encoding=encoding), replace(ALONE, folder=folder / "own")
    first = sink.writer(context)
    first.write([{"a": 1, "b": "x,y"}])
    saved = [first.prepare()]
    first.write([{"a": "lost in the crash"}])
    first.close()
    assert not Path(name).exists()
    for _ in range(2):
        writer = sink.writer(replace(context, saved=saved))
        writer.commit(saved[0])
    writer.write([{"b": "z", "a": 2}])
    writer.commit(writer.prepare())
    assert read_all(Csv(name)) == [{"a": "1", "b": "x,y"}, {"a": "2", "b": "z"}]
    assert not list(context.folder.iterdir())
