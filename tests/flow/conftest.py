import pytest

from anabranch import Flow, collect, connectors


@pytest.fixture
def through():
    """Passes records through the steps that `build` adds, and returns what each sink got."""

    def run(build, records, **source):
        flow = Flow("test")
        stream = build(flow.source("in", connectors.Items(records), **source))
        stream.sink("out", connectors.Lines("never-written"))
        return collect(flow)

    return run
