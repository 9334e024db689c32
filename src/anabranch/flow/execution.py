"""What an operator's steps do to a batch, inside one replica."""

import copy
import reprlib
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import length_hint
from pathlib import Path
from typing import Any

from anabranch.flow.ports import Context, Reader, Writer
from anabranch.flow.stages import Outlet, Stage
from anabranch.flow.step import Step
from anabranch.model.errors import InputError, RunError
from anabranch.model.key_groups import key_group

Records = list[Any]
Outputs = list[tuple[Records, list[int] | None]]
"""For each outlet: its records, and their key groups if it routes by key."""

_KEYS_REMEMBERED = 200_000
_OWN_CODE = str(Path(__file__).parents[1])


class Execution:
    """Opens an operator's connectors, runs its `setup`s, and then takes batches."""

    def __init__(self, stage: Stage, context: Context) -> None:
        self.counts = {step.name: [0, 0] for step in stage.steps}
        """Records in and out, by step."""
        self.reader: Reader | None = None
        self._stage = stage
        self._writers: dict[str, Writer] = {}
        self._functions: dict[str, Callable[[Any], Any]] = {}
        self._tally: Counter[Any] = Counter()
        self._key_groups = _KeyGroups()
        feeds = [o.feed for o in stage.outlets] + [step.feeds[0] for step in stage.steps[1:]]
        self._readers = Counter(feed.step for feed in feeds)
        for step in stage.steps:
            with _blaming(f"step {step.name!r} failed while starting"):
                if step.kind == "source":
                    self.reader = step.action.reader(context)
                elif step.kind == "sink":
                    self._writers[step.name] = step.action.writer(context)
                else:
                    self._functions[step.name] = (
                        partial(step.action, step.setup()) if step.setup else step.action
                    )

    @property
    def has_sinks(self) -> bool:
        return bool(self._writers)

    def read(self, limit: int) -> Records | None:
        assert self.reader
        with _blaming(f"step {self._stage.name!r} failed while reading"):
            return self.reader.read(limit)

    def process(self, records: Records) -> Outputs:
        return self._pass_on(self._apply(self._stage.steps[0], records))

    def finish(self) -> Outputs:
        held = list(self._tally.items())
        self.counts[self._stage.name][1] += len(held)
        outputs = self._pass_on(held)
        for name, writer in self._writers.items():
            with _blaming(f"step {name!r} failed while finishing"):
                writer.finish()
        # Dropping what `setup` made closes its files, as the end of a plain program would.
        self._functions.clear()
        return outputs

    def commit(self) -> None:
        for name, writer in self._writers.items():
            with _blaming(f"step {name!r} failed while committing"):
                writer.commit()

    def _pass_on(self, first_output: Records) -> Outputs:
        emitted = {self._stage.name: first_output}
        for step in self._stage.steps[1:]:
            records = emitted[step.feeds[0].step]
            # A step may change its record in place, which other readers must not see.
            if step.kind != "sink" and self._readers[step.feeds[0].step] > 1:
                with _blaming(f"step {step.name!r} could not get its own copy of the records"):
                    records = copy.deepcopy(records)
            emitted[step.name] = self._apply(step, records)
        return [self._route(outlet, emitted[outlet.feed.step]) for outlet in self._stage.outlets]

    def _apply(self, step: Step, records: Records) -> Records:
        fn: Any = self._functions.get(step.name)
        pending = iter(records)
        output: Records = []
        # Comprehensions, not `map`: that would take a function's StopIteration for the end.
        with _blaming(f"step {step.name!r} failed", records, pending):
            match step.kind:
                case "map":
                    output = [fn(record) for record in pending]
                case "filter":
                    output = [record for record in pending if fn(record)]
                case "flat_map":
                    for record in pending:
                        output.extend(fn(record))
                case "count":
                    self._tally.update(pending)
                case "sink":
                    self._writers[step.name].write(pending)
                case "source" | "merge":
                    output = records
        self.counts[step.name][0] += len(records)
        self.counts[step.name][1] += len(records if step.kind == "sink" else output)
        return output

    def _route(self, outlet: Outlet, records: Records) -> tuple[Records, list[int] | None]:
        key = outlet.feed.key
        if not key:
            return records, None
        failure = f"key_by before step {outlet.reader.name!r} failed"
        with _blaming(failure, records, pending := iter(records)):
            keys = [key(record) for record in pending]
        with _blaming(failure, records, pending := iter(keys)):
            groups = list(map(self._key_groups.__getitem__, pending))
        # A count needs nothing of a record but its key.
        return keys if outlet.reader.kind == "count" else records, groups


class _KeyGroups(dict[Any, int]):
    def __missing__(self, key: Any) -> int:
        if len(self) >= _KEYS_REMEMBERED:
            self.clear()
        self[key] = group = key_group(key)
        return group


@contextmanager
def _blaming(
    failure: str, records: Records | None = None, pending: Iterator[Any] | None = None
) -> Iterator[None]:
    """Turn an exception into a `RunError` with the step, the record and the user's traceback.

    `pending` iterates over `records`. How far it got tells the record, at no cost until then.
    """
    try:
        yield
    except (InputError, RunError):
        raise
    except BaseException as error:
        if records and (taken := len(records) - length_hint(pending)):
            failure += f" on the record {show(records[taken - 1])}"
        raise RunError(f"{failure}:\n{users_traceback(error)}") from None


def show(record: object) -> str:
    shown = reprlib.Repr()
    shown.maxstring = shown.maxother = 400
    shown.maxlist = shown.maxtuple = shown.maxdict = shown.maxset = 20
    return shown.repr(record)


def users_traceback(error: BaseException) -> str:
    """The traceback from the first frame of the user's own code."""
    frames = error.__traceback__
    while frames and (
        frames.tb_frame.f_code.co_filename.startswith((_OWN_CODE, "<frozen "))
        or frames.tb_frame.f_globals.get("__name__") == "contextlib"
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
