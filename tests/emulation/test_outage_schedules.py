"""What the testbed works out for a fleet before it builds anything."""

import math
from pathlib import Path

import pytest
from support.commands import anabranch, write_json

from anabranch import InputError, load_network, load_pipeline, plan, testbed
from anabranch.emulation.fleet.meter import growth_of, reported_growth
from anabranch.emulation.fleet.schedule import time_scale_of
from anabranch.emulation.prediction import Prediction
from anabranch.emulation.traced_link import TracedQueue
from anabranch.formats.parsing.outages import schedule_of
from anabranch.model.placement.outage import ScheduledOutage
from anabranch.model.trace import Trace

pytestmark = pytest.mark.usefixtures("folder")

PIPELINE = {"operators": {"read": {"on_each": "gateway"}, "write": {"inputs": "read"}}}
NETWORK = {
    "sites": {"cloud": {}, **{name: {"parent": "cloud", "buffer": "9 MB"} for name in "abc"}},
    "nodes": {
        "dc": {"site": "cloud", "slots": 1},
        "ga": {"site": "a", "slots": 1, "labels": ["gateway"]},
        "gb": {"site": "b", "slots": 1, "labels": ["gateway"]},
        "gc": {"site": "c", "slots": 1},
    },
    "links": [{"between": [name, "dc"], "bandwidth": "10 Mbit/s"} for name in ("ga", "gb", "gc")],
}
MODEL = load_pipeline(PIPELINE), load_network(NETWORK)


def test_a_length_alone_is_for_each_site_that_sends_and_those_with_a_start_come_first():
    assert schedule_of(["1h", ("c", 5, "2min"), ("a", "9s", 0), ("c", 1)], plan(*MODEL)) == [
        ScheduledOutage("a", 9, 0),
        ScheduledOutage("c", 5, 120),
        ScheduledOutage("a", 3600),
        ScheduledOutage("b", 3600),
        ScheduledOutage("c", 1),
    ]


def test_the_longest_outage_or_trace_takes_half_a_minute_at_most():
    short, long, trace = (
        ScheduledOutage("a", 20),
        ScheduledOutage("a", 300),
        Trace((0, 600), (1, 0)),
    )
    assert time_scale_of(None, [], []) == time_scale_of(None, [short], []) == 1
    assert time_scale_of(None, [short, long], []) == 0.1
    assert time_scale_of(None, [long], [trace]) == 0.05
    assert time_scale_of(2, [long], [trace]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outages": [("x", 5)]}, "unknown site 'x'"),
        ({"outages": [("cloud", 5)]}, "'cloud' is the root"),
        ({"outages": [("a",)]}, r"is not \(site, length\)"),
        ({"outages": [0]}, "longer than 0 s"),
        ({"outages": [math.inf]}, "and end"),
        ({"outages": [("a", 5, math.inf)]}, "would never start"),
        ({"outages": [("a", 5, -1)]}, "outage"),
        ({"outages": [("a", 10, 0), ("b", 10, 1), ("a", 10, 9)]}, "'a' is still cut off at 9.0 s"),
        ({"outages": [5] * 101}, "these are 202, and the limit is 200"),
        ({"outages": [("a", "6h"), ("b", "1min")]}, "'b' would really last 0.083 s"),
        ({"outages": ["2 days"], "time_scale": 1}, "the limit is a day"),
        ({"outages": [5], "time_scale": 0}, "time_scale"),
        ({"outages": [5], "rates": []}, "needs one rate"),
        ({"outages": [5], "rates": [1e6, 2e6]}, "needs one rate"),
        ({"outages": [5], "rates": [20e6]}, "no site could catch up"),
        ({"time_scale": 0.5}, "none is given"),
        ({"link_traces": {("ga", "x"): "link.csv"}}, "unknown node 'x'"),
        ({"link_traces": {("ga", "gb"): "link.csv"}}, "no link of limited bandwidth from ga to gb"),
        ({"link_traces": {("ga", "dc"): "none.csv"}}, "none.csv: cannot read it"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        testbed(*MODEL, **{"rates": [4e6], **arguments})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--outage", "a"], "Write it as '6h'"),
        (["--outage", "5s@1s"], "Write it as '6h'"),
        (["--outage", "a=5"], "has no unit"),
        (["--outage", "a=5s@0s", "--outage", "a=5s@4s"], "still cut off at 4.0 s"),
        (["--link-trace", "link.csv"], "Write it as 'a->b=FILE'"),
        (["--link-trace", "ga->dc=x", "--link-trace", "ga -> dc=y"], "ga->dc has two traces"),
    ],
)
def test_bad_options_are_refused(options, message):
    files = write_json(p=PIPELINE, n=NETWORK)
    result = anabranch("testbed", *files, "--rate", "4 Mbit/s", *options)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize("arguments", [{"outages": [5]}, {"link_traces": {("a", "b"): "link.csv"}}])
