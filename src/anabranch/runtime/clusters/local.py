"""Where a run's hosts are started. This one machine is the plainest such place."""

import socket
from collections.abc import Sequence
from dataclasses import replace

from anabranch.model.network import Network
from anabranch.model.pipeline import Pipeline
from anabranch.model.placement.loads import Placement
from anabranch.runtime.clusters.launching import Launcher
from anabranch.runtime.launch import Launch
from anabranch.runtime.net.reactor import LOOPBACK, open_listener


class Cluster:
    def __init__(self) -> None:
        self._launchers: list[Launcher] = []

    def adopt_network(
        self, pipeline: Pipeline, network: Network, plan: Placement | None
    ) -> Pipeline:
        """Take on the network's nodes. Returns the pipeline with any pins that they call for."""
        return pipeline

    def absent(self) -> dict[str, str] | None:
        """The nodes that cannot hold a host now, each with why. None until it can tell."""
        return {}

    def open_listener(self) -> socket.socket:
        """For the supervisor, where every host can reach it."""
        return open_listener()

    def start(self, launch: Launch, inherited: Sequence[int]) -> None:
        addresses = {node.name: LOOPBACK for node in launch.deployment.nodes}
        self._launchers.append(Launcher(replace(launch, addresses=addresses), inherited))

    def failure(self) -> str | None:
        """Why hosts that were started are gone, if they are."""
        is_dead = any(launcher.watchdog.poll() is not None for launcher in self._launchers)
        return "the process that launches the hosts died" if is_dead else None

    def stop(self) -> None:
        """The supervisor has hung up, which is the sign for every process to go."""
        for launcher in self._launchers:
            launcher.dismiss()
        while self._launchers:
            self._launchers.pop().end()
