from anabranch.protocol.channels.markers import MarkerTracker
from anabranch.protocol.messages import Marker


def watermarks(pools, *markers):
    """After each (sender, watermark, is_idle), from senders that were all idle at 5."""
    tracker, seen = MarkerTracker(), []
    tracker.is_in_use = True
    for sender, pool in enumerate(pools):
        tracker.add(sender, pool)
    for sender, watermark, is_idle in [*((id, 5, True) for id in range(len(pools))), *markers]:
        tracker.note(sender, Marker(0, watermark, is_idle))
        seen.append(tracker.reached.watermark)
    return seen[len(pools) :]


def test_an_idle_source_or_operator_holds_nothing_back():
    assert watermarks([None, None], (0, 9, False)) == [9]
    assert watermarks(["a", "b"], (0, 9, False), (0, 12, True)) == [9, 12]


def test_a_replica_that_wakes_later_than_its_sibling_still_holds_the_watermark():
    assert watermarks(["a", "a"], (0, 9, False), (1, 9, False)) == [5, 9]
    assert watermarks(["a", "a"], (0, 9, True), (1, 9, True)) == [5, 9]
