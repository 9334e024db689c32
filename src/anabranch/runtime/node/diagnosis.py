"""How a host learns where a replica is stuck, or where and on which record it crashed."""

import faulthandler
import mmap
import os
import re
import signal
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from anabranch.flow.errors import show
from anabranch.flow.stages import Stage

STACK_SIGNAL = signal.SIGWINCH
"""A replica has no terminal, so nothing else sends this. By default it is ignored."""
_RECORD_BYTES, _STACK_BYTES = 2_048, 65_536
_OWN_CODE = str(Path(__file__).parents[2])
_LIBRARY_CODE = (str(Path(os.__file__).parent), "<")
_FRAME = re.compile(r'File "(.+)", line (\d+) in (.+)')


class TraceFile:
    """A nameless file that a replica writes and its host reads: a record, and then a stack."""

    def __init__(self) -> None:
        if hasattr(os, "memfd_create"):  # It needs no folder that can be written.
            self._descriptor = os.memfd_create("trace")
        else:
            with tempfile.TemporaryFile() as file:
                self._descriptor = os.dup(file.fileno())
        self.clear_stack()

    def close(self) -> None:
        os.close(self._descriptor)

    def clear_stack(self) -> None:
        os.ftruncate(self._descriptor, _RECORD_BYTES)
        os.lseek(self._descriptor, _RECORD_BYTES, os.SEEK_SET)

    def receive_stacks(self) -> None:
        """In the replica. `faulthandler` works even while native code holds the interpreter."""
        faulthandler.enable(self._descriptor, all_threads=False)
        faulthandler.register(STACK_SIGNAL, self._descriptor, all_threads=False)

    def noting_records(self, stage: Stage, is_on: mmap.mmap) -> Stage:
        """The stage with functions that first write their record down, while `is_on[0]` is set."""

        def noting(name: str, fn: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any) -> Any:
                if is_on[0]:
                    text = f"The last call was of step {name!r}, on {show(args[-1])}"
                    content = text.encode(errors="backslashreplace")[:_RECORD_BYTES]
                    os.pwrite(self._descriptor, content.ljust(_RECORD_BYTES, b"\0"), 0)
                return fn(*args)

            return call

        steps = [
            replace(step, action=noting(step.name, step.action))
            if callable(step.action) and not step.is_connector
            else step
            for step in stage.steps
        ]
        return replace(stage, steps=steps)

    def record(self) -> str:
        return os.pread(self._descriptor, _RECORD_BYTES, 0).rstrip(b"\0").decode(errors="replace")

    def place(self) -> str:
        """The innermost line of the user's code, or else of any code. Empty with no stack."""
        stack = os.pread(self._descriptor, _STACK_BYTES, _RECORD_BYTES).decode(errors="replace")
        frames = _FRAME.findall(stack)
        users = [
            frame
            for frame in frames
            if not frame[0].startswith((_OWN_CODE, *_LIBRARY_CODE)) and "-packages/" not in frame[0]
        ]
        return "{}, line {}, in {}".format(*(users or frames)[0]) if frames else ""
