from pathlib import Path

from anabranch import Flow, connectors

flow = Flow("stored")
lines = connectors.Lines("in.txt", follow=Path("follow").exists())
keyed = flow.source("read", lines, event_time=int).map("parse", int).key_by(lambda n: n % 3)
sums = keyed.stateful_map("sum", lambda total, n: ((total or 0) + n,) * 2)
sums.sink("sums", connectors.JsonLines("sums.jsonl"))
keyed.count("count").sink("counts", connectors.JsonLines("counts.jsonl"))
windows = keyed.window("window", 0, lambda total, n: total + n, size=20)
shaped = windows.map("shape", lambda closed: (closed[0], int(closed[1].start), closed[2]))
shaped.sink("windows", connectors.JsonLines("windows.jsonl"))
