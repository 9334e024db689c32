import pytest
from support.conversions import converted, links, refusal, warned

pytestmark = pytest.mark.usefixtures("folder")

PAIRS = "from,to,bandwidth_mbps\na,b,10.5\nb,a,1500\n"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (PAIRS, {}),
        (PAIRS.replace(",", "\t").encode("utf-16"), {}),
        (f"```csv\n{PAIRS}```\n", {}),
        ("May\n\nSource;Target;Rate (Mbit/s)\r\na;b;10,5\r\n\r\nb ; a;1.500\r\n", {}),
        ("| src | dst | bw |\n|---|---|---|\n| a | b | 10.5 Mbps |\n| b | a | 1.5 Gbit/s |\n", {}),
        ("dst,src,throughput,unit\nb,a,10.5,Mbit/s\na,b,187.5,MB/s\n", {}),
        ("src,dst,rate_sent,rate_received\na,b,99,10.5\nb,a,1600,1500\n", {"unit": "Mbit/s"}),
        ("from,to,day,night\na,b,1,10.5\nb,a,2,1500\n", {"unit": "Mbit/s", "column": "night"}),
        ("a,b,10.5\nb,a,1500\n", {"unit": "Mbit/s"}),
        ("Mbit/s,a,b\na,,10.5\nb,1500,\n", {}),
        ("Measured in Gbit/s\n,a,b\na,-,0.0105\nb,1.5,-\n", {}),
        (",a,b\na,0,10.5\nb,1500,0\n", {"unit": "Mbit/s"}),
    ],
)
def test_layouts_and_units(text, options):
    assert links(converted(text, **options).data) == {("a", "b"): 10.5, ("b", "a"): 1500}


def test_a_triangle_stands_for_both_directions_but_a_gap_is_no_link():
    triangle = "Mbit/s,a,b,c\na,,1,2\nb,,,3\nc,,,\n"
    assert len(links(converted(triangle).data)) == 6
    assert set(links(converted(triangle.replace("c,,,", "c,4,,")).data)) == {
        ("a", "b"), ("a", "c"), ("b", "c"), ("c", "a"),
    }  # fmt: skip


@pytest.mark.parametrize("failed", ["0,ok", "timeout,ok", ",ok", "-1,ok", "#DIV/0!,ok", "7,failed"])
def test_repeats_give_their_median_without_the_failures(failed):
    result = converted(f"from,to,Mbit/s,status\na,b,10,ok\na,b,{failed}\na,b,90,0\na,b,20,ok\n")
    assert links(result.data)["a", "b"] == 20
    assert warned(result, "left out in:3: a -> b")


def test_a_matrix_may_name_a_node_with_a_number():
    assert links(converted("Mbit/s,a,7\na,,1\n7,2,\n").data) == {("a", "7"): 1, ("7", "a"): 2}


def test_a_matrix_with_a_row_of_totals_gets_a_warning():
    assert warned(converted("Mbit/s,a,b\na,,1\nb,2,\nTotal,2,1\n"), "but not both: Total")


def test_a_way_back_that_failed_is_not_assumed():
    assert links(converted(PAIRS.replace("1500", "refused")).data) == {("a", "b"): 10.5}


@pytest.mark.parametrize(("heading", "latency"), [("delay_ms", "8 ms"), ("RTT (ms)", "4 ms"), ("delay", None)])  # fmt: skip
def test_latency_is_one_way_and_needs_a_unit(heading, latency):
    result = converted(f"from,to,Mbit/s,{heading}\na,b,10,8\n")
    assert result.data["links"][0].get("latency") == latency
    assert warned(result, "left out the latency") == (latency is None)


def test_names_keep_their_joiners_and_lookalikes_are_pointed_out():
    name = "پیش\u200cبینی"
    assert list(converted(f"from,to,Mbit/s\n{name},no,1\n").data["nodes"]) == [name, "no"]
    assert warned(converted(PAIRS.replace("b,a", "b,A")), "'a', 'A'", "--rename")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PAIRS.replace("_mbps", ""), {}, "in:2: '10.5' has no unit, and neither has its heading"),
        (PAIRS.replace("_mbps", " mb/s"), {}, "may mean bits or bytes"),
        (PAIRS, {"unit": "Gbit/s"}, "in:1: 'bandwidth_mbps' disagrees with --unit"),
        (PAIRS.replace("10.5", "10,5"), {}, "in:2: the row has 4 values for 3 columns"),
        (PAIRS.replace("10.5", '"1,500"'), {}, "in:2: '1,500' is ambiguous"),
        (PAIRS.replace("10.5", "-10"), {}, "in:2: '-10' is negative"),
        ("from,to,day,night\na,b,1,2\n", {}, "Name it with --column"),
        ("Mbit/s,x,y\na,1,2\nb,3,4\n", {"unit": "Mbit/s"}, "A table needs the columns from, to"),
        (PAIRS, {"rename": {"c": "d"}}, "--rename: 'c' is not a node"),
    ],
)
def test_refusals(text, options, message):
    assert message in refusal(text, **options)
