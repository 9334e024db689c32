"""What a reader is given, and where it leaves its warnings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from anabranch.formats.parsing.text import PathLike, read_text
from anabranch.model.errors import InputError

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class InputFile:
    """A file that has been read once, so that it may be a pipe."""

    name: str
    text: str

    @classmethod
    def read(cls, path: PathLike) -> "InputFile":
        # Text copied from a terminal or a web page has colour codes and no-break spaces.
        text = read_text(path, may_be_xml=True)
        return cls(str(path), _COLOUR.sub("", text).replace("\xa0", " "))

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.name}: {problem}")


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
