"""Which replicas start in one process, so that records pass between them with no transfer."""

from collections.abc import Mapping

from anabranch.flow.connector import NetworkSink
from anabranch.flow.stages import Stage, steps_of_kind
from anabranch.flow.step import Step
from anabranch.protocol.operator_spec import OperatorSpec


def shared_processes(
    stages: Mapping[str, Stage], specs: Mapping[str, OperatorSpec]
) -> list[list[str]]:
    """The operators of each such process, senders first."""
    process_of: dict[str, list[str]] = {}
    sinks = sum(not step.inputs[0].side for step in steps_of_kind(stages, "sink").values())
    for name, stage in stages.items():
        # A sink that waits for each answer of its server would delay the other sinks' records.
        if not _may_share(stage, specs[name]) or (sinks > 1 and any(map(_blocks, stage.steps))):
            continue
        node = specs[name].initial_replicas[0].node
        choices = (
            process
            for sender, _ in stage.in_edges
            if (process := process_of.get(sender))
            and specs[sender].initial_replicas[0].node == node
            and sum(_may_stay_slow(stages[one]) for one in (*process, name)) <= 1
        )
        process_of[name] = [] if stage.steps[0].refuses_fusion else next(choices, [])
        process_of[name].append(name)
    return [own for name, own in process_of.items() if own[0] == name and len(own) > 1]


def _may_share(stage: Stage, spec: OperatorSpec) -> bool:
    first = stage.steps[0]
    return (
        len(spec.initial_replicas) == 1
        and (spec.scales or stage.has_connector)
        and "replicas" not in first.stated
        and not (first.lookahead or first.is_on_disk)
        # A lookup's first replica saves the table for all of them, so it must never move.
        and not stage.table_senders
        # What a setup has loaded, such as a model on a GPU, would stay behind after a move.
        and not any(step.setup for step in stage.steps)
    )


def _blocks(step: Step) -> bool:
    return step.kind == "sink" and isinstance(step.action, NetworkSink) and step.action.blocks


def _may_stay_slow(stage: Stage) -> bool:
    """A connector cannot move, so two that run users' code would take turns for good."""
    return stage.has_connector and not all(step.is_own_connector for step in stage.steps)
