"""A Ray cluster in namespaces with no default route. Each node has its own processes and /tmp/ray."""

import itertools
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

from anabranch.emulation.namespaces import Namespaces
from anabranch.emulation.wiring import Wiring
from support.commands import wait_until

PORT = 6379
_PINNED = [sys.executable, "-P", str(Path(__file__).with_name("pinned_ray.py"))]


def child_of(pid):
    return int(wait_until(lambda: Path(f"/proc/{pid}/task/{pid}/children").read_text().split())[0])


class RayNodes:
    """The first node is the head, and the only one that sees what is in `private`."""

    def __init__(self, network, folder):
        self.names = [node.name for node in network.nodes]
        pairs = frozenset(itertools.permutations(range(len(self.names)), 2))
        self.links = Namespaces(Wiring(network, pairs, 1.0, False))
        self.head = self.names[0]
        self.address = f"{self.links.address(self.head)}:{PORT}"
        self.private, self.shared, self._folder = folder / "private", folder / "shared", folder
        for name in ("private", "shared", "home", "t"):
            (folder / name).mkdir()
        (folder / "home/ray_bootstrap_config.yaml").write_text("{}")
        self._nodes = {}
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "RAY_TMPDIR": str(folder / "t"),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }

    def start(self, *names):
        for name in names:
            address, is_head = self.links.address(name), name == self.head
            role = [f"--address={self.address}"]
            if is_head:
                role = ["--head", f"--port={PORT}", "--include-dashboard=false"]
            options = [f"--node-ip-address={address}", f"--labels=anabranch-node={name}"]
            options += ["--num-cpus=3", '--resources={"TPU": 0}', "--object-store-memory=100000000"]
            hidden = [self._folder / "t"] + [self.private] * (not is_head)
            script = "".join(f"mount -t tmpfs none '{path}'; " for path in hidden) + '"$@" & wait'
            alone = ["unshare", "-mpf", "--mount-proc", "--kill-child", "sh", "-ec", script, "sh"]
            command = [*_PINNED, address, "ray", "start", "--block", *role, *options]
            with self._log(name).open("w") as log:
                self._nodes[name] = subprocess.Popen(
                    [*self.links.inside(name), *alone, *command],
                    env=self.environment | {"NODE": name, "PYTHONUNBUFFERED": "1"},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self._folder,
                )
            if is_head:
                wait_until(lambda: self._is_up(self.head))
        wait_until(lambda: all(map(self._is_up, names)))

    def kill(self, name):
        """The end of its first process takes all the others along."""
        process = self._nodes.pop(name)
        if process.poll() is None:
            os.kill(child_of(process.pid), signal.SIGKILL)
        process.wait()

    def plug(self, name, state):
        self._ip(None, "link", "set", f"v{self.names.index(name)}", state)

    def cut(self, one, other, is_cut):
        """Their packets for each other go to an address that nobody has."""
        for here, there in ((one, other), (other, one)):
            mac = f"02:00:00:00:{'ff' if is_cut else '00'}:{self.names.index(there):02x}"
            self._ip(
                here, "neighbour", "replace", self.links.address(there), "lladdr", mac, "dev", "eth"
            )

    def _ip(self, node, *words):
        path = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        subprocess.run([*self.links.inside(node), "ip", *words], check=True, env=path)

    def anabranch(self):
        """The command, on the head and in the working folder."""
        first = child_of(self._nodes[self.head].pid)
        enter = ["nsenter", f"-t{first}", "-U", "-n", "-m", "-p", "--preserve-credentials"]
        change = ["env", f"--chdir={Path.cwd()}"]
        return [*enter, *change, *_PINNED, self.links.address(self.head), "anabranch"]

    def processes(self, name):
        """The command lines of all that runs on a node."""
        root, found = Path(f"/proc/{child_of(self._nodes[name].pid)}/root/proc"), []
        for path in root.glob("[0-9]*/cmdline"):
            try:
                found.append(path.read_text().replace("\0", " "))
            except OSError:
                continue
        return found

    def close(self):
        for name in list(self._nodes):
            self.kill(name)
        self.links.close()

    def _log(self, name):
        return self._folder / f"{name}.log"

    def _is_up(self, name):
        said = self._log(name).read_text()
        assert self._nodes[name].poll() is None, said
        return "Ray runtime started" in said
