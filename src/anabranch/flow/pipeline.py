"""The pipeline that a flow amounts to, for the planner."""

from collections.abc import Mapping
from dataclasses import replace

from anabranch.flow.stages import Stage, StreamEdge
from anabranch.flow.step import Step
from anabranch.model.errors import InputError, KeyPath, Origin, suggest
from anabranch.model.pipeline import Input, Operator, Pipeline

# The part of a stream that is taken to fail or be late.
_TURNED_AWAY = 0.001
_ATTRIBUTES = {
    "record_size": ["record_bits"],
    "startup": ["startup_seconds"],
    "pin": ["pin", "pin_counts", "on_each"],
    "on_each": ["pin", "pin_counts", "on_each", "replicas"],
}


def pipeline_of(name: str, stages: Mapping[str, Stage], measured: Pipeline | None) -> Pipeline:
    """`measured` supplies figures by step name; what the flow itself states wins."""
    steps = {step.name: step for stage in stages.values() for step in stage.steps}
    for known in measured.operators if measured else ():
        if measured and known not in steps:
            problem = f"the flow has no step {known!r}. {suggest(known, steps)}"
            raise measured.error(known, problem=problem)
    figures = {step.name: _figures(step, measured) for step in steps.values()}
    # An operator's figure in a file is that of its fused steps too, unless it lists them.
    listed = measured.operators if measured else {}
    included = {
        step.name
        for stage in stages.values()
        if stage.in_edges and stage.name in listed and "selectivity" not in stage.steps[0].stated
        for step in stage.steps[1:]
        if step.name not in listed and listed[stage.name].selectivity != 1
    }
    # Bytes that each step emits for a byte into its operator.
    gain: dict[str, float] = {}
    for step in steps.values():
        own = 1.0 if step.name in included else figures[step.name].selectivity
        gain[step.name] = own * (gain[step.feeds[0].step] if step.fuse else 1)
    operators: dict[str, Operator] = {}
    for stage in stages.values():
        emitting = [edge.feed.step for edge in stage.out_edges] or [stage.name]
        widest = max(emitting, key=gain.__getitem__)
        inputs = tuple(
            Input(
                sender,
                edge.grouping,
                _fraction(measured, sender, edge)
                * (gain[edge.feed.step] / (operators[sender].selectivity or 1)),
            )
            for sender, edge in stage.in_edges
        )
        operators[stage.name] = replace(
            figures[stage.name],
            inputs=inputs,
            selectivity=gain[widest],
            record_bits=figures[widest].record_bits or figures[stage.name].record_bits,
        )
    return Pipeline(name, operators, _FlowOrigin(name, steps, measured))


def _figures(step: Step, measured: Pipeline | None) -> Operator:
    if not measured or step.name not in measured.operators:
        return step.operator
    base = measured.operators[step.name]
    stated = {
        a: getattr(step.operator, a) for key in step.stated for a in _ATTRIBUTES.get(key, [key])
    }
    if step.operator.replicas:
        # Exact counts in the file would overrule the flow's own number.
        nodes = (*base.pin, *base.pin_counts, *filter(None, [base.on_each]))
        base = replace(
            base, replicas=step.operator.replicas, pin=nodes, pin_counts={}, on_each=None
        )
    return replace(base, **stated)


def _fraction(measured: Pipeline | None, sender: str, edge: StreamEdge) -> float:
    reader = edge.reader.name
    inputs = measured.operators[reader].inputs if measured and reader in measured.operators else ()
    stated = (stream.fraction for stream in inputs if stream.sender in (sender, edge.feed.step))
    return next(stated, _TURNED_AWAY if edge.feed.side else 1.0)


class _FlowOrigin(Origin):
    """Points at the call that stated a key, or else at the pipeline file that did."""

    def __init__(self, name: str, steps: Mapping[str, Step], measured: Pipeline | None) -> None:
        super().__init__(name)
        self._steps, self._measured = steps, measured

    def error(self, path: KeyPath, problem: str) -> InputError:
        step = self._steps[str(path[1])]
        in_file = self._measured and step.name in self._measured.operators
        if self._measured and in_file and not step.stated.keys() & path[2:3]:
            return self._measured.origin.error(path, problem)
        return step.origin.error(path[1:], problem)
