"""A run's hosts on the nodes of a Ray cluster."""

import contextlib
import math
import os
import socket
import sys
import tempfile
import time
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from anabranch.flow.stages import Stage, writes_to_stdout
from anabranch.model.errors import InputError, RunError
from anabranch.model.network import Network, Node
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import Placement
from anabranch.runtime.clusters.local import Cluster
from anabranch.runtime.clusters.ray.host_actor import DriverEnvironment, HostActor
from anabranch.runtime.clusters.ray.nodes import RayNode, called, check_matches, living, named
from anabranch.runtime.clusters.ray.session import Session, connected
from anabranch.runtime.clusters.ray.shipping import PACKAGE, Code
from anabranch.runtime.launch import Launch
from anabranch.runtime.net.reactor import open_listener

_ASSUMED_BPS = 1e9
_START_SECONDS, _ANSWER_SECONDS, _END_SECONDS = 60.0, 4.0, 3.0
_RETRY_SECONDS = 1.0


@dataclass
class _NodeActor:
    """A node's actor, and the latest roll call."""

    machine: RayNode
    actor: Any
    call: Any = None
    deadline: float = math.inf
    fate: str | None = None
    """Why it is absent, as far as is known."""
    has_answered: bool = False


@contextlib.contextmanager
def ray_cluster(
    address: str, flow: str | bytes, stages: Mapping[str, Stage]
) -> Iterator["RayCluster"]:
    file = Path(flow).absolute() if isinstance(flow, str) else None
    script = getattr(sys.modules["__main__"], "__file__", None) or "notebook"
    folder = (file or Path(script)).absolute().parent
    with tempfile.TemporaryDirectory() as staging:
        code = Code.packed(folder, Path(staging), file.name if file else None)
        with connected(address, Path(staging) / PACKAGE) as session:
            yield RayCluster(session, code, stages)


class RayCluster(Cluster):
    def __init__(self, session: Session, code: Code, stages: Mapping[str, Stage]) -> None:
        self._session, self._stages = session, stages
        self._surroundings = DriverEnvironment(code, os.fspath(Path.cwd()))
        self._slots: dict[str, int] = {}
        self._posts: dict[str, _NodeActor] = {}
        self._hosting: dict[str, Any] = {}
        self._attempt, self._looked_at = 0, -math.inf

    def network(self, pipeline: Pipeline, slots: int | None) -> Network:
        """For a run with no network file. Its first replicas all fit on the driver's node."""
        first = sum((op.replicas or (1, 1))[0] for op in pipeline.operators.values())
        nodes = tuple(
            Node(name, slots or one.cpus + first * (one == self._session.home))
            for name, one in named(living(self._session.machines())).items()
        )
        return Network(nodes, array("d", [0.0]) * len(nodes) ** 2, default_bps=_ASSUMED_BPS)

    def adopt_network(
        self, pipeline: Pipeline, network: Network, plan: Placement | None
    ) -> Pipeline:
        """Takes the network's nodes on, and keeps steps with files where the user named them."""
        self._slots = {node.name: node.slots for node in network.nodes if node.slots}
        machines = self._session.machines()
        check_matches(self._slots, machines)
        home = [n for n in self._slots if called(n, living(machines)) == [self._session.home]]
        operators = dict(pipeline.operators)
        for name, op in operators.items():
            is_free = not (op.pin or op.pin_counts or op.on_each)
            if is_free and any(step.action.uses_files for step in self._stages[name].connectors):
                if not plan and not home:
                    raise InputError(
                        f"{name!r} uses files, and this machine, {self._session.home}, has no slot "
                        "in the network. Give it one, or pin the step to the node with the files."
                    )
                operators[name] = replace(op, pin=tuple(plan[name] if plan else home))
        return replace(pipeline, operators=operators)

    def absent(self) -> dict[str, str] | None:
        now = time.monotonic()
        if now > self._looked_at + _RETRY_SECONDS:
            self._looked_at = now
            self._call_the_roll(now)
        for name, post in self._posts.items():
            self._hear(name, post, now)
        if any(post.call and not post.fate for post in self._posts.values()):
            return None
        fates = {name: post.fate for name, post in self._posts.items()}
        return {name: fate for name in self._slots if (fate := fates.get(name, "is down"))}

    def open_listener(self) -> socket.socket:
        return open_listener(self._session.home.address)

    def start(self, launch: Launch, inherited: Sequence[int]) -> None:
        self._attempt += 1
        for node in launch.deployment.nodes:
            post = self._posts[node.name]
            own = replace(launch, addresses={node.name: post.machine.address})
            surroundings = self._surroundings_on(post.machine)
            self._hosting[node.name] = post.actor.host.remote(self._attempt, own, surroundings)

    def failure(self) -> str | None:
        for name, call in self._hosting.items():
            is_over, error = self._session.outcome(call)
            if is_over:
                cause = error or f"it died, or cannot reach {self._session.home.address}"
                return f"the host of node {name} is gone ({cause})"
        return None

    def stop(self) -> None:
        calls = [self._posts[name].actor.end.remote(self._attempt) for name in self._hosting]
        deadline = time.monotonic() + _END_SECONDS
        for call in calls:
            self._session.outcome(call, max(0, deadline - time.monotonic()))
        self._hosting, self._looked_at = {}, -math.inf

    def _call_the_roll(self, now: float) -> None:
        """Ray takes longer than the hosts to notice a lost node, so each actor is asked."""
        alive = living(self._session.machines())
        for name, slots in self._slots.items():
            found, post = called(name, alive), self._posts.get(name)
            if post and post.machine not in found:
                self._session.dismiss(self._posts.pop(name).actor)
            # A node that restarts is there twice for a moment, and the one that answers counts.
            others = [one for one in found if not post or one != post.machine]
            if others and name in self._posts and self._posts[name].fate:
                self._session.dismiss(self._posts.pop(name).actor)
            if others and name not in self._posts:
                actor = self._session.actor(HostActor, others[0], min(slots, others[0].cpus), 4)
                self._posts[name] = _NodeActor(others[0], actor)
            if (post := self._posts.get(name)) and not post.call:
                post.call = post.actor.version.remote()
                post.deadline = now + (_ANSWER_SECONDS if post.has_answered else _START_SECONDS)

    def _hear(self, name: str, post: _NodeActor, now: float) -> None:
        is_over, answer = self._session.outcome(post.call) if post.call else (False, None)
        if not is_over:
            if post.call and now > post.deadline:
                post.fate = "does not answer" if post.has_answered else "has no CPUs free in Ray"
            return
        post.call, post.fate = None, None
        if isinstance(answer, RunError) and not self._attempt:
            raise RunError(f"Ray cannot start Anabranch on node {name}: {answer}")
        if isinstance(answer, RunError):
            post.fate = "is down"
        elif answer != version("anabranch"):
            raise RunError(
                f"node {name} has Anabranch {answer} and this one has {version('anabranch')}. "
                "Install the same on all."
            )
        else:
            post.has_answered = True

    def _surroundings_on(self, machine: RayNode) -> DriverEnvironment:
        if machine != self._session.home:
            return self._surroundings
        sources = (s for one in self._stages.values() for s in one.connectors if s.kind == "source")
        reads_stdin = any(s.action.uses_files and not s.action.can_replay for s in sources)
        own = f"/proc/{os.getpid()}/fd"
        return replace(
            self._surroundings,
            stdin=f"{own}/0" if reads_stdin else None,
            stdout=f"{own}/1" if writes_to_stdout(self._stages) else None,
        )
