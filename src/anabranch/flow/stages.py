"""A flow as operators: each is one step, with the steps that are fused into it."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from anabranch.flow.builder import Flow, steps_of
from anabranch.flow.execution.event_time import steps_with_timestamps
from anabranch.flow.step import Step, StepInput
from anabranch.model.errors import InputError
from anabranch.model.pipeline import Grouping


@dataclass(frozen=True)
class StreamEdge:
    """A stream that leaves an operator."""

    feed: StepInput
    reader: Step

    @property
    def grouping(self) -> Grouping:
        return "key" if self.feed.key else self.reader.grouping


@dataclass(frozen=True)
class Stage:
    steps: list[Step]
    """The first names the operator and takes its input."""
    out_edges: list[StreamEdge] = field(default_factory=list)
    in_edges: list[tuple[str, StreamEdge]] = field(default_factory=list)
    """Each with the operator that it leaves."""
    taking_timestamps: Set[str] = frozenset()
    emitting_timestamps: Set[str] = frozenset()
    """The flow's steps whose records carry their event time."""

    @property
    def name(self) -> str:
        return self.steps[0].name

    @property
    def upstream(self) -> set[str]:
        return {sender for sender, _ in self.in_edges}

    @property
    def has_connector(self) -> bool:
        return bool(self.connectors)

    @property
    def connectors(self) -> list[Step]:
        return [step for step in self.steps if step.kind in ("source", "sink")]

    @property
    def is_keyed(self) -> bool:
        return any(edge.grouping == "key" for _, edge in self.in_edges)


def stages_of(flow: Flow) -> dict[str, Stage]:
    """By name, senders first. Raises `InputError` if any records would go nowhere."""
    steps = steps_of(flow)
    if not steps:
        raise InputError(f"the flow {flow.name!r} has no steps. Start with flow.source(...).")
    read = {feed.step for step in steps for feed in step.feeds if not feed.side}
    taking, emitting = steps_with_timestamps(steps)
    home: dict[str, Stage] = {}
    for step in steps:
        if step.kind != "sink" and step.name not in read:
            raise step.error("nothing reads its output. Follow it with a step or a sink.")
        if step.fuse:
            home[step.name] = home[step.feeds[0].step]
            home[step.name].steps.append(step)
            continue
        home[step.name] = Stage([step], [], [], taking, emitting)
        for feed in step.feeds:
            edge, sender = StreamEdge(feed, step), home[feed.step]
            sender.out_edges.append(edge)
            home[step.name].in_edges.append((sender.name, edge))
    return {name: stage for name, stage in home.items() if stage.name == name}


def writes_to_stdout(stages: Mapping[str, Stage]) -> bool:
    steps = (step for stage in stages.values() for step in stage.steps)
    return any(step.kind == "sink" and step.action.uses_stdout for step in steps)
