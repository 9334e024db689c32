"""The actor that starts a node's host. The host and its replicas end when it does."""

import contextlib
import os
import subprocess
import sys
import threading
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from anabranch.runtime.clusters.launching import Launcher
from anabranch.runtime.clusters.ray.shipping import Code
from anabranch.runtime.launch import Launch


@dataclass(frozen=True)
class DriverEnvironment:
    """What a flow would have had around it on the driver's machine."""

    code: Code
    working_folder: str
    stdin: str | None = None
    stdout: str | None = None


class HostActor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._launchers: dict[int, Launcher] = {}
        self._ended = 0

    def version(self) -> str:
        return version("anabranch")

    def host(self, attempt: int, launch: Launch, surroundings: DriverEnvironment) -> None:
        """Returns when the host is gone."""
        self.end(attempt - 1)
        folder, working = surroundings.code.found_here(), Path(surroundings.working_folder)
        flow = launch.flow
        if isinstance(flow, str):
            flow = os.fspath(folder / Path(flow).name)
        paths = [*sys.path, os.fspath(folder), *launch.import_path]
        with self._lock, contextlib.ExitStack() as files:
            if attempt <= self._ended:  # Calls overtake each other in an actor with threads.
                return
            how: dict[str, Any] = {"stdin": subprocess.DEVNULL}
            if surroundings.stdin:
                how["stdin"] = files.enter_context(Path(surroundings.stdin).open("rb"))
            if surroundings.stdout:
                how["stdout"] = files.enter_context(Path(surroundings.stdout).open("ab"))
            launcher = self._launchers[attempt] = Launcher(
                replace(launch, flow=flow, import_path=paths),
                cwd=working if working.is_dir() else Path.home(),
                **how,
            )
        launcher.watchdog.wait()

    def end(self, attempt: int) -> None:
        """Ends the hosts of that attempt and of all before it."""
        with self._lock:
            self._ended = max(self._ended, attempt)
            for number in [number for number in self._launchers if number <= attempt]:
                self._launchers.pop(number).end()
