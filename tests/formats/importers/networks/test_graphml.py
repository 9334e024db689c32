import pytest
from support.conversions import converted, links, refusal, warned
from support.other_tools import graphml

pytestmark = pytest.mark.usefixtures("folder")


PAIR = graphml(["Zürich", "NO"], [(0, 1, 1e7)])


@pytest.mark.parametrize(
    "content",
    [
        PAIR,
        PAIR.replace("utf-8", "utf-16").encode("utf-16"),
        PAIR.replace("utf-8", "ISO-8859-1").encode("latin-1"),
        PAIR.replace("node id", "node\xa0id"),
        PAIR.replace("LinkSpeedRaw", "bandwidth").replace("10000000.0", "10 Mbit/s"),
        graphml(["Zürich", "NO"], [(0, 1, None)]).replace('Raw"/>', 'Raw"><default>1e7</default></key>'),
    ],
)  # fmt: skip
def test_a_link_goes_both_ways(content):
    assert links(converted(content).data) == {("Zürich", "NO"): 10, ("NO", "Zürich"): 10}


def test_a_directed_link_goes_one_way():
    assert links(converted(graphml("ab", [(1, 0, 1e6)], "directed")).data) == {("b", "a"): 1}


def test_the_zoos_other_attributes():
    text = PAIR.replace("LinkSpeedRaw", "LinkSpeed").replace("10000000.0", '2.5</data><data key="LinkSpeedUnits">G')  # fmt: skip
    text = text.replace("Zürich", 'Zürich</data><data key="hyperedge">1')
    result = converted(text.replace(">NO", '>NO</data><data key="Internal">0'), slots=2)
    assert result.data["nodes"] == {"Zürich": {"slots": 0}, "NO": {"slots": 2, "labels": ["external"]}}  # fmt: skip
    assert links(result.data)["NO", "Zürich"] == 2500


def test_parallel_links_add_up_and_repeated_labels_stay_apart():
    result = converted(graphml(["a", "a", "a 2"], [(0, 1, 1e6), (1, 0, 2e6), (1, 2, 5e6)]))
    assert list(result.data["nodes"]) == ["a", "a 3", "a 2"]
    assert links(result.data)["a", "a 3"] == 3
    assert warned(result, "parallel links of a - a 3")
    assert warned(result, "labels 'a'")


def test_a_missing_speed_is_named_until_a_default_is_given():
    text = graphml("abc", [(0, 1, 1e6), (1, 2, None)])
    bare, filled = converted(text), converted(text, default_bandwidth="7 Mbit/s", slots=1)
    assert warned(bare, "no speed: b - c", "--default-bandwidth")
    assert warned(bare, "2 disconnected parts", "to: c")
    assert (links(filled.data)["c", "b"], filled.assumed) == (7, ["links[1].bandwidth"])
    assert not warned(filled, "disconnected")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (graphml("ab", [(0, 1, None)]), "it has only 1 link with no speed: a - b"),
        (graphml("ab", [(0, 5, 1)]), "an edge ends at '5', which is no node's id"),
        (graphml("ab", [(0, 1, "fast")]), "a - b: LinkSpeedRaw: 'fast' is not a number"),
        (PAIR.replace("</node>", "", 1), "in:9: this is not valid XML: mismatched tag"),
        (PAIR.replace("<graphml", '<!DOCTYPE g [<!ENTITY a "b">]><graphml'), "XML entities"),
    ],
)
def test_refusals(text, message):
    assert message in refusal(text)
