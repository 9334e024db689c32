"""Output files that appear whole or not at all."""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from anabranch.formats.parsing.text import PathLike
from anabranch.model.errors import AnabranchError, InputError


def draft_of(path: PathLike) -> Path:
    """Where the content of `path` gathers until it is complete."""
    target = Path(path).resolve()
    return target.with_name(target.name + ".partial")


class OutputFile:
    """Writes to a draft beside the file and renames it at `commit`.

    A pipe or a device such as /dev/stdout cannot be replaced, and is written directly.
    """

    def __init__(self, path: PathLike) -> None:
        self._target = Path(path).resolve()
        self._draft: Path | None = None
        self.file: BinaryIO
        try:
            if Path(path).is_dir():
                raise InputError(f"{path}: cannot write it: it is a folder. Name a file.")
            if (descriptor := _descriptor(path)) is not None:
                # Opening it anew would write at an offset of its own, over what others print.
                self.file = os.fdopen(os.dup(descriptor), "wb")
            elif is_stream(path):
                self.file = Path(path).open("ab")  # noqa: SIM115
            else:
                self._draft = draft_of(path)
                self.file = _open_alone(self._draft, path)
        except OSError as error:
            raise InputError(
                f"{path}: cannot write it: {error.strerror}. Check its folder."
            ) from None

    def sync(self) -> None:
        """Put all content on disk, so that a full disk shows before anything is replaced."""
        self.file.flush()
        if self._draft:
            os.fsync(self.file.fileno())

    def commit(self) -> None:
        self.sync()
        if os.name == "nt":
            self.file.close()
        if self._draft:
            with contextlib.suppress(FileNotFoundError):
                self._draft.chmod(stat.S_IMODE(self._target.stat().st_mode))
            self._draft.replace(self._target)
            self._draft = None
        self.file.close()

    def discard(self) -> None:
        """Leave the file as it was. After `commit` this does nothing."""
        with contextlib.suppress(OSError):
            self.file.close()
        if self._draft:
            self._draft.unlink(missing_ok=True)
            self._draft = None


@contextlib.contextmanager
def saving(path: PathLike | None, inputs: Iterable[PathLike]) -> Iterator[Callable[[str], None]]:
    """Claim `path` before long work, and yield the function that fills it. None saves nothing."""
    if path is None:
        yield lambda _: None
        return
    refuse_an_input(path, inputs)
    output = OutputFile(path)

    def save(text: str) -> None:
        try:
            output.file.write(text.encode())
            output.commit()
        except OSError as error:
            raise AnabranchError(f"{path}: cannot write it: {error.strerror}.") from None

    try:
        yield save
    finally:
        output.discard()


def refuse_an_input(path: PathLike, inputs: Iterable[PathLike]) -> None:
    if any(Path(path).resolve() == Path(given).resolve() for given in inputs):
        raise InputError(
            f"{path}: this is one of the inputs or outputs already. Name another file."
        )


def refuse_another_kind(path: Path | None, *suffixes: str) -> None:
    """A flow's code may read any file, so one that looks like its data is never replaced."""
    if path and path.suffix.lower() not in suffixes and has_content(path):
        raise InputError(f"{path}: it exists, and is no {suffixes[0]} file. Name another.")


def has_content(path: Path) -> bool:
    return not is_stream(path) and path.is_file() and path.stat().st_size > 0


def discard_abandoned_draft(path: PathLike) -> None:
    """Remove the draft that a killed writer left, unless a living one holds it."""
    with contextlib.suppress(OSError, InputError):
        if (draft := draft_of(path)).exists():
            with _open_alone(draft, path):
                draft.unlink()


def sync_folder(path: PathLike) -> None:
    """A new or renamed file survives a power cut only once its folder is on disk too."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_stdout(path: PathLike) -> bool:
    return _descriptor(path) == 1


def is_stream(path: PathLike) -> bool:
    # /dev/stdout is a regular file when the shell redirects it, and must still not be replaced.
    return _descriptor(path) is not None or (Path(path).exists() and not Path(path).is_file())


def _descriptor(path: PathLike) -> int | None:
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", str(path))
    return int(numbered[1]) if numbered else {"/dev/stdout": 1, "/dev/stderr": 2}.get(str(path))


def _open_alone(draft: Path, path: PathLike) -> BinaryIO:
    file = draft.open("ab")
    if os.name != "nt":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise InputError(
                f"{path}: another sink or command is writing this file. Give each its own."
            ) from None
    file.truncate(0)
    return file
