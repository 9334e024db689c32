"""Starts a run's processes, and makes sure that they end."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from anabranch.runtime.launch import Launch

_WATCHDOG_SECONDS = 5.0


class Launcher:
    """The watchdog at the root of some hosts. They go when this process does."""

    def __init__(
        self, launch: Launch, inherited: Sequence[int] = (), prefix: Sequence[str] = (), **how: Any
    ) -> None:
        """`prefix` is a command that runs the rest of its line. `how` goes to `Popen`."""
        self._lifeline, theirs = socket.socketpair()
        with theirs:
            # -P keeps the working folder from shadowing a module that the launcher imports.
            python = [sys.executable, "-P", "-m", "anabranch.runtime.node.launcher"]
            self.watchdog = subprocess.Popen(
                [*prefix, *python, str(theirs.fileno())],
                pass_fds=[theirs.fileno(), *inherited],
                start_new_session=True,
                **how,
            )
        with contextlib.suppress(ConnectionError):  # Its death is noticed elsewhere.
            self._lifeline.sendall(pickle.dumps(launch))

    def dismiss(self) -> None:
        self._lifeline.close()

    def end(self) -> None:
        self.dismiss()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.watchdog.wait(_WATCHDOG_SECONDS)
        # The watchdog has done this already, unless it was itself killed or frozen.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.watchdog.pid, signal.SIGKILL)
        self.watchdog.wait()
