"""Starts a run's processes, and makes sure that they end."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from anabranch.runtime.net.control import Launch

_GUARD_SECONDS = 5.0


class Launcher:
    """The guard at the root of some hosts. They go when this process does."""

    def __init__(
        self, launch: Launch, inherited: Sequence[int] = (), prefix: Sequence[str] = (), **how: Any
    ) -> None:
        """`prefix` is a command that runs the rest of its line. `how` goes to `Popen`."""
        self._lifeline, theirs = socket.socketpair()
        with theirs:
            # -P keeps the working folder from shadowing a module that the launcher imports.
            python = [sys.executable, "-P", "-m", "anabranch.runtime.node.launcher"]
            self.guard = subprocess.Popen(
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
            self.guard.wait(_GUARD_SECONDS)
        # The guard has done this already, unless it was itself killed or frozen.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.guard.pid, signal.SIGKILL)
        self.guard.wait()


@contextlib.contextmanager
def noting_signals() -> Iterator[list[int]]:
    """Yields a list that Ctrl-C and SIGTERM are added to, in the main thread."""
    noted: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    previous = {n: signal.signal(n, lambda number, _: noted.append(number)) for n in numbers}
    try:
        yield noted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
