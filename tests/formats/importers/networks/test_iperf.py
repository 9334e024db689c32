import json

import pytest
from support.conversions import converted, links, refusal, warned
from support.other_tools import run

pytestmark = pytest.mark.usefixtures("folder")


def test_the_rate_received_counts_and_the_way_back_is_assumed():
    result = converted(run(90), slots=2)
    assert links(result.data) == {("a", "b"): 90, ("b", "a"): 90}
    assert result.assumed == ["links[1].bandwidth"]
    assert warned(result, "b -> a", "only the other direction")


def test_a_host_is_one_node_however_its_accents_are_encoded():
    result = converted(run(90, "caf\u00e9", "b"), run(20, "b", "cafe\u0301"), slots=2)
    assert links(result.data) == {("caf\u00e9", "b"): 90, ("b", "caf\u00e9"): 20}


BACK = {"sum_received_bidir_reverse": {"bits_per_second": 20e6}}
AT_SERVER = run(20, "::ffff:a", "::ffff:b")
AT_SERVER["start"]["accepted_connection"] = {"host": "::ffff:b"}


@pytest.mark.parametrize(
    "files",
    [
        [run(90), run(20, reverse=1)],
        [run(90), run(20, "b", "a")],
        [run(90), AT_SERVER],
        [run(90, end=BACK)],
        [json.dumps(run(90, end=BACK)).replace("_bidir_reverse", "")],
        [f"warning: {{odd}} window\n{json.dumps(run(90))}\n{json.dumps(run(20, reverse=1))}\nDone"],
        [run(90), "\n".join(json.dumps({"event": k, "data": v}) for k, v in run(20, reverse=1).items())],
        [run(90), "from,to,Mbit/s\nb,a,20"],
    ],
)  # fmt: skip
def test_each_direction_gets_its_own_rate(files):
    result = converted(*files, slots=2)
    assert (links(result.data), result.assumed) == ({("a", "b"): 90, ("b", "a"): 20}, [])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"start": {"connected": []}, "error": "unable to connect"}, "unable to connect"),
        (run(0), "the rate received is zero"),
        (json.dumps(run(5))[:-20], "cut short"),
        ("", "the run wrote nothing"),
        (run(5, "a", "a"), "both ends are a"),
    ],
)
def test_a_failed_run_is_named_and_left_out(bad, reason):
    result = converted(run(90), bad)
    assert links(result.data)["a", "b"] == 90
    assert warned(result, "left out in1", reason)


def test_failed_runs_alone_are_refused():
    assert "in: a -> b: the rate received is zero" in refusal(run(0))


def test_repeats_give_their_median_and_addresses_can_be_named():
    result = converted(run(10), run(80), run(90, "a2"), rename={"a": "gw", "a2": "gw"})
    assert links(result.data)["gw", "b"] == 80


@pytest.mark.parametrize(
    ("settings", "word"), [({"protocol": "UDP"}, "UDP"), ({"target_bitrate": 1e6}, "--bitrate")]
)
def test_a_run_that_did_not_fill_the_link_is_doubted_and_yields_to_one_that_did(settings, word):
    alone = converted(run(1, **settings))
    assert "links[0].bandwidth" in alone.assumed
    assert warned(alone, word)
    assert links(converted(run(1, **settings), run(90)).data)["a", "b"] == 90


def test_udp_from_an_early_release_has_its_loss_taken_off():
    early = run(0, protocol="UDP") | {"end": {"sum": {"bits_per_second": 10e6, "lost_percent": 25}}}
    assert links(converted(early).data)["a", "b"] == 7.5


@pytest.mark.parametrize(
    ("settings", "is_assumed"),
    [
        ({"fqrate": 50e6}, True),
        ({"fqrate": 25e6, "num_streams": 2}, True),
        ({"fqrate": 50e6, "target_bitrate": 900e6}, True),
        ({"fqrate": 500e6}, False),
        ({"fqrate": 0}, False),
    ],
)
def test_a_run_that_reached_its_fq_rate_is_assumed(settings, is_assumed):
    result = converted(run(48, **settings), run(20, reverse=1), slots=2)
    assert result.assumed == ["links[0].bandwidth"] * is_assumed
