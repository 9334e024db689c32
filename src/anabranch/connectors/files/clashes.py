"""Refuses a flow that would overwrite or read its own output."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from anabranch.connectors.files.listing import matches, rotated_from
from anabranch.flow.stages import Stage
from anabranch.flow.step import Step
from anabranch.model.pipeline import Operator

_REPLICAS_TO_TRY = 16


def refuse_file_clashes(
    stages: Mapping[str, Stage],
    has_state: bool,
    in_use: Iterable[object] = (),
    is_one_machine: bool = True,
) -> None:
    """Raises `InputError`. The paths among `in_use` are the run's own files, such as the flow."""
    needed = {_identity(os.fspath(one)) for one in in_use if isinstance(one, str | os.PathLike)}
    steps = [
        (step, stage.steps[0].operator) for stage in stages.values() for step in stage.connectors
    ]
    written: list[tuple[Step, Operator, set[object]]] = []
    for sink, operator in (one for one in steps if one[0].kind == "sink"):
        paths = _written(sink, operator)
        for path in paths:
            users = ["the run needs it too"] * (_identity(path) in needed)
            for other, place, files in written:
                if _identity(path) in files and (is_one_machine or _may_meet(operator, place)):
                    users.append(f"so does {other.name!r}")
            if users:
                raise sink.error(f"it writes {path}, and {users[0]}. Give the sink another file.")
            for source, place in steps:
                if source.kind == "source" and (is_one_machine or _may_meet(operator, place)):
                    _refuse_reading(source, place, sink, path, has_state)
        written.append((sink, operator, set(map(_identity, paths))))


def _may_meet(one: Operator, other: Operator) -> bool:
    return not one.pin or not other.pin or bool(set(one.pin) & set(other.pin))


def _refuse_reading(source: Step, place: Operator, sink: Step, path: str, has_state: bool) -> None:
    connector = source.action
    if not hasattr(connector, "_file_patterns") and connector.uses_files:
        connector = connector.for_sampling()  # `Paced` gives the source within.
    for pattern in getattr(connector, "_file_patterns", ()):
        for one in _filled_in(pattern, place):
            if glob.escape(one) != one and not Path(one).exists():
                wanted = _glob_parts(one)
                written = (path, f"{path}.partial")
                clashes = any(_fits(Path(p).resolve().parts, wanted) for p in written)
            else:
                # Without state the output appears only at the end, so editing in place is safe.
                clashes = _identity(one) == _identity(path) and (has_state or connector.is_endless)
            if clashes or (connector.is_endless and _looks_rotated(path, one)):
                raise sink.error(
                    f"it writes {path}, which {source.name!r} reads as {pattern}. Give the sink a "
                    "file that the source does not match, in another folder perhaps."
                )


def _looks_rotated(path: str, pattern: str) -> bool:
    """A source that follows `app.log` would take a new `app.log.gz` for a part of it."""
    written = Path(path).resolve()
    beside = [one for one in map(Path, matches(pattern)) if one.parent.resolve() == written.parent]
    names = {one.name: one.name for one in beside if written.name.startswith(one.name)}
    return rotated_from(written.name, names) is not None


def _written(sink: Step, operator: Operator) -> list[str]:
    """The files that a sink's replicas write, as far as they are known before it is placed."""
    paths, (least, most) = [], operator.replicas or (1, 1)
    for pattern in getattr(sink.action, "_file_patterns", ()):
        if "{index}" in pattern or "{node}" in pattern or least == 1:
            paths += _filled_in(pattern, operator)
        if "{index}" not in pattern and most > 1:
            for index in range(min(most, _REPLICAS_TO_TRY)):
                paths += _filled_in(numbered_path(pattern, index), operator)
    return paths


def numbered_path(path: str, index: int) -> str:
    """The file of one of several replicas that were given the same path."""
    plain = Path(path.removesuffix(".gz"))
    return str(plain.with_stem(f"{plain.stem}-{index}")) + ".gz" * path.endswith(".gz")


def _filled_in(pattern: str, operator: Operator) -> list[str]:
    nodes = operator.pin or ["local"]
    most = operator.replicas[1] if operator.replicas else len(nodes)
    choices = product(range(min(most, _REPLICAS_TO_TRY)), nodes)
    filled = (pattern.replace("{index}", str(i)).replace("{node}", node) for i, node in choices)
    return list(dict.fromkeys(filled))


def _identity(path: str) -> object:
    """The same for all links to one file."""
    try:
        status = Path(path).stat()
    except OSError:
        return Path(path).resolve()
    return status.st_dev, status.st_ino


def _glob_parts(pattern: str) -> tuple[str, ...]:
    parts = Path(pattern).parts
    fixed = next(index for index, part in enumerate(parts) if re.search(r"[*?[]", part))
    return (*map(glob.escape, Path(*parts[:fixed]).resolve().parts), *parts[fixed:])


def _fits(parts: tuple[str, ...], wanted: tuple[str, ...]) -> bool:
    """As `glob` would match a file that does not exist yet."""
    if not parts or not wanted:
        return not parts and wanted in ((), ("**",))
    is_hidden = parts[0].startswith(".") and not wanted[0].startswith(".")
    if wanted[0] == "**":
        return _fits(parts, wanted[1:]) or (not is_hidden and _fits(parts[1:], wanted))
    return not is_hidden and fnmatchcase(parts[0], wanted[0]) and _fits(parts[1:], wanted[1:])
