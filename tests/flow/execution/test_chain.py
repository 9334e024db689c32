from pathlib import Path

import pytest

from anabranch import Flow, RunError, connectors
from anabranch.flow.execution.chain import OperatorChain
from anabranch.flow.stages import stages_of

FILE = connectors.Lines("any.txt")


def chain_of(build):
    flow = Flow("test")
    build(flow.source("in", FILE).map("first", lambda record: record)).sink("out", FILE)
    return OperatorChain(stages_of(flow)["first"])


def fail_on_3(record):
    if record == 3:
        raise ValueError("three")
    return [record]


def stop_on_3(record):
    return next(iter([] if record == 3 else [[record]]))


def yield_then_fail(record):
    yield from fail_on_3(record)


@pytest.mark.parametrize("records", [[3, 4, 5], [1, 2, 3, 4], [1, 2, 3]])
@pytest.mark.parametrize(
    ("build", "culprit"),
    [
        (lambda s: s.map("bad", fail_on_3, fuse=True), "step 'bad'"),
        (lambda s: s.filter("bad", fail_on_3, fuse=True), "step 'bad'"),
        (lambda s: s.flat_map("bad", yield_then_fail, fuse=True), "step 'bad'"),
        (lambda s: s.map("bad", stop_on_3, fuse=True), "step 'bad'"),
        (lambda s: s.key_by(lambda r: fail_on_3(r)[0]).count("c"), "key_by before step 'c'"),
        (lambda s: s.key_by(lambda r: [] if r == 3 else r).count("c"), "key_by before step 'c'"),
    ],
)
def test_a_failure_names_the_step_and_the_very_record(build, culprit, records):
    with pytest.raises(RunError, match=f"^{culprit} failed on the record 3:\n") as caught:
        chain_of(build).process([records])
    assert "anabranch/flow" not in str(caught.value)


def test_a_fused_step_that_changes_its_record_does_not_affect_other_readers():
    def build(stream):
        stream.sink("untouched", FILE)
        return stream.map("change", lambda record: record.update(seen=True) or record, fuse=True)

    assert chain_of(build).process([[{}]])[1] == [[{}], [{"seen": True}]]


def test_what_setup_made_is_released_at_the_end(folder):
    class Log(list):
        def __del__(self):
            Path("log").write_text(str(self))

    chain = chain_of(lambda s: s.map("log", Log.append, setup=Log, fuse=True))
    chain.process([[1, 2]])
    chain.release()
    assert Path("log").read_text() == "[1, 2]"