def test_one_site_has_neither_outages_nor_traces(arguments):
    Path("link.csv").write_text("1\n")
    network = load_network({"nodes": {"a": {"slots": 2, "labels": ["gateway"]}}})
    with pytest.raises(InputError, match=r"has one site|several sites"):
        testbed(MODEL[0], network, rates=[1e6], **arguments)


def test_the_prediction_is_the_plans_on_the_links_that_traces_and_background_traffic_leave():
    chosen = plan(*MODEL, rate=4e6, outage=60)
    assert Prediction(chosen, {}, {}).outage("a", 4e6, 60) == chosen.sites["a"]
    trace = Trace((0, 1, 4), (20e6, 4e6, 0))
    changed = Prediction(chosen, {("ga", "dc"): 2e6}, {("ga", "dc"): trace})
    narrow = MODEL[1].with_links({(1, 0): 6e6})
    expected = plan(MODEL[0], narrow, rate=4e6, outage=60)
    assert changed.mst_bps == pytest.approx(expected.mst_bps) == 12e6
    assert vars(changed.outage("a", 4e6, 60)) == pytest.approx(vars(expected.sites["a"]))


def test_a_traced_link_holds_frames_through_a_gap_and_saves_nothing_up():
    queue = TracedQueue(Trace((0, 1, 3), (8_000, 0, 0)))
    for _ in range(12):
        queue.add(bytes(100), 0.5)
    passed = [len(queue.take_due(seconds)) for seconds in (0.5, 0.75, 1, 3, 3.45, 9)]
    assert passed == [0, 2, 3, 0, 4, 3]
    queue.add(bytes(100), 9.5)
    assert [len(queue.take_due(seconds)) for seconds in (9.55, 9.65)] == [0, 1]


def test_growth_is_told_from_the_swings_of_a_trace():
    samples = [(n / 5, 2 * n / 5 + 100 * math.sin(n / 5 * math.tau / 10)) for n in range(60)]
    assert growth_of(samples, period=10) == pytest.approx(2)
    assert growth_of(samples) < 0


def polled(reported_at):
    """Four seconds of a buffer that grows by 1,000 bytes a second."""
    times = [n / 50 for n in range(200)]
    return [(now, 1000 * max(at for at in reported_at if at <= now)) for now in times]


@pytest.mark.parametrize(
    "reported_at",
    [(0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5), (0, 0.5, 1, 1.5, 2, 2.5), (0, 2, 2.5, 3, 3.5)],
    ids=["steady", "the last report is late", "the first report is late"],
)
def test_a_buffers_growth_does_not_depend_on_when_it_is_reported(reported_at):
    assert reported_growth(polled(reported_at)) == pytest.approx(1000)


def test_a_buffer_with_only_two_reports_still_shows_its_growth():
    assert reported_growth(polled((0, 1.5, 3))) == pytest.approx(1000, rel=0.15)


def test_one_burst_is_not_taken_for_the_growth_of_a_whole_outage():
    """A window closes once in 30 s, and its 30,000 bytes show over three reports."""
    samples = [(n / 50, 10_000 * sum(n / 50 >= at for at in (6, 6.5, 7))) for n in range(1500)]
    assert reported_growth(samples) == pytest.approx(1000, rel=0.1)
