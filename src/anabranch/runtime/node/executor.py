"""Does the work that a replica asks for, with the user's code and the state folder."""

import itertools
import time
from collections.abc import Callable, Mapping

from anabranch.flow.execution.chain import OperatorChain
from anabranch.flow.execution.connectors import OperatorConnectors, StatePieces
from anabranch.model.errors import RunError
from anabranch.protocol.events import (
    AdvanceWatermark,
    Done,
    ExportState,
    Finish,
    ImportState,
    Process,
    Read,
    Snapshot,
    Work,
)
from anabranch.protocol.messages import Peer
from anabranch.runtime.net.control import PartSaved
from anabranch.runtime.node.context import RunContext
from anabranch.runtime.snapshots.storage import is_current, write_part

_TRUSTED_SECONDS = 0.5


class WorkExecutor:
    def __init__(
        self, context: RunContext, me: Peer, is_copy: bool, on_saved: Callable[[PartSaved], None]
    ) -> None:
        self._state, self._me, self._on_saved = context.state, me, on_saved
        self.is_copy = is_copy
        self._epoch, self._checked_at = 0, 0.0
        self._part_numbers = itertools.count()
        try:
            self.execution = OperatorChain(context.stages[me.operator])
        except RunError as error:
            if not is_copy:
                raise
            raise RunError(
                f"{error}\nThis was a copy that {me.operator!r} made of itself under load. If its "
                "setup can run only once, give the step replicas=1."
            ) from None
        saved = {} if is_copy else context.saved_for(me)
        self.make_sure_it_is_current()
        self.ends = OperatorConnectors(
            self.execution, lambda step: context.context(me, step), saved
        )

    def perform(self, work: Work, must_answer: bool) -> Done | None:
        """Its times are for the caller to fill in. A `Read` may find nothing to answer with."""
        execution, ends = self.execution, self.ends
        # The wall clock, since the other stands still in a machine that is suspended.
        if (
            self._state
            and ends.has_connectors
            and time.time() - self._checked_at > _TRUSTED_SECONDS
        ):
            self.make_sure_it_is_current()
        match work:
            case Process(batches):
                return Done(0, 0, *execution.process(batches))
            case Read(limit):
                read = ends.read(limit)
                count, outputs = read or (0, [])
                event_time = ends.event_time()
                if read and not (count or outputs or event_time or must_answer):
                    return None
                return Done(0, 0, count, outputs, read is None, event_time)
            case AdvanceWatermark(watermark):
                return Done(0, outputs=execution.advance(watermark))
            case Snapshot(epoch, groups):
                self._epoch = epoch
                ends.prepare(epoch)
                self._save(epoch, ends.saved(groups), is_final=False)
            case ExportState(groups):
                pieces = ends.packed(groups)
                ends.forget(groups)
                return Done(0, state=(pieces, sum(map(len, pieces.values()))))
            case ImportState(_, pieces, missing_from):
                ends.restore(pieces)
                if missing_from is not None and pieces:
                    self._save(missing_from, {self._me.operator: pieces}, is_final=False)
            case Finish(groups):
                outputs = execution.finish()
                ends.prepare(self._epoch + 1)
                if self._state:
                    self._save(self._epoch + 1, ends.saved(groups), is_final=True)
                execution.release()
                return Done(0, outputs=outputs)
        return Done(0)

    def make_sure_it_is_current(self) -> None:
        """A host that was taken for dead may wake up after others have taken its place."""
        self._checked_at = time.time()
        if self._state and not is_current(self._state):
            raise RunError(f"{self._state.path}: another run has taken the state folder over.")

    @property
    def alarm_in(self) -> float:
        """Seconds until a window in processing time is due."""
        return self.execution.alarm_at - time.time()

    def _save(self, epoch: int, saved: Mapping[str, StatePieces], is_final: bool) -> None:
        if saved and self._state:
            name = f"{self._state.generation}-{epoch}-{self._me.id}-{next(self._part_numbers)}"
            self._on_saved(PartSaved(epoch, write_part(self._state.path, name, saved), is_final))
