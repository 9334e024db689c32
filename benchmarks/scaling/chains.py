"""The pipeline that all these benchmarks scale."""

from anabranch import load_pipeline
from anabranch.model.trace import Trace
from anabranch.simulation.experiment import Experiment

C = 500


def chain(names, startup="1 s"):
    operators, sender = {"in": {}}, "in"
    for name in names:
        step = {"replicas": [1, 1000], "capacity": f"{C} records/s", "startup": startup}
        operators[name], sender = {"inputs": [sender], **step}, name
    return load_pipeline({"operators": operators})


def trace_of(*rows):
    """From rows of seconds and a load in units of C."""
    return Trace(*zip(*((time, load * C) for time, load in rows), strict=True))


def as_published(policy):
    """The slides' queues have no bound. Credit would hide the load from their rule."""
    return {"backpressure": policy != "probabilistic"}


def play(names, trace, policy, **options):
    result = Experiment(chain(names), {"in": trace}, policy, **options).run()
    if result.lost or result.duplicated:
        raise SystemExit(f"{policy}: {result.lost} lost, {result.duplicated} duplicated")
    return result
