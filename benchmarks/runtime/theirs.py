"""The same flows in Bytewax. `WORK`, `INPUT` and `OUTPUT` are in the environment."""

import os

import bytewax.operators as op
from bytewax.connectors.files import FileSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from work import first, second, third


class Appender(StatelessSinkPartition):
    """Bytewax's own file sink syncs every batch, which ours is not asked to."""

    def __init__(self, index):
        self.file = open(f"{os.environ['OUTPUT']}.{index}", "w")  # noqa: PTH123, SIM115

    def write_batch(self, items):
        self.file.write("".join([f"{item}\n" for item in items]))

    def close(self):
        self.file.close()


class Output(DynamicSink):
    def build(self, step_id, worker_index, worker_count):
        return Appender(worker_index)


work = os.environ["WORK"]
flow = Dataflow(work)
# Of batches of 1,000 (its default), 20,000 and 200,000, this did best.
stream = op.input("read", flow, FileSource(os.environ["INPUT"], batch_size=20_000))
if work == "words":
    stream = op.count_final("count", op.flat_map("split", stream, str.split), str.lower)
else:
    for step in (first, second, third):
        if work == "hops":
            stream = op.redistribute(f"to_{step.__name__}", stream)
        stream = op.map(step.__name__, stream, step)
op.output("write", stream, Output())
