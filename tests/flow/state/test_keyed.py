from collections import Counter
from random import Random

import pytest

from anabranch import (
    RunError,
    Window,
    connectors,
)

OUT = connectors.Lines("never-written")


def appended(seen, record):
    seen.append(record)
    return seen


@pytest.mark.parametrize("initial", [[], list])
def test_each_key_of_a_fold_has_its_own_value_and_equal_keys_are_one(through, initial):
    out = through(lambda s: s.key_by(lambda n: n).fold("f", initial, appended), [1, 2, 1.0, True])[
        "out"
    ]
    assert dict(out) == {1: [1, 1.0, True], 2: [2]}


def test_a_stateful_map_emits_its_output_and_forgets_on_none(through):
    def pair_up(first, record):
        return (record, "wait") if first is None else (None, first + record)

    out = through(lambda s: s.key_by(len).stateful_map("s", pair_up), ["a", "xx", "b", "c"])["out"]
    assert out == ["wait", "wait", "ab", "wait"]
    with pytest.raises(RunError, match=r"must return \(state, output\)"):
        through(lambda s: s.key_by(len).stateful_map("s", lambda *_: "ab"), ["a"])


@pytest.mark.parametrize(
    ("size", "every", "lateness"), [(10, 10, 0), (10, 10, 7), (10, 4, 0), (9, 3, 5)]
)
def test_windows_equal_a_plain_reference(through, size, every, lateness):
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


def test_a_tenth_of_a_second_has_no_rounding_error(through):
    times = [round(1767225600 + tenth / 10, 1) for tenth in range(100)]
    out = through(
        lambda s: s.key_by(lambda _: 0).window("w", 0, lambda n, _: n + 1, size=0.1),
        times,
        event_time=float,
    )
    assert [count for _, _, count in out["out"]] == [1] * 100
