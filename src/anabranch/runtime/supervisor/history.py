"""A run's scaling actions, notes and timeline, kept in bounded memory."""

from collections.abc import Iterable, Mapping

from anabranch.flow.stages import Stage
from anabranch.model.history import Decision, Moment, Note, NoteDeduplicator
from anabranch.runtime.net.control import ActionReport
from anabranch.runtime.supervisor.status import OperatorStatus

_MOST_KEPT, _MOST_MOMENTS = 10_000, 4_000


class RunHistory:
    def __init__(self, stages: Mapping[str, Stage]) -> None:
        self.decisions: tuple[Decision, ...] = ()
        self.notes: tuple[Note, ...] = ()
        self.timeline: tuple[Moment, ...] = ()
        self._stages = stages
        self._deduplicator = NoteDeduplicator()
        self._gap = 1.0
        self._before: tuple[float, Mapping[str, OperatorStatus]] | None = None

    def add(
        self,
        seconds: float,
        operators: Mapping[str, OperatorStatus],
        actions: Iterable[ActionReport],
    ) -> None:
        if new := tuple(one.action.by(one.replica, seconds) for one in actions):
            self.decisions = (self.decisions + new)[-_MOST_KEPT:]
        causes = ((name, one.held_back) for name, one in operators.items() if one.held_back)
        for note in self._deduplicator.new_notes(causes, seconds):
            self.notes = (*self.notes[-_MOST_KEPT:], note)
        if not self._before:
            self._before = seconds, operators
        elif seconds >= self._before[0] + self._gap:
            self.timeline += (self._moment(seconds, operators, *self._before),)
            self._before = seconds, operators
            if len(self.timeline) > _MOST_MOMENTS:
                self.timeline, self._gap = self.timeline[::2], 2 * self._gap

    def _moment(
        self,
        seconds: float,
        now: Mapping[str, OperatorStatus],
        earlier: float,
        then: Mapping[str, OperatorStatus],
    ) -> Moment:
        stages, span = self._stages, seconds - earlier
        sources = [name for name, stage in stages.items() if not stage.in_edges]
        sinks = [s.name for stage in stages.values() for s in stage.connectors if s.kind == "sink"]
        offered = sum(
            now[n].records_in + now[n].backlog - then[n].records_in - then[n].backlog
            for n in sources
        )
        return Moment(
            seconds,
            {name: now[name].replicas for name in stages},
            sum(now[name].backlog for name in stages),
            {name: (now[name].busy_seconds - then[name].busy_seconds) / span for name in stages},
            max(0, offered) / span,
            sum(now[name].records_in - then[name].records_in for name in sinks) / span,
        )
