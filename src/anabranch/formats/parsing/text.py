"""Turns users' files into text. No other module chooses an encoding.

The JSON, YAML and XML parsers are given text, not bytes. From bytes, the last two refuse UTF-32
and some UTF-16, and the first accepts damaged UTF-8.
"""

import json
import os
import re
from pathlib import Path

from anabranch.model.errors import InputError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 256 * 2**20

_UNMARKED_UTF16 = re.compile(rb"([^\0]\0){2}|(\0[^\0]){2}")
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["']((?:iso|windows|latin)[-\w]+)""", re.I)


def encoding_of(start: bytes) -> str:
    """The Unicode encoding of a file that begins with these bytes."""
    encoding = json.detect_encoding(start)
    # JSON holds no NUL, so `json` takes any for a sign of UTF-16 or UTF-32. But a UTF-8 log
    # starts with NULs if it was truncated while its writer had it open.
    is_marked = encoding in ("utf-16", "utf-32")
    return encoding if is_marked or _UNMARKED_UTF16.match(start) else "utf-8-sig"


def read_text(path: PathLike, may_be_xml: bool = False) -> str:
    """The whole file, with every line ending as a line feed. XML may declare its encoding."""
    content = _read_bytes(path)
    declared = _XML_ENCODING.match(content) if may_be_xml else None
    try:
        text = content.decode(declared[1].decode() if declared else encoding_of(content))
    except UnicodeDecodeError as error:
        raise undecodable(path, error, "Save the file as UTF-8.") from None
    except LookupError as error:
        raise InputError(f"{path}:1: {error}. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text_or_bytes(path: PathLike) -> str | bytes:
    """For Java properties, whose library reads bytes as Latin-1 and so would garble Unicode."""
    content = _read_bytes(path)
    try:
        return content.decode(encoding_of(content))
    except UnicodeDecodeError:
        return content


def undecodable(path: PathLike, error: UnicodeDecodeError, fix: str, line: int = 1) -> InputError:
    """`line` is the line on which the bytes that were being decoded begin."""
    line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
    byte, encoding = error.object[error.start], error.encoding.upper()
    return InputError(f"{path}:{line}: the byte 0x{byte:02x} is not valid {encoding}. {fix}")


def unreadable(path: PathLike, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or error
    return InputError(f"{path}: cannot read it: {reason}. Check the path.")


def _read_bytes(path: PathLike) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: the file is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return content
