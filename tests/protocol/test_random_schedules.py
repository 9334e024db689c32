from collections import Counter
from dataclasses import replace

import pytest

from anabranch.scaling.membership import ProtocolError
from anabranch.scaling.policy import Scaling
from anabranch.simulation.guards import GUARDS
from anabranch.simulation.rig import DIAMOND, MERGE, Rig, ViolationError, chain
from anabranch.simulation.schedules import Schedule


def actions_of(rig, seeds):
    actions = Counter()
    for seed in seeds:
        schedule = Schedule(replace(rig, records=[3, 20, 100][seed % 3]), seed)
        schedule.run()
        actions += schedule.actions
    return actions


@pytest.mark.parametrize(
    "graph", [chain(*"abc"), DIAMOND, MERGE], ids=["chain", "diamond", "merge"]
)
@pytest.mark.parametrize("most", [None, 3])
@pytest.mark.parametrize("scaling", [None, Scaling()], ids=["told", "lookahead"])
def test_no_invariant_fails(graph, most, scaling):
    actions = actions_of(Rig(graph, 0, most, scaling=scaling), range(60))
    assert min(actions["duplications"], actions["deletions"]) > 150


def test_a_seed_replays_its_schedule():
    rig = Rig(DIAMOND, 0)
    assert actions_of(rig, [2]) == actions_of(rig, [2]) != actions_of(rig, [5])


@pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.rule)
def test_random_schedules_notice_a_missing_guard(guard):
    with pytest.raises((ViolationError, ProtocolError)):
        actions_of(replace(guard.taken_out().rig, graph=chain(*"abc")), range(1000))
