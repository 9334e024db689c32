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

from anabranch.runtime.control import Launch
from anabranch.runtime.hub import Hub

_GUARD_SECONDS = 5.0


@contextlib.contextmanager
def launched(hub: Hub, launch: Launch, inherited: Sequence[int]) -> Iterator[None]:
    """Closes the hub at the end, which is the sign for every process to go."""
    ours, theirs = socket.socketpair()
    hub.send_bytes(hub.adopt(ours), pickle.dumps(launch))
    with theirs:
        # -P keeps the working folder from shadowing a module that the launcher imports.
        guard = subprocess.Popen(
            [sys.executable, "-P", "-m", "anabranch.runtime.launcher", str(theirs.fileno())],
            pass_fds=[theirs.fileno(), *inherited],
            start_new_session=True,
        )
    try:
        yield
    finally:
        hub.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            guard.wait(_GUARD_SECONDS)
        # The guard has done this already, unless it was itself killed or frozen.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(guard.pid, signal.SIGKILL)
        guard.wait()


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
