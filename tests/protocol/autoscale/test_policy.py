from collections import Counter
from random import Random

import pytest

from anabranch import InputError
from anabranch.protocol.autoscale.meter import LoadMeter
from anabranch.protocol.autoscale.policy import Probabilistic, Scaling
from anabranch.protocol.limits import ReplicaLimits


def decisions(load, count=20_000):
    policy = Probabilistic(Scaling(), Random(1))
    return Counter(policy.decide(load) for _ in range(count))


@pytest.mark.parametrize("load", [0.0, 0.2, 0.6, 0.8, 1.0, 1.5, 4.0])
def test_replicas_together_aim_at_the_target_load(load):
    made = decisions(load)
    replicas_after = 1 + sum(change * count for change, count in made.items()) / made.total()
    assert replicas_after == pytest.approx(load / 0.7, abs=0.02)


@pytest.mark.parametrize("load", [0.61, 0.7, 0.79])
def test_nothing_happens_between_the_thresholds(load):
    assert set(decisions(load, 500)) == {0}


def test_the_slides_three_replicas_at_150_of_100_can_become_seven():
    policy = Probabilistic(Scaling(), Random(1))
    sizes = {3 + sum(policy.decide(150 / 100) for _ in range(3)) for _ in range(200)}
    assert min(sizes) == 6
    assert 7 in sizes


def test_load_counts_work_done_and_waiting():
    meter = LoadMeter(ReplicaLimits())
    assert meter.load(10.0, backlog=0) is None
    meter.note(records=100, seconds=1.0)
    assert meter.load(11.0, backlog=50) == pytest.approx(1.5)
    assert meter.load(12.0, backlog=0) == 0


@pytest.mark.parametrize(
    "settings",
    [{"policy": "fast"}, {"period_seconds": 0}, {"grow_at": 0.5}, {"target_load": float("nan")}],
)
def test_senseless_settings_are_refused(settings):
    with pytest.raises(InputError):
        Scaling(**settings)
