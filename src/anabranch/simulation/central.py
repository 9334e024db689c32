"""Models of three central autoscalers, from their published rules. They are not the products.

Each is given exact rates and capacities, which the real ones must estimate. They resize an
operator through the same protocol as the other policies, so only the decisions differ.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from anabranch.model.pipeline import Pipeline
from anabranch.model.trace import Trace
from anabranch.protocol.events import Scale
from anabranch.protocol.membership import Phase
from anabranch.simulation.costs import needs_of
from anabranch.simulation.operators import size_range
from anabranch.simulation.simulator import Simulator

_RECONCILE_SECONDS = 0.25
_STAYING = (Phase.WAITING, Phase.ACTIVE, Phase.SPAWNING, Phase.ANNOUNCING)


@dataclass(frozen=True)
class Reading:
    """One operator's metrics. Work is counted in replicas that it keeps fully busy."""

    size: int
    offered: float
    """The mean over the rule's window."""
    lag: float
    """Replica-seconds of work that wait at the sources."""
    busy: float
    """The mean since the last reading."""


@dataclass(frozen=True, kw_only=True)
class CentralPolicy(ABC):
    interval: float
    target_load: float
    window: float = 0.0
    """What metrics are averaged over, if that is longer than the interval."""
    settle: float = 0.0
    """After an action, no other for this long."""
    restart: float = 0.0
    """How long the whole job stops at each action."""
    hold: float = 0.0
    """It shrinks no further than the highest size that it recommended over this long."""
    grace: float = 0.0
    """It does not shrink this soon after growing."""

    @abstractmethod
    def size(self, reading: Reading) -> int: ...


class Ds2(CentralPolicy):
    """Kalavri et al., OSDI 2018: the target rate over the true rate of one replica."""

    def size(self, reading: Reading) -> int:
        return _up(reading.offered / self.target_load)


class Hpa(CentralPolicy):
    """Kubernetes' HorizontalPodAutoscaler, on utilisation, with its default scale-up limit."""

    def size(self, reading: Reading) -> int:
        size, wanted = reading.size, reading.busy / self.target_load
        return size if abs(wanted / size - 1) <= 0.1 else min(_up(wanted), max(size + 4, 2 * size))


@dataclass(frozen=True, kw_only=True)
class Flink(CentralPolicy):
    """The autoscaler of the Flink Kubernetes operator."""

    catch_up: float
    boundary: float
    expected_restart: float
    most_shrinking: float = 0.6

    def size(self, reading: Reading) -> int:
        def needed(load: float, restart: float) -> float:
            backlog = reading.lag + reading.offered * restart
            return backlog / self.catch_up + reading.offered / min(max(load, 1e-9), 1)

        least = needed(self.target_load + self.boundary, 0)
        most = needed(self.target_load - self.boundary, self.expected_restart)
        if least <= reading.size <= most:
            return reading.size
        wanted = needed(self.target_load, self.expected_restart)
        return _up(max(wanted, reading.size * (1 - self.most_shrinking)))


def central_policy(name: str, period: float, target_load: float, restart: float) -> CentralPolicy:
    """The published rule, deciding every period."""
    if name == "ds2":
        return Ds2(interval=period, target_load=target_load, restart=restart)
    if name == "hpa":
        return Hpa(interval=period, target_load=target_load, restart=restart, hold=300)
    return Flink(
        interval=period,
        target_load=target_load,
        restart=restart,
        catch_up=max(30 * period, 6 * restart),
        boundary=0.1,
        expected_restart=restart,
    )


CENTRAL_POLICIES = ("ds2", "hpa", "flink")


class Controller:
    def __init__(
        self,
        rule: CentralPolicy,
        simulator: Simulator,
        pipeline: Pipeline,
        traces: Mapping[str, Trace],
    ) -> None:
        self._rule, self._simulator, self._pipeline, self._traces = (
            rule,
            simulator,
            pipeline,
            traces,
        )
        self._sizes = {name: len(simulator.actors[name]) for name in pipeline.operators}
        self._scaling = [name for name in self._sizes if simulator.parts[name].spec.scales]
        self._advice: dict[str, deque[tuple[float, int]]] = {
            name: deque([(0.0, self._sizes[name])]) for name in self._scaling
        }
        self._busy_seconds: dict[int, float] = {}
        self._grew_at = dict.fromkeys(self._scaling, -math.inf)
        self._calm_at = 0.0
        simulator.every(rule.interval, self._decide)
        simulator.every(_RECONCILE_SECONDS, self._reconcile)

    def _decide(self) -> None:
        rule, simulator, now = self._rule, self._simulator, self._simulator.now
        simulator.counters.control_messages += sum(
            len(simulator.actors[name]) for name in self._sizes
        )
        readings = self._read()
        if now < self._calm_at + rule.window:
            return
        sizes = {name: self._size(name, readings[name]) for name in self._scaling}
        if any(size != self._sizes[name] for name, size in sizes.items()):
            self._sizes |= sizes
            self._calm_at = now + rule.restart + rule.settle
            simulator.pause(rule.restart)
            self._reconcile()

    def _read(self) -> dict[str, Reading]:
        simulator, now = self._simulator, self._simulator.now
        since = now - max(self._rule.window, self._rule.interval)
        rates = {name: trace.mean(since, now) for name, trace in self._traces.items()}
        waiting = {
            name: sum(source.due(now) for source in simulator.sources if source.part.trace is trace)
            for name, trace in self._traces.items()
        }
        offered = needs_of(self._pipeline, rates, self._sizes)
        lag = needs_of(self._pipeline, waiting, self._sizes)
        before, self._busy_seconds = self._busy_seconds, {}
        readings = {}
        for name in self._scaling:
            actors = simulator.actors[name]
            for id, actor in actors.items():
                self._busy_seconds[id] = actor.busy_seconds - max(0.0, actor.busy_until - now)
            busy = sum(self._busy_seconds[id] - before.get(id, 0.0) for id in actors)
            speed = sum(actor.speed for actor in actors.values()) / len(actors) if actors else 1
            readings[name] = Reading(
                self._sizes[name],
                offered[name].replicas / speed,
                lag[name].replicas / speed,
                busy / self._rule.interval,
            )
        return readings

    def _size(self, name: str, reading: Reading) -> int:
        rule, now, advice = self._rule, self._simulator.now, self._advice[name]
        least, most = size_range(self._pipeline.operators[name])
        size = min(max(rule.size(reading), least), most)
        advice.append((now, size))
        while advice[0][0] <= now - rule.hold and len(advice) > 1:
            advice.popleft()
        if size > reading.size:
            self._grew_at[name] = now
            return size
        if now < self._grew_at[name] + rule.grace:
            return reading.size
        return min(reading.size, max(past for _, past in advice))

    def _reconcile(self) -> None:
        simulator = self._simulator
        for name in self._scaling:
            staying = [
                one for one in simulator.actors[name].values() if one.replica.phase in _STAYING
            ]
            missing = self._sizes[name] - len(staying)
            for actor in (staying if missing > 0 else reversed(staying)) if missing else ():
                membership = actor.replica.membership
                change = min(missing, membership.permits or 0) if missing > 0 else max(missing, -1)
                if change and membership.phase is Phase.ACTIVE:
                    simulator.handle(actor, Scale(change))
                    if membership.phase is not Phase.ACTIVE:
                        simulator.counters.control_messages += 1
                        missing -= change


def _up(replicas: float) -> int:
    return math.ceil(replicas - 1e-9)
