"""Waits for a state folder that cannot be used for a moment, as when its server restarts."""

import errno
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from anabranch.formats.parsing.text import PathLike

RETRY_SECONDS = 30.0
_QUIET_SECONDS, _PAUSE_SECONDS = 2.0, 0.1
# Waiting does not help with these.
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE)

Result = TypeVar("Result")


def retried(folder: PathLike, use: Callable[[], Result], seconds: float | None = None) -> Result:
    """Call `use` until it raises no `OSError`. Raises the last one once the time is over."""
    seconds = RETRY_SECONDS if seconds is None else seconds
    began, has_warned = time.monotonic(), False
    while True:
        try:
            return use()
        except OSError as error:
            waited = time.monotonic() - began
            if error.errno in _LASTING or waited >= seconds:
                raise
            if waited > _QUIET_SECONDS and not has_warned:
                has_warned = True
                text = f"warning: {folder}: {error.strerror}. Trying for up to {seconds:g} s."
                print(text, file=sys.stderr, flush=True)
        time.sleep(_PAUSE_SECONDS)
