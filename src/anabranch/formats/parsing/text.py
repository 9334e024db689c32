"""Users' text files, in whichever Unicode encoding they were saved."""

import codecs
import os
import re
from pathlib import Path

from anabranch.model.errors import InputError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 256 * 2**20

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def detect_encoding(start: bytes) -> str:
    """The encoding of a file that begins with these bytes; UTF-8 unless they say otherwise."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if re.match(rb"([^\0]\0){2}", start):
        return "utf-16-le"
    if re.match(rb"(\0[^\0]){2}", start):
        return "utf-16-be"
    return "utf-8-sig"


def read_text(path: PathLike) -> str:
    """The whole file, with every line ending as a line feed."""
    return decoded(read_bytes(path), path)


def read_bytes(path: PathLike) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: the file is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return content


def decoded(content: bytes, path: PathLike, encoding: str | None = None) -> str:
    encoding = encoding or detect_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{path}:{line}: the byte 0x{error.object[error.start]:02x} is not valid "
            f"{error.encoding.upper()}. Save the file as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def unreadable(path: PathLike, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(f"{path}: cannot read it: {reason}. Check the path.")
