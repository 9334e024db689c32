import os
from pathlib import Path

import pytest

from anabranch import InputError
from anabranch.formats import link_trace
from anabranch.formats.link_trace import load_link_trace, of_equal_length
from anabranch.model.trace import Trace

pytestmark = pytest.mark.usefixtures("folder")


def read(text):
    Path("link.txt").write_text(text)
    return load_link_trace("link.txt")


def test_one_packet_in_each_millisecond_is_12_megabits():
    trace = read("1\n")
    assert (trace.seconds, trace.mean(0, 0.001)) == (0.001, pytest.approx(12e6))


@pytest.mark.parametrize("above", ["", "# An uplink\n", "Drive to work\n\n"])
def test_packets_keep_their_times_and_gaps(above):
    trace = read(above + "0\n2\n2\n2\n900\n1000\n")
    assert trace.seconds == 1
    packets = [trace.records_by(time) / 12_000 for time in (0.001, 0.002, 0.899, 0.9, 1)]
    assert packets == pytest.approx([0, 3, 3, 4, 6])


@pytest.mark.parametrize(
    "text",
    [
        "0,2 Mbit/s\n10,0\n15,500 kbit/s\n20,0\n",
        "time,bandwidth (Mbit/s)\n100,2\n110,0\n115,0.5\n120,0\n",
        "time,signal,bandwidth,note\n0,3,2 Mbit/s\n10,0,0,tunnel\n15,1,500 kbit/s\n20,1,0\n",
        "time (ms);uplink_mbps\r\n0;2\r\n10000;0\r\n15000;0,5\r\n20000;0\r\n",
        "kB/s,time\n250,2026-04-03 14:30:00\n0,2026-04-03 14:30:10\n62.5,2026-04-03 14:30:15\n0,2026-04-03 14:30:20",
    ],
)
def test_a_bandwidth_holds_until_the_next_row(text):
    assert read(text) == Trace((0, 10, 15, 20), (2e6, 0, 5e5, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "this is no link trace"),
        ("[1, 2]", "this is no link trace"),
        ("5\n3\n", "link.txt:2: 3 is before the line above"),
        ("1\n2.5\n", "link.txt:2: '2.5' is no whole number"),
        ("1767000000000\n", "under a billion"),
        ("0\n0\n", "it lasts no time"),
        ("time (s)\n1\n2\n", "not milliseconds"),
        ("bandwidth (Mbit/s)\n1\n2\n", "it has no times"),
        ("0,5\n10,5\n20,1\n", "has no unit"),
        ("0,1 Mbit/s\n", "two rows at least"),
        ("0,1 Mbit/s\n0,2 Mbit/s\n", "link.txt:2: the time '0' is not after"),
        ("0,-1 Mbit/s\n1,0\n", "link.txt:1"),
        (
            "time,up (Mbit/s),down (Mbit/s)\n0,1,2\n1,1,2\n",
            "which of up .* is the link's bandwidth",
        ),
        ("0,1 Mbit/s\n1,0,7\n", "link.txt:2: the row has 3 values"),
        ("time,Mbit/s\n0,0\n9,4\n", "0 throughout"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_the_length_has_a_limit(monkeypatch):
    monkeypatch.setattr(link_trace, "MOST_LINES", 3)
    assert read("1\n2\n3\n").seconds == 0.003
    with pytest.raises(InputError, match="at most 3 lines"):
        read("1\n2\n3\n4\n")


def test_shorter_traces_repeat_until_the_longest_ends():
    long, short, even = Trace((0, 5), (1, 0)), Trace((0, 1, 2), (8, 2, 0)), Trace((0, 1e-6), (3, 0))
    assert of_equal_length({"long": long, "short": short, "even": even}) == {
        "long": long,
        "short": Trace((0, 1, 2, 3, 4, 5), (8, 2, 8, 2, 8, 0)),
        "even": Trace((0, 5), (3, 0)),
    }
    with pytest.raises(InputError, match="traces of like length"):
        of_equal_length({"long": long, "short": short.scaled(1, 1e-6)})


def test_a_trace_may_come_through_a_pipe():
    text = "0,8 Mbit/s\n5,2 Mbit/s\n"
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    with os.fdopen(reading):
        assert load_link_trace(f"/dev/fd/{reading}") == read(text)
