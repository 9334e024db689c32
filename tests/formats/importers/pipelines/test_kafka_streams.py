import pytest
from support.conversions import converted, refusal, stated, streams, warned
from support.other_tools import DESCRIPTION

from anabranch import load_network, load_pipeline, plan

pytestmark = pytest.mark.usefixtures("folder")

CHAIN = [("lines", "sub-topology-0"), ("sub-topology-0", "words"), ("words", "sub-topology-1")]


@pytest.mark.parametrize(
    "text",
    [
        DESCRIPTION,
        "".join(f"\x1b[32mapp-1 |\x1b[0m {line}\x1b[0m\n" for line in DESCRIPTION.splitlines()),
        '{"message": "' + DESCRIPTION.replace("\n", "\\n") + '"}',
    ],
)
def test_sub_topologies_meet_at_topics(text):
    result = converted(text)
    assert list(streams(result)) == CHAIN
    assert warned(result, "--broker NODE")
    assert warned(result, "changelog", "totals")


def test_traffic_between_neighbours_still_crosses_the_brokers_link():
    pins = {"sub-topology-0": "app", "sub-topology-1": "app"}
    result = converted(DESCRIPTION, broker="kafka", pin=pins)
    assert stated(result, "pin") == pins | {"lines": "kafka", "words": "kafka"}
    nodes = {"kafka": {"slots": 2}, "app": {"slots": 2}}
    network = load_network({"nodes": nodes, "default_bandwidth": "10 Mbit/s"})
    assert plan(load_pipeline(result.data), network).mst_bps == pytest.approx(5e6)


def test_global_stores_patterns_and_chosen_topics():
    result = converted(
        DESCRIPTION.replace("[lines]", "wor.*")
        + "    Sink: any (extractor class: a.Router$$Lambda$1@7)\n"
        + "  Sub-topology: 2 for global store (will not generate tasks)\n"
        + "    Source: table (topics: [rates])\n"
    )
    assert streams(result)["rates", "global-store-2"] == "broadcast"
    assert ("sub-topology-1", "topics chosen by sub-topology-1") in streams(result)
    assert warned(result, "the pattern wor.*", "words")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DESCRIPTION * 2, "in:15: 'Sub-topology: 0' comes again"),
        (DESCRIPTION.replace(" (topic: ", "\n(topic: "), "in:5: 'Sink: out' lacks its '(topic"),
        (DESCRIPTION + "  Sub-topology: 2\n", "sub-topology-2 has no 'Source:' line"),
        (DESCRIPTION.replace("[lines]", "[lines, words]"), "sub-topology-0 -> words -> sub-topology-0"),
    ],
)  # fmt: skip
def test_refusals(text, message):
    assert message in refusal(text)
