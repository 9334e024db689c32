from anabranch import Flow, connectors

flow = Flow("wordcount")
(
    flow.source("read", connectors.Lines("LICENSE"))
    .flat_map("split", str.split)
    .key_by(str.lower)
    .count("count")
    .sink("write", connectors.JsonLines("counts.jsonl"))
)
