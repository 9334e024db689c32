"""The `optimal` strategy."""

import math
import time
from dataclasses import replace

from anabranch.model.errors import NoPlacementError, counted, listing
from anabranch.model.loads import evaluate
from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.plan import Plan
from anabranch.model.rules import allowances
from anabranch.model.units import format_duration
from anabranch.planning.climb import OutOfTimeError
from anabranch.planning.question import Limits, Question
from anabranch.planning.shortage import check_room
from anabranch.planning.sizing import Sizing


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search, with the best plan found until then."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan


def optimal(pipeline: Pipeline, network: Network, time_limit: float) -> Plan:
    began = time.perf_counter()
    allowed = allowances(pipeline, network)
    check_room(pipeline, network, allowed)
    question = Question(pipeline, network, allowed)
    sizing = Sizing(question, Limits(), began + time_limit)
    interrupted = False
    try:
        sizing.maximise()
    except OutOfTimeError:
        if not sizing.found:
            raise NoPlacementError(
                f"none was found within {format_duration(time_limit)}, though one may exist. "
                "Raise the time limit."
            ) from None
    except KeyboardInterrupt:
        if not sizing.found:
            raise
        interrupted = True
    seconds = time.perf_counter() - began
    if not sizing.found:
        raise NoPlacementError(_why_none(question))
    placement = question.placement(sizing.found.counts, sizing.found.units)
    evaluation = evaluate(pipeline, network, placement)
    upper = evaluation.mst_bps if sizing.is_proved else sizing.upper
    plan = Plan(
        placement, upper, sizing.is_proved, "optimal", seconds, pipeline, network, evaluation
    )
    if interrupted:
        raise Interrupted(plan)
    return plan


def _why_none(question: Question) -> str:
    """Tell a network that does not connect the replicas from one that cannot hold them."""
    pipeline = question.pipeline
    connected = replace(question.network, default_bps=math.inf)
    relaxed = Question(pipeline, connected, question.allowances)
    if found := Sizing(relaxed, Limits(), math.inf).reach(0, effort=200):
        loads = evaluate(
            pipeline, question.network, relaxed.placement(found.counts, found.units)
        ).loads
        (sender, reader), (here, there) = next(iter(loads[0].streams)), loads[0].names
        return (
            "every placement needs a route that the network lacks; for example, "
            f"{sender!r} on {here} cannot reach {reader!r} on {there}. "
            "Add links, or a default_bandwidth."
        )
    tied = [
        f"{_sized(question, stream.sender)} and {_sized(question, name)}"
        for name, operator in pipeline.operators.items()
        for stream in operator.inputs
        if stream.grouping == "local"
    ]
    if tied:
        return (
            "a 'local' reader must lie on its sender's nodes in the same proportions, and no "
            f"placement does that for {listing(tied)} within the pins and slots. Give the reader a "
            "multiple of its sender's replicas, or add slots on those nodes."
        )
    return (
        "the totals suffice, but the replicas cannot be packed onto the nodes within their slots, "
        "pins and resources all at once. Add a node, or loosen one of them."
    )


def _sized(question: Question, operator: str) -> str:
    least, most = question.counts[operator]
    size = f"{least} to {most} replicas" if least < most else counted(least, "replica")
    return f"{operator!r} ({size})"
