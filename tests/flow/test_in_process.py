import pytest

from anabranch import Flow, InputError, collect, connectors

OUT = connectors.Lines("never-written")


def test_collect_takes_records_for_a_source_that_never_ends():
    flow = Flow("test")
    flow.source("in", connectors.Lines("absent", follow=True)).map("up", str.upper).sink("out", OUT)
    assert collect(flow, inputs={"in": "ab"}) == {"out": ["A", "B"]}
    with pytest.raises(InputError, match="it never ends"):
        collect(flow)
    with pytest.raises(InputError, match="no source 'inn'"):
        collect(flow, inputs={"inn": []})
