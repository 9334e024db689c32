"""The planner's commands as functions."""

from anabranch.model.errors import InputError, suggest
from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.plan import Plan
from anabranch.planning.optimal import optimal

STRATEGIES = ("optimal",)


def plan(
    pipeline: Pipeline, network: Network, *, strategy: str = "optimal", time_limit: float = 10.0
) -> Plan:
    """Place the pipeline's operators so that it sustains the most input.

    After `time_limit` seconds it returns the best placement found, with `optimal` false.
    Raises `InputError` or `NoPlacementError`.
    """
    if strategy not in STRATEGIES:
        raise InputError(f"unknown strategy {strategy!r}. {suggest(strategy, STRATEGIES)}")
    return optimal(pipeline, network, time_limit)
