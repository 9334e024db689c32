"""Forking, and what may be said of a process that ended."""

import contextlib
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable


def fork(body: Callable[[], int]) -> int:
    """Run `body` in a child, which exits with its result. Returns the child's id."""
    _flush()
    if pid := os.fork():
        return pid
    code = 1
    try:
        code = body()
    except BaseException:
        traceback.print_exc()
    finally:
        _flush()
        os._exit(code)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def allow_many_sockets() -> None:
    """The usual soft limit of 1,024 descriptors is too few for a wide flow."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
