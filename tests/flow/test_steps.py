"""What each step gives, through `collect`."""

from collections import Counter
from datetime import datetime, timedelta
from random import Random

import pytest

from anabranch import Flow, InputError, RunError, Window, collect, connectors

OUT = connectors.Lines("never-written")


def through(build, records, **source):
    flow = Flow("test")
    build(flow.source("in", connectors.Items(records), **source)).sink("out", OUT)
    return collect(flow)


def appended(seen, record):
    seen.append(record)
    return seen


@pytest.mark.parametrize("initial", [[], list])
def test_each_key_of_a_fold_has_its_own_value_and_equal_keys_are_one(initial):
    out = through(lambda s: s.key_by(lambda n: n).fold("f", initial, appended), [1, 2, 1.0, True])[
        "out"
    ]
    assert dict(out) == {1: [1, 1.0, True], 2: [2]}


def test_a_stateful_map_emits_its_output_and_forgets_on_none():
    def pair_up(first, record):
        return (record, "wait") if first is None else (None, first + record)

    out = through(lambda s: s.key_by(len).stateful_map("s", pair_up), ["a", "xx", "b", "c"])["out"]
    assert out == ["wait", "wait", "ab", "wait"]
    with pytest.raises(RunError, match=r"must return \(state, output\)"):
        through(lambda s: s.key_by(len).stateful_map("s", lambda *_: "ab"), ["a"])


@pytest.mark.parametrize(
    ("size", "every", "lateness"), [(10, 10, 0), (10, 10, 7), (10, 4, 0), (9, 3, 5)]
)
def test_windows_equal_a_plain_reference(size, every, lateness):
    random = Random(size + every)
    records = [
        (random.randrange(5), n // 3 - random.choice([0, 0, 0, 4, 12, 30])) for n in range(2000)
    ]
    expected, late, latest = Counter(), [], -99
    for key, time in records:
        starts = [
            s
            for s in range(-60 * every, 700, every)
            if s <= time < s + size and s + size + lateness > latest
        ]
        expected.update((key, Window(start, start + size)) for start in starts)
        late += [] if starts else [(key, time)]
        latest = max(latest, time)

    def build(stream):
        passed = stream.flat_map("same", lambda r: [r]).filter("all", bool).map_batch("batch", list)
        keyed = (
            passed.key_by(lambda r: r[0])
            .stateful_map("too", lambda _, r: (1, r))
            .key_by(lambda r: r[0])
        )
        return keyed.window(
            "w", 0, lambda n, _: n + 1, size=size, every=every, lateness=lateness, late=OUT
        )

    result = through(build, records, event_time=lambda record: record[1])
    assert sorted(result["out"]) == sorted((*where, count) for where, count in expected.items())
    assert result["w.late"] == late != []


def test_windows_of_windows_and_times_in_any_form():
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


def test_a_tenth_of_a_second_has_no_rounding_error():
    times = [round(1767225600 + tenth / 10, 1) for tenth in range(100)]
    out = through(
        lambda s: s.key_by(lambda _: 0).window("w", 0, lambda n, _: n + 1, size=0.1),
        times,
        event_time=float,
    )
    assert [count for _, _, count in out["out"]] == [1] * 100


def test_map_batch_gets_lists():
    sizes = through(lambda s: s.map_batch("b", lambda records: [len(records)]), range(1000))["out"]
    assert sum(sizes) == 1000 > 10 * len(sizes)


def inverse(n):
    return 4 // n


@pytest.mark.parametrize(
    ("build", "good"),
    [
        (lambda s, **o: s.map("x", inverse, **o), [4, 2]),
        (lambda s, **o: s.map("x", inverse, fuse=True, **o), [4, 2]),
        (lambda s, **o: s.filter("x", inverse, **o), [1, 2]),
        (
            lambda s, **o: s.flat_map(
                "x", lambda n: (m if m == n else inverse(n) for m in (n, 9)), **o
            ),
            [1, 4, 2, 2],
        ),
        (lambda s, **o: s.map_batch("x", lambda ns: list(map(inverse, ns)), **o), [4, 2]),
        (lambda s, **o: s.key_by(inverse).count("x", **o), [(2, 1), (4, 1)]),
        (lambda s, **o: s.key_by(bool).fold("x", 0, lambda t, n: t + inverse(n), **o), [(True, 6)]),
        (lambda s, **o: s.key_by(inverse).stateful_map("x", lambda _, n: (n, n), **o), [1, 2]),
    ],
)
def test_on_error(build, good):
    with pytest.raises(RunError, match="ZeroDivisionError"):
        through(build, [1, 0, 2])
    assert sorted(through(lambda s: build(s, on_error="skip"), [1, 0, 2])["out"]) == sorted(good)
    [dead] = through(lambda s: build(s, on_error=OUT), [1, 0, 2])["x.errors"]
    assert (dead["step"], dead["record"], dead["error"][:17]) == ("x", 0, "ZeroDivisionError")


async def later(record):
    return record


class Later:
    async def __call__(self, record):
        return record


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda s: s.fold("x", 0, max), "fold needs a key"),
        (lambda s: s.key_by(int).window("x", 0, max, size=5), "the source 'in' has none"),
        (lambda s: s.key_by(int).window("x", 0, max, size="5"), "no unit"),
        (lambda s: s.key_by(int).window("x", 0, max, size=0), "size"),
        (lambda s: s.key_by(int).window("x", 0, max, size=5, every=6), "every"),
        (
            lambda s: s.key_by(int).window("x", 0, max, size=5, time="processing", lateness=1),
            "lateness",
        ),
        (
            lambda s: s.key_by(int).count("c").key_by(len).window("x", 0, max, size=5),
            "results of 'c' have none",
        ),
        (lambda s: s.map("x", int, event_time=float), "fuse=True"),
        (lambda s: s.map("x", int, on_error="skipp"), "'skip'"),
        (lambda s: s.map("x", later), "async"),
        (lambda s: s.map("x", Later()), "async"),
    ],
)
def test_what_cannot_work_is_refused_when_the_flow_is_built(build, message):
    with pytest.raises(InputError, match=message):
        through(build, [])


def test_milliseconds_are_not_taken_for_seconds():
    with pytest.raises(RunError, match="divide milliseconds"):
        through(
            lambda s: s.key_by(int).window("x", 0, max, size=5), [1767225600000], event_time=int
        )


def test_collect_takes_records_for_a_source_that_never_ends():
    flow = Flow("test")
    flow.source("in", connectors.Lines("absent", follow=True)).map("up", str.upper).sink("out", OUT)
    assert collect(flow, inputs={"in": "ab"}) == {"out": ["A", "B"]}
    with pytest.raises(InputError, match="it never ends"):
        collect(flow)
    with pytest.raises(InputError, match="no source 'inn'"):
        collect(flow, inputs={"inn": []})
