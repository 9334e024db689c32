"""What a reader is given, and where it leaves its warnings."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from anabranch.formats.parsing.text import PathLike, decoded, read_bytes
from anabranch.model.errors import InputError

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["']((?:iso|windows|latin)[-\w]+)""", re.I)


@dataclass(frozen=True)
class InputFile:
    """A file that has been read once, so that it may be a pipe."""

    name: str
    text: str

    @classmethod
    def read(cls, path: PathLike) -> "InputFile":
        content = read_bytes(path)
        declared = _XML_ENCODING.match(content)
        try:
            encoding = codecs.lookup(declared[1].decode()).name if declared else None
        except LookupError as error:
            raise InputError(f"{path}:1: {error}. Save the file as UTF-8.") from None
        # What was copied from a terminal or a web page has colours and no-break spaces.
        text = _COLOUR.sub("", decoded(content, path, encoding)).replace("\xa0", " ")
        return cls(str(path), text)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")

    def damaged(self, damage: list[str], otherwise: str) -> InputError:
        return InputError(f"{damage[0]} Save it again.") if damage else self.error(otherwise)


@dataclass(frozen=True)
class Request:
    """The options of one conversion; `convert` describes them."""

    properties: PathLike | None
    env: bool
    local: bool
    break_cycles: bool
    pin: Mapping[str, str]
    broker: str | None
    slots: int | None
    unit_bps: float | None
    column: str | None
    default_bps: float | None
    rename: Mapping[str, str]
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
