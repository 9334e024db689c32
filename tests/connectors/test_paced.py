from pathlib import Path

from anabranch.connectors import Context, Lines, Reader
from anabranch.connectors.paced import PacedReader
from anabranch.formats.trace_file import load_trace

ALONE = Context(0, ["here"])


def test_pacing_ends_with_its_source_even_while_nothing_is_due(folder):
    Path("in").write_text("x\n" * 5)
    times = iter([0, 0, 1, 2])
    trace = load_trace([(0, 5), (1, 0), (99, 0)])
    reader = PacedReader(Lines("in").reader(ALONE), trace, ALONE, times.__next__)
    assert [reader.read(9) for _ in range(3)] == [[], ["x"] * 5, None]


def test_pacing_follows_the_trace_and_keeps_what_falls_behind(folder):
    Path("in").write_text("x\n" * 1000)
    now = [50.0]
    trace = load_trace([(0, 10), (2, 0), (3, 100), (4, 0)])
    reader = PacedReader(Lines("in").reader(ALONE), trace, ALONE, lambda: now[0])
    counts = []
    for now[0] in (50, 51, 52.5, 53, 60, 60):
        counts.append((len(reader.read(60)), reader.backlog))
    assert counts == [(0, 0), (10, 0), (10, 0), (0, 0), (60, 40), (40, 0)]
    assert reader.read(60) is None
    reader.close()


class TwoPartitions(Reader):
    """Numbers in the partitions 0 and 1 by turns, of which 0 always has more waiting."""

    def __init__(self, start):
        self._next, self._last = start, []

    def read(self, limit):
        self._last = list(range(self._next, self._next + limit))
        self._next += limit
        return self._last

    def position(self):
        return self._next

    def partitions(self):
        return [number % 2 for number in self._last], [0]


def test_pacing_keeps_each_record_with_its_partition_across_a_restart():
    trace, now = load_trace([(0, 3), (9, 0)]), [0]
    reader = PacedReader(TwoPartitions(0), trace, ALONE, lambda: now[0])
    reader.read(10)
    now[0] = 1
    assert reader.read(10) == [0, 1, 2]
    assert reader.partitions() == ([0, 1, 0], {0, 1})

    saved = reader.position()
    reader = PacedReader(TwoPartitions(saved[0]), trace, Context(0, ["a"], saved), lambda: now[0])
    reader.read(10)
    now[0] = 2
    assert reader.read(10) == [3, 4, 5]
    assert reader.partitions() == ([1, 0, 1], {0})
