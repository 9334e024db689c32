"""A replica's hottest keys do not depend on how its records were cut into batches."""

from collections import Counter
from types import SimpleNamespace

import pytest

from anabranch.flow.execution.step_runner import IN
from anabranch.model.key_groups import KeyedBatch
from anabranch.runtime.node.health import state_figures


def shares_after(monkeypatch, slices, kind="fold", seconds_between=0.0):
    """A batch is a text, with a key for each letter. In a `count`, "h" stands for 9 records.

    The step leaves the records of "-", which end a slice.
    """
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(state_figures, "time", clock)
    step = SimpleNamespace(kind=kind, record_inputs=[SimpleNamespace(key=str)])
    runner = SimpleNamespace(step=step, counts=Counter(), stored=None)
    figures = state_figures.StateFigures(runner)
    for texts in slices:
        batches = []
        for keys in texts:
            records = [9 if (kind, key) == ("count", "h") else 1 for key in keys]
            batches.append(KeyedBatch(records, list(keys), bytes(len(keys))))
            runner.counts[IN] += sum(records) - keys.count("-")
        figures.note(batches, len("".join(texts).rstrip("-")))
        clock.now += seconds_between
    figures.update(clock.now + 1, busy_seconds=1)
    return {key: rate / figures.latest.rate for key, rate in figures.latest.hot_keys.items()}


@pytest.mark.parametrize(
    "slices",
    [
        pytest.param([["abhhhhhhhh"]], id="one batch"),
        pytest.param([["a", "bhhh", "hhhhh"]], id="one slice"),
        pytest.param([["a"], ["bhhh"], ["hhhhh"]], id="slices in quick succession"),
        pytest.param([["--"], ["ab", "hhh--", "---"], ["hhhhh"]], id="slices taken in part"),
    ],
)
def test_a_few_records_are_counted_exactly(monkeypatch, slices):
    assert shares_after(monkeypatch, slices) == pytest.approx({"h": 0.8, "a": 0.1, "b": 0.1})


@pytest.mark.parametrize(("kind", "share"), [("fold", 0.5), ("count", 0.9)])
def test_the_sample_is_of_all_batches_of_a_slice(monkeypatch, kind, share):
    shares = shares_after(monkeypatch, [["a" * 100, "h" * 100]] * 100, kind, seconds_between=0.02)
    assert shares == pytest.approx({"h": share, "a": 1 - share}, abs=0.04)
