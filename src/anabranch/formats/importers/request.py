"""What an importer is given: a file, and the options of the conversion."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from anabranch.formats.parsing.text import PathLike, read_text
from anabranch.model.errors import InputError

_COLOUR = re.compile(r"\x1b\[[\d;]*m")


@dataclass(frozen=True)
class InputFile:
    """A file's text. Detection and import share it, since a pipe can be read only once."""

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
    """The options of one call of `convert`, and the warnings that importers have added."""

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
