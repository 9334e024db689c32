"""Suspended in the middle of four pipes, each of which holds a different unfinished thing."""

from pathlib import Path

from anabranch import Flow, connectors

# Five records are let through at first, so that the rest of what was read stays in the position.
first = [(0, 50), (0.1, 0), (3600, 0)]
trace = first if Path("follow").exists() else [(0, 1e6), (3600, 1e6)]
sources = {
    "text": connectors.Lines("text.pipe"),
    "json": connectors.Paced(connectors.JsonLines("json.pipe"), trace),
    "table": connectors.Csv("table.pipe"),
    "titled": connectors.Csv("titled.pipe"),
}
flow = Flow("pipes")
for name, source in sources.items():
    flow.source(name, source).sink(f"write-{name}", connectors.JsonLines(f"{name}.jsonl"))
