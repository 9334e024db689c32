from datetime import datetime, timedelta

import pytest

from anabranch import RunError, connectors

OUT = connectors.Lines("never-written")


def test_windows_of_windows_and_times_in_any_form(through):
    start = datetime(2026, 1, 1)
    records = [start, (start + timedelta(seconds=61)).isoformat() + "Z", 1767225600 + 3600.5]

    def build(stream):
        timed = stream.map(
            "parse", lambda record: record, fuse=True, event_time=lambda record: record
        )
        timed.sink("plain", OUT)
        minutes = timed.key_by(lambda _: 0).window("m", 0, lambda n, _: n + 1, size="1 min")
        return minutes.key_by(lambda _: 0).window(
            "h", [], lambda seen, row: [*seen, row[2]], size=timedelta(hours=1)
        )

    result = through(build, records)
    assert result["plain"] == records
    assert [(window.start % 86400, counts) for _, window, counts in result["out"]] == [
        (0, [1, 1]),
        (3600, [1]),
    ]


def test_milliseconds_are_not_taken_for_seconds(through):
    with pytest.raises(RunError, match="divide milliseconds"):
        through(
            lambda s: s.key_by(int).window("x", 0, max, size=5), [1767225600000], event_time=int
        )
