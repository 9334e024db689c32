"""Files with one record on each line."""

import codecs
import errno
import json
import os
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from anabranch.connectors.line_stream import LineStream
from anabranch.flow.ports import Context, Reader, Sink, Source, Writer
from anabranch.formats.output import OutputFile, discard_abandoned_draft, is_stream
from anabranch.formats.text import PathLike, unreadable
from anabranch.model.errors import InputError, RunError


class _LineFiles(Source, Sink):
    def __init__(
        self,
        path: PathLike | Iterable[PathLike],
        *,
        encoding: str | None = None,
        errors: str = "strict",
    ) -> None:
        paths = [path] if isinstance(path, str | os.PathLike) else path
        try:
            self._paths = [os.fspath(each) for each in paths]
            codecs.lookup(encoding or "utf-8")
            codecs.lookup_error(errors)
        except (TypeError, LookupError) as error:
            raise InputError(f"{type(self).__name__}({path!r}): {error}.") from None
        if not self._paths:
            raise InputError(
                f"{type(self).__name__}: the list of files is empty. Name at least one."
            )
        self._encoding, self._errors = encoding, errors

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._paths!r})"

    def reader(self, context: Context) -> Reader:
        return _FileReader(self, context)

    def writer(self, context: Context) -> Writer:
        return _FileWriter(self, self._target(context))

    def abandon(self, context: Context) -> None:
        if len(self._paths) == 1:
            discard_abandoned_draft(self._target(context))

    def _target(self, context: Context) -> str:
        if len(self._paths) != 1:
            raise InputError(f"{self!r}: a sink writes one file. Give it one path.")
        own, sharers = _own_path(self._paths[0], context)
        if len(sharers) == 1 or is_stream(own):
            return own
        return str(Path(own).with_stem(f"{Path(own).stem}-{context.index}"))

    @abstractmethod
    def _parse(self, lines: list[str], path: str, numbers: range) -> list[Any]: ...

    @abstractmethod
    def _format(self, records: Iterable[Any]) -> str: ...


class Lines(_LineFiles):
    """Text files. As a source, yields lines without their ends; as a sink, writes `str(record)`.

    A source takes one path or several, and its replicas share the lines between them. A sink of
    one replica writes the file named, and several write `name-0.txt`, `name-1.txt` and so on. With
    `{node}` or `{index}` in the path, each node or replica has its own. A sink's file is replaced
    only when the run succeeds; until then its lines gather in `name.txt.partial`.

    Files are read as UTF-8, or as their byte-order mark says, unless `encoding` is given.
    """

    def _parse(self, lines: list[str], path: str, numbers: range) -> list[Any]:
        return lines

    def _format(self, records: Iterable[Any]) -> str:
        return "".join([f"{record}\n" for record in records])


class JsonLines(_LineFiles):
    """Files with one JSON value on each line; blank lines are skipped. Otherwise like `Lines`."""

    def _parse(self, lines: list[str], path: str, numbers: range) -> list[Any]:
        records = []
        for number, line in zip(numbers, lines, strict=True):
            try:
                records.append(msgspec.json.decode(line))
            except (ValueError, RecursionError):
                records += _parse_leniently(line, f"{path}:{number}")
        return records

    def _format(self, records: Iterable[Any]) -> str:
        encode = msgspec.json.Encoder(enc_hook=_as_plain_data).encode
        return b"".join([encode(record) + b"\n" for record in records]).decode()


def _parse_leniently(line: str, place: str) -> list[Any]:
    """Python's own parser takes the NaN that Python writes, and says where a line goes wrong."""
    try:
        return [json.loads(line)] if line.strip() else []
    except (ValueError, RecursionError) as error:
        reason = (
            f"{error.msg} at column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        raise InputError(
            f"{place}: {line[:80]!r} is not valid JSON: {reason}. Put one whole value on each line."
        ) from None


def _as_plain_data(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON here, as a value or a key")


def _own_path(pattern: str, context: Context) -> tuple[str, list[int]]:
    """This replica's path, and the indices of all the replicas that have the same one."""
    paths = [
        pattern.replace("{index}", str(index)).replace("{node}", node)
        for index, node in enumerate(context.nodes)
    ]
    own = paths[context.index]
    return own, [index for index, path in enumerate(paths) if path == own]


class _FileReader(Reader):
    def __init__(self, files: _LineFiles, context: Context) -> None:
        self._files, self._context = files, context
        self._paths = deque(_own_path(path, context) for path in files._paths)
        self._stream: LineStream | None = None
        self._sharers = [context.index]
        self._records: list[Any] = []
        self._taken = 0
        # A wrong name should end the run before any work is done, not when its turn comes.
        for path, _ in self._paths:
            try:
                Path(path).stat()
                if Path(path).is_dir():
                    raise OSError(errno.EISDIR, "it is a folder")
            except OSError as error:
                raise unreadable(path, error) from None

    def read(self, limit: int) -> list[Any] | None:
        while self._taken == len(self._records):
            if not self._stream and not self._open_next():
                return None
            assert self._stream
            lines = self._stream.read()
            if lines is None:
                self._stream = None
            elif not lines:
                return []
            else:
                try:
                    self._keep_own(lines, self._stream)
                except InputError:
                    self._stream.close()
                    raise
        records = self._records[self._taken : self._taken + limit]
        self._taken += len(records)
        return records

    def stop(self) -> None:
        self._paths.clear()
        if self._stream:
            if not self._stream.is_pipe:
                self._taken = len(self._records)
            self._stream.close()

    def _open_next(self) -> bool:
        if not self._paths:
            return False
        path, self._sharers = self._paths.popleft()
        self._stream = LineStream(path, self._files._encoding, self._files._errors)
        if self._stream.is_pipe and len(self._sharers) > 1:
            self._stream.close()
            raise InputError(f"{path}: replicas cannot share a pipe. Give the source one replica.")
        return True

    def _keep_own(self, lines: list[str], stream: LineStream) -> None:
        first = stream.lines_read - len(lines)
        turn, sharers = self._sharers.index(self._context.index), len(self._sharers)
        own = slice((turn - first) % sharers, None, sharers)
        numbers = range(first + 1, stream.lines_read + 1)
        self._records, self._taken = self._files._parse(lines[own], stream.path, numbers[own]), 0


class _FileWriter(Writer):
    def __init__(self, files: _LineFiles, path: str) -> None:
        self._files, self._path = files, path
        self._encode = codecs.getincrementalencoder(files._encoding or "utf-8")(
            files._errors
        ).encode
        self._output = OutputFile(path)

    def write(self, records: Iterable[Any]) -> None:
        text = self._files._format(records)
        try:
            self._output.file.write(self._encode(text))
            self._output.file.flush()
        except (OSError, UnicodeError) as error:
            raise RunError(f"{self._path}: cannot write it: {error}.") from None

    def finish(self) -> None:
        self._output.sync()

    def commit(self) -> None:
        self._output.commit()
