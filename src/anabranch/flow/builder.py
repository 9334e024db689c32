"""`Flow` and its streams: the calls with which users describe a pipeline."""

import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from anabranch.flow.ports import Sink, Source
from anabranch.flow.step import Feed, Kind, Step
from anabranch.formats.fields import Field
from anabranch.formats.operator_keys import OPERATOR_KEYS, read_operator
from anabranch.model.errors import Origin
from anabranch.model.pipeline import GROUPINGS, Grouping


class Options(TypedDict, total=False):
    """Keywords of every step. All but the first three are keys of the pipeline file."""

    setup: Callable[[], Any]
    fuse: bool
    grouping: Grouping
    replicas: int | tuple[int, int] | list[int]
    selectivity: float
    share: float
    capacity: str
    record_size: str
    startup: str
    pin: str | list[str] | dict[str, int]
    on_each: str
    resources: dict[str, float | str]
    max_per_node: int


_KEYS_OF_A_FUSED_STEP = {"setup", "fuse", "selectivity", "record_size"}


class Flow:
    """A pipeline with the code of its steps. Start with `source`."""

    def __init__(self, name: str) -> None:
        self.name = Field(name, (), _caller()).name()
        self._steps: dict[str, Step] = {}

    def __repr__(self) -> str:
        return f"<Flow {self.name!r}: {', '.join(self._steps)}>"

    def source(self, name: str, connector: Source, **options: Unpack[Options]) -> "Stream":
        """Read records from a connector, such as `connectors.Lines("book.txt")`."""
        return _add(self, name, "source", connector, (), options)


def steps_of(flow: Flow) -> list[Step]:
    """Every step, after those that feed it."""
    return list(flow._steps.values())


@dataclass(frozen=True)
class Stream:
    """Records on their way from one step to the next. It may feed several steps."""

    _flow: Flow
    _feeds: tuple[Feed, ...]

    def map(self, name: str, fn: Callable[..., Any], **options: Unpack[Options]) -> "Stream":
        """Emit `fn(record)` for each record."""
        return _add(self._flow, name, "map", fn, self._feeds, options)

    def filter(self, name: str, fn: Callable[..., Any], **options: Unpack[Options]) -> "Stream":
        """Keep the records for which `fn(record)` is true."""
        return _add(self._flow, name, "filter", fn, self._feeds, options)

    def flat_map(
        self, name: str, fn: Callable[..., Iterable[Any]], **options: Unpack[Options]
    ) -> "Stream":
        """Emit every item of `fn(record)`."""
        return _add(self._flow, name, "flat_map", fn, self._feeds, options)

    def merge(
        self, first: "str | Stream", /, *others: "Stream", **options: Unpack[Options]
    ) -> "Stream":
        """Join streams. `a.merge("both", b)` is a step; `a.merge(b)` only routes."""
        streams = others if isinstance(first, str) else (first, *others)
        if not streams or not all(isinstance(s, Stream) and s._flow is self._flow for s in streams):
            raise _caller().error(("merge",), "it takes one or more other streams of this flow.")
        feeds = self._feeds + tuple(feed for stream in streams for feed in stream._feeds)
        if isinstance(first, str):
            return _add(self._flow, first, "merge", None, feeds, options)
        if options:
            raise _caller().error(("merge",), "only a step takes keywords. Give it a name first.")
        return Stream(self._flow, feeds)

    def key_by(self, key: Callable[[Any], Any]) -> "Stream":
        """Send records of equal `key(record)` to the same replica of the next step."""
        _check_function(key, Field(key, ("key_by",), _caller()))
        return Stream(self._flow, tuple(Feed(feed.step, key) for feed in self._feeds))

    def count(self, name: str, **options: Unpack[Options]) -> "Stream":
        """After `key_by`: emit `(key, n)` for each key when the input ends."""
        return _add(self._flow, name, "count", None, self._feeds, options)

    def sink(self, name: str, connector: Sink, **options: Unpack[Options]) -> None:
        """Write records to a connector, such as `connectors.JsonLines("out.jsonl")`."""
        _add(self._flow, name, "sink", connector, self._feeds, options)


def _add(
    flow: Flow, name: str, kind: Kind, action: Any, feeds: tuple[Feed, ...], options: Options
) -> Stream:
    origin = _caller()
    if not isinstance(name, str):
        raise origin.error((kind,), f"the first argument is the step's name, not {name!r}.")
    name = Field(name, (kind,), origin).name()
    call = Field(options, (name,), origin)
    if name in flow._steps:
        earlier = flow._steps[name].origin.name
        raise call.error(f"repeated step name {name!r}, first at {earlier}. Rename one.")
    fields = call.record(("setup", "fuse", "grouping", *OPERATOR_KEYS))
    _check_action(kind, action, feeds, call)
    if "setup" in fields:
        if kind not in ("map", "filter", "flat_map"):
            raise fields["setup"].error(f"a {kind} has no function to pass its result to.")
        _check_function(options["setup"], fields["setup"])
    fuse = "fuse" in fields and fields["fuse"].boolean()
    if fuse:
        _check_fusable(feeds, fields)
    if feeds and "share" in fields:
        raise fields["share"].error("only a source has a share. Leave it out.")
    keys = {key: field for key, field in fields.items() if key in OPERATOR_KEYS}
    flow._steps[name] = Step(
        name,
        kind,
        action,
        feeds,
        _grouping(fields["grouping"], feeds) if "grouping" in fields else "shuffle",
        options.get("setup"),
        fuse,
        read_operator(name, (), keys),
        frozenset(keys),
        origin,
    )
    return Stream(flow, (Feed(name),))


def _check_action(kind: Kind, action: Any, feeds: tuple[Feed, ...], call: Field) -> None:
    if kind in ("source", "sink"):
        if not isinstance(action, Source if kind == "source" else Sink):
            raise call.error(
                f"{action!r} is not a {kind}. Use a connector, such as connectors.Lines(path)."
            )
    elif kind == "count":
        if not all(feed.key for feed in feeds):
            raise call.error("count needs a key. Put .key_by(...) right before it.")
    elif kind != "merge":
        _check_function(action, call)


def _check_function(fn: object, place: Field) -> None:
    if not callable(fn):
        raise place.error(f"{fn!r} is not a function. Pass the function without calling it.")
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise place.error("an async function cannot be a step. Pass a plain function.")


def _check_fusable(feeds: tuple[Feed, ...], fields: dict[str, Field]) -> None:
    if len(feeds) != 1 or feeds[0].key:
        raise fields["fuse"].error(
            "a fused step runs inside the one step before it, so it cannot be a source or follow "
            "merge or key_by. Leave 'fuse' out."
        )
    for key, field in fields.items():
        if key not in _KEYS_OF_A_FUSED_STEP:
            raise field.error(
                f"a fused step runs inside the operator before it. Give {key!r} to that one."
            )


def _grouping(field: Field, feeds: tuple[Feed, ...]) -> Grouping:
    grouping = field.choice(GROUPINGS)
    if not feeds:
        raise field.error("a source has no input to group. Leave it out.")
    if any(bool(feed.key) != (grouping == "key") for feed in feeds):
        raise field.error(
            f"{grouping!r} does not fit: key_by, and only key_by, groups by key. Leave it out."
        )
    return grouping


def _caller() -> Origin:
    """The line of the user's code that is building the flow."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    return Origin(f"{frame.f_code.co_filename}:{frame.f_lineno}")
