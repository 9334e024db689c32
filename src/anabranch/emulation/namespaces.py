"""A run's hosts, each in its node's namespace. Nothing here needs root or outlives this process."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from anabranch.emulation.wiring import CommandBatch, Wiring, address_of
from anabranch.model.errors import RunError, listing
from anabranch.runtime.clusters.launching import Launcher
from anabranch.runtime.clusters.local import Cluster
from anabranch.runtime.launch import Launch

SPEED = "ANABRANCH_TESTBED_SPEED"
_TOOLS = ("unshare", "nsenter", "mount", "ip", "tc", "sh")
# A relay sends out by the interface that it received on, and must not offer the short cut.
_RELAYING = {"ip_forward": 1} | {
    f"conf/{device}/{key}": 0
    for device in ("all", "eth")
    for key in ("send_redirects", "accept_redirects", "rp_filter")
}


class Namespaces(Cluster):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__()
        self.shared: list[int] = []
        """Descriptors that every replica inherits."""
        self._wiring, self._index = wiring, wiring.network.index
        self._environment = os.environ | {"PATH": f"{os.environ.get('PATH')}:/usr/sbin:/sbin"}
        if missing := [t for t in _TOOLS if not shutil.which(t, path=self._environment["PATH"])]:
            raise RunError(
                f"the testbed needs Linux with util-linux and iproute2: no {listing(missing)}."
            )
        self._lifeline, theirs = socket.socketpair()
        # `ip netns` keeps its names in /run, which this hides from the machine's own.
        line = 'mount -t tmpfs none /run && exec "$@"'
        with theirs:
            self._holder = self._start(
                ["unshare", "-Urnm", "sh", "-c", line, "sh"],
                "bridge",
                [],
                theirs.fileno(),
                subprocess.PIPE,
            )
        self._helpers = [self._holder]

    def build(self) -> None:
        if not self._lifeline.recv(1):
            said = self._holder.communicate()[1].decode(errors="replace").strip()
            raise RunError(f"this machine does not let a user make network namespaces: {said}")
        for script in self._wiring.scripts():
            self._run(script)
        for node in self._wiring.nodes if self._wiring.relays else ():
            lines = [f"echo {value} > /proc/sys/net/ipv4/{k}" for k, value in _RELAYING.items()]
            self._run((node, "sh", ["set -e", *lines]))

    def inside(self, node: str | None) -> list[str]:
        """A command that runs the rest of its line on that node, or on the bridge."""
        return self._inside(None if node is None else self._index[node])

    def address(self, node: str) -> str:
        return address_of(self._index[node])

    def narrow(self, sender: str, receiver: str, bps: float) -> None:
        self._run(self._wiring.narrowing(self._index[sender], self._index[receiver], bps))

    def add_noise(self, sender: str, receiver: str, bps: float) -> None:
        args = [self.address(receiver), str(bps * self._wiring.scale)]
        self._helpers.append(
            self._start(self.inside(sender), "background_traffic", args, subprocess.PIPE, None)
        )

    def queued(self) -> Counter[tuple[str, str]]:
        """Bytes that wait in sockets, by the addresses of the two nodes."""
        waiting = Counter[tuple[str, str]]()
        for launcher in self._launchers:
            with contextlib.suppress(OSError):  # Its death is noticed elsewhere.
                for line in (
                    Path(f"/proc/{launcher.watchdog.pid}/net/tcp").read_text().splitlines()[1:]
                ):
                    _, here, there, _, queues, _ = line.split(maxsplit=5)
                    if size := int(queues[:8], 16):
                        waiting[_address(here), _address(there)] += size
        return waiting

    def open_listener(self) -> socket.socket:
        self._lifeline.sendall(b"?")
        return socket.socket(fileno=socket.recv_fds(self._lifeline, 1, 1)[1][0])

    def start(self, launch: Launch, inherited: Sequence[int]) -> None:
        for node in launch.deployment.nodes:
            own = replace(launch, addresses={node.name: self.address(node.name)})
            environment = os.environ | {SPEED: str(node.speed)}
            descriptors = [*inherited, *self.shared]
            self._launchers.append(
                Launcher(own, descriptors, self.inside(node.name), env=environment)
            )

    def close(self) -> None:
        self.stop()
        self._lifeline.close()
        for helper in self._helpers:
            with helper:
                helper.kill()

    def _inside(self, node: int | None) -> list[str]:
        holder = f"/proc/{self._holder.pid}"
        net = f"{holder}/ns/net" if node is None else f"{holder}/root/run/netns/n{node}"
        return ["nsenter", "--preserve-credentials", f"--user={holder}/ns/user", f"--net={net}"]

    def _run(self, script: CommandBatch) -> None:
        node, program, lines = script
        mounts = [f"--mount=/proc/{self._holder.pid}/ns/mnt"] if node is None else []
        batch = [] if program == "sh" else ["-batch", "-"]
        done = subprocess.run(
            [*self._inside(node), *mounts, program, *batch],
            input="\n".join(lines),
            text=True,
            capture_output=True,
            env=self._environment,
        )
        if done.returncode:
            raise RunError(f"{program} could not build the testbed: {done.stderr.strip()}")

    def _start(
        self,
        prefix: Sequence[str],
        module: str,
        args: Sequence[str],
        stdin: int,
        stderr: int | None,
    ) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [*prefix, sys.executable, "-P", "-m", f"{__package__}.{module}", *args],
            stdin=stdin,
            stderr=stderr,
            env=self._environment,
            start_new_session=True,
        )


def _address(in_hex: str) -> str:
    return socket.inet_ntoa(int(in_hex[:8], 16).to_bytes(4, sys.byteorder))
