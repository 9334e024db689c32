"""Suspended with sliding windows open, and with `Window` as a key and as a value in state."""

from pathlib import Path

from anabranch import Flow, connectors

flow = Flow("windows")
lines = connectors.Lines("in.txt", follow=Path("follow").exists())
keyed = flow.source("read", lines, event_time=int).map("parse", int).key_by(lambda n: n % 3)
sums = keyed.window("sum", 0, lambda total, n: total + n, size=20, every=10)
sums.sink("sums", connectors.JsonLines("sums.jsonl"))

by_window = sums.key_by(lambda closed: closed[1])
totals = by_window.fold("total", 0, lambda total, closed: total + closed[2])
named = totals.map("name", lambda total: [total[0].start, total[0].end, total[1]])
named.sink("totals", connectors.JsonLines("totals.jsonl"))

by_key = sums.key_by(lambda closed: closed[0])
seen = by_key.fold("seen", list, lambda windows, closed: [*windows, closed[1]])
starts = seen.map("starts", lambda one: [one[0], sorted(window.start for window in one[1])])
starts.sink("windows", connectors.JsonLines("windows.jsonl"))
