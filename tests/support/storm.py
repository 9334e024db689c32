"""Storm's LocalCluster with our scheduler, in a JVM that tests/services/storm/ drives."""

import json
import re
import socket
import subprocess
import time
from collections import Counter
from dataclasses import dataclass

import yaml

from support.commands import ROOT

SOURCES = ROOT / "tests/services/storm"
FLUX = SOURCES / "wordcount.flux.yaml"

# Nimbus schedules once a second here. A topology outlasts these timeouts unless it asks for them.
SETTINGS = {
    "storm.scheduler": "anabranch.storm.PlanScheduler",
    "storm.metricstore.class": "org.apache.storm.metricstore.NoOpMetricStore",
    "nimbus.task.timeout.secs": 5,
    "nimbus.task.launch.secs": 12,
    "supervisor.worker.timeout.secs": 120,
    "supervisor.worker.shutdown.sleep.secs": 1,
    "supervisor.monitor.frequency.secs": 1,
    "blacklist.scheduler.tolerance.time.secs": 5,
    "blacklist.scheduler.resume.time.secs": 8,
}
TOPOLOGY_SETTINGS = {
    "topology.auto.task.hooks": ["Witness"],
    "topology.worker.timeout.secs": 120,
    # Idle executors otherwise poll a thousand times a second.
    "topology.bolt.wait.progressive.level2.count": 0,
    "topology.bolt.wait.progressive.level3.sleep.millis": 50,
    # If a worker stops during this check, Storm's timer halts the JVM, which is the whole cluster.
    "topology.backpressure.check.millis": 86_400_000,
}


def placement_of(items, place):
    placement = {}
    for item in items:
        placement.setdefault(item["component"], Counter())[item[place]] += 1
    return placement


@dataclass
class Topology:
    status: str
    executors: list
    """What Nimbus has assigned."""
    tasks: list
    """What runs, as told from inside the workers."""

    @property
    def assigned(self):
        return placement_of(self.executors, "host")

    @property
    def running(self):
        return placement_of(self.tasks, "supervisor")

    @property
    def workers(self):
        return {(executor["host"], executor["port"]) for executor in self.executors}

    @property
    def is_counting(self):
        has_total = any(t["component"] == "total" and t["has_emitted"] for t in self.tasks)
        return has_total and self.running == self.assigned

    def starts(self, supervisor):
        """A mark of each task that changes when its worker restarts."""
        return {task["start"] for task in self.tasks if task["supervisor"] == supervisor}


class LocalStorm:
    def __init__(self, jars, folder):
        assert (jars / "anabranch-storm.jar").exists(), (
            "Storm is not installed: run make test-services"
        )
        classes = f"{jars}/*:{folder}"
        compiler = ["javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", classes]
        subprocess.run([*compiler, "-d", folder, *SOURCES.glob("*.java")], check=True)
        (folder / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        properties = {
            "java.io.tmpdir": folder,
            "jdk.net.hosts.file": folder / "hosts",  # No name is looked up outside.
            "log4j2.level": "INFO",
        }
        java = ["java", "-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classes]
        java += [f"-D{key}={value}" for key, value in properties.items()]
        self.log, self._submitted = folder / "log", []
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*java, "LocalStorm", json.dumps(SETTINGS)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                encoding="utf-8",
            )

    def stop(self):
        self.process.kill()
        self.process.communicate()

    def ask(self, action, name, **details):
        request = details | {"action": action, "name": name}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, f"Storm has exited:\n{self._complaints()}"
        return json.loads(answer)

    def add_supervisor(self, host, ports, config=None):
        self.ask("add_supervisor", host, ports=ports, config=config or {})

    def submit(self, name, config):
        """Word count, with `config` over the Flux file's own as an include would put it."""
        flux = yaml.safe_load(FLUX.read_text())
        graph = {key: flux[key] for key in ("spouts", "bolts", "streams")}
        self.ask("submit", name, **graph, config=TOPOLOGY_SETTINGS | flux["config"] | config)
        self._submitted.append(name)

    def kill(self, name):
        self._submitted.remove(name)
        # A supervisor exits if a topology goes while it is still fetching its files.
        self.wait(name, lambda topology: topology.running == topology.assigned)
        self.ask("kill", name)

    def kill_all(self):
        for name in list(self._submitted):
            self.kill(name)

    def wait(self, name, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition(topology := Topology(**self.ask("describe", name))):
            assert time.monotonic() < deadline, topology
            time.sleep(0.1)
        return topology

    def statuses(self, name):
        """Every status so far, since polling can miss one that lasts a single round."""
        return re.findall(rf"STATUS - {name}-\d+-\d+ (.*)", self.log.read_text())

    def _complaints(self):
        lines = [line for line in self.log.read_text().splitlines() if " INFO " not in line]
        return "\n".join(lines[-60:])
