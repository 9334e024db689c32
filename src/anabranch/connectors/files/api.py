"""`Lines`, `JsonLines` and `Csv`: files with one record on each line."""

import codecs
import os
from collections.abc import Iterable, Sequence

from anabranch.connectors.files.clashes import numbered_path
from anabranch.connectors.files.line_formats import CsvFormat, JsonFormat, LineFormat
from anabranch.connectors.files.listing import Inputs
from anabranch.connectors.files.reader import FileReader
from anabranch.connectors.files.writers import GrowingFileWriter, WholeFileWriter
from anabranch.flow.connector import Context, Reader, Sink, Source, Writer, for_each_replica
from anabranch.formats.output import is_stdout, is_stream, remove_stale_partial
from anabranch.formats.parsing.text import PathLike
from anabranch.model.errors import InputError

_STDIO = "-"


class _LineFiles(Source, Sink):
    def __init__(
        self,
        path: PathLike | Iterable[PathLike],
        *,
        encoding: str | None = None,
        errors: str = "strict",
        follow: bool = False,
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
        self._encoding, self._errors, self._follow = encoding, errors, follow

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._paths!r})"

    @property
    def can_replay(self) -> bool:
        return not any(path == _STDIO or is_stream(path) for path in self._paths)

    @property
    def is_endless(self) -> bool:
        return self._follow

    @property
    def uses_stdout(self) -> bool:
        return any(path == _STDIO or is_stdout(path) for path in self._paths)

    @property
    def uses_files(self) -> bool:
        return not all("{node}" in path for path in self._paths)

    @property
    def _file_patterns(self) -> Sequence[str]:
        return [path for path in self._paths if path != _STDIO and not is_stream(path)]

    def reader(self, context: Context) -> Reader:
        owned = [_own_path("/dev/stdin" if one == _STDIO else one, context) for one in self._paths]
        inputs = Inputs(owned, self._encoding, self._errors, self._format)
        return FileReader(inputs, self._follow, context)

    def writer(self, context: Context) -> Writer:
        path = self._target(context)
        encoder = codecs.getincrementalencoder(self._encoding or "utf-8")(self._errors)
        if context.folder and not is_stream(path):
            return GrowingFileWriter(path, self._format(), encoder, context)
        return WholeFileWriter(path, self._format(), encoder)

    def abandon(self, context: Context) -> None:
        if len(self._paths) == 1:
            remove_stale_partial(self._target(context))

    def _target(self, context: Context) -> str:
        if len(self._paths) != 1:
            raise InputError(f"{self!r}: a sink writes one file. Give it one path.")
        path = "/dev/stdout" if self._paths[0] == _STDIO else self._paths[0]
        own, sharers = _own_path(path, context)
        if len(sharers) == 1 or is_stream(own):
            return own
        return numbered_path(own, context.index)

    def _format(self) -> LineFormat:
        return LineFormat()


class Lines(_LineFiles):
    """Text files. As a source, yields lines without their ends; as a sink, writes `str(record)`.

    A source takes a path, a glob or a list of them, and its replicas share the lines. With `follow`
    it waits for new lines and new files, through rotations. `-` is standard input or output, and
    gzip works. A sink of one replica writes the file named, and several write `name-0.txt` and so
    on. With `{node}` or `{index}` in the path, each node or replica has its own.

    Files are read as UTF-8, or as their byte-order mark says, unless `encoding` is given.
    With a state folder, each line of a regular file is read and written exactly once.
    """


class JsonLines(_LineFiles):
    """Files with one JSON value on each line; blank lines are skipped. Otherwise like `Lines`."""

    def _format(self) -> LineFormat:
        return JsonFormat()


class Csv(_LineFiles):
    """Tables. As a source, yields a dict of text for each row. Otherwise like `Lines`.

    `columns` replaces the header's names; with neither, rows are lists. The delimiter is detected
    from the header unless given, and a title above it is skipped. A sink takes mappings,
    dataclasses and tuples, and writes a header if it knows the columns.

    With `quoting=False` a quote is an ordinary character, and with True it always encloses a value.
    By default it encloses one too, but a file of tabs in which that is doubtful is refused.
    """

    def __init__(
        self,
        path: PathLike | Iterable[PathLike],
        *,
        delimiter: str | None = None,
        columns: Sequence[str] | None = None,
        header: bool = True,
        quoting: bool | None = None,
        encoding: str | None = None,
        errors: str = "strict",
        follow: bool = False,
    ) -> None:
        super().__init__(path, encoding=encoding, errors=errors, follow=follow)
        if isinstance(columns, str) or (delimiter is not None and len(delimiter) != 1):
            raise InputError(
                f"{self!r}: give columns as a list, and one character as the delimiter."
            )
        self._layout = delimiter, columns, header, quoting

    def _format(self) -> LineFormat:
        return CsvFormat(*self._layout)


def _own_path(pattern: str, context: Context) -> tuple[str, list[int]]:
    """This replica's path, and the indices of all the replicas that have the same one."""
    paths = for_each_replica(pattern, context)
    own = paths[context.index]
    return own, [index for index, path in enumerate(paths) if path == own]
