"""Pipelines for simulations. Loads are in units of `C`, what one replica can take."""

import pytest

from anabranch import load_pipeline
from anabranch.model.trace import Trace
from anabranch.protocol.autoscale.policy import Scaling
from anabranch.simulation.experiment import Experiment

C = 500


def sweep(*values, id=None):
    """A further case of a test, which `make test` leaves to `make test-sweeps`."""
    return pytest.param(*values, id=id, marks=pytest.mark.sweep)


def scaling_step(**keys):
    return {"replicas": [1, 1000], "capacity": f"{C} records/s", **keys}


def chain_of(**steps):
    operators, sender = {"in": {"record_size": "100 B"}}, "in"
    for name, keys in steps.items():
        grouping = keys.get("grouping", "shuffle")
        operators[name] = {key: value for key, value in keys.items() if key != "grouping"}
        operators[name]["inputs"] = [{"from": sender, "grouping": grouping}]
        sender = name
    return load_pipeline({"operators": operators})


def uniform_chain(names="abcde", **keys):
    return chain_of(**{name: scaling_step(**keys) for name in names})


def steps(*rows):
    """From (seconds, load) rows."""
    return [(time, load * C) for time, load in rows]


def experiment(pipeline, *rows, **options):
    trace = Trace(*zip(*steps(*rows), strict=True))
    return Experiment(pipeline, {"in": trace}, options.pop("policy", Scaling()), **options)


def finished(experiment):
    result = experiment.run()
    assert (result.lost, result.duplicated) == (0, 0)
    return result


def sizes(result, operator, start=0, end=float("inf")):
    return [m.replicas[operator] for m in result.timeline if start <= m.time <= end]


def backlogs(result, start=0, end=float("inf")):
    return [m.backlog for m in result.timeline if start <= m.time <= end]


def causes(result, operator):
    return " | ".join(note.cause for note in result.notes if note.operator == operator)
