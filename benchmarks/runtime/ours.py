"""Arguments: WORK INPUT OUTPUT."""

import sys

from work import first, second, third

from anabranch import Flow, connectors

work, source, sink = sys.argv[1:]
flow = Flow(work)
stream = flow.source("read", connectors.Lines(source))
if work == "words":
    stream = stream.flat_map("split", str.split).key_by(str.lower).count("count")
else:
    for step in (first, second, third):
        stream = stream.map(step.__name__, step, fuse=work == "fused")
stream.sink("write", connectors.Lines(sink), fuse=work != "hops")
