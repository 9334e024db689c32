"""JSON objects in the middle of other text, such as a log or the output of a command."""

import json
import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from anabranch.formats.importers.request import InputFile
from anabranch.formats.parsing.fields import Field
from anabranch.model.errors import KeyPath, Origin

_START = re.compile(r'\{\s*"')
# C's printf spells these in a way that JSON does not allow.
_C_NUMBER = re.compile(r'(?<=":)\s*-?(?:nan|inf)\b')
# Each failure costs a pass over the text before it.
_MOST_FAILURES = 200


@dataclass
class EmbeddedJson:
    objects: list[Field] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)
    """Where something began as an object and did not end as one."""


def find_objects(source: InputFile) -> EmbeddedJson:
    """Numbers stay text, as in our own files. A repeated key gets `#2` after its name."""
    text = _C_NUMBER.sub(" null", source.text)
    decoder = json.JSONDecoder(
        object_pairs_hook=_numbered,
        parse_int=str,
        parse_float=str,
        parse_constant=str,
        strict=False,
    )
    found, position, line, counted_to = EmbeddedJson(), 0, 1, 0
    while (start := _START.search(text, position)) and len(found.damage) < _MOST_FAILURES:
        line, counted_to = line + text.count("\n", counted_to, start.start()), start.start()
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            is_cut = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
            problem = "is cut short" if is_cut else f"breaks on line {error.lineno}: {error.msg}"
            found.damage.append(f"{source.name}:{line}: the JSON that starts here {problem}.")
            # A run that was killed may be followed by a whole one, which starts a line.
            position = _next_at_margin(text, start.end(), error.pos)
        except RecursionError:
            found.damage.append(f"{source.name}:{line}: the JSON here nests too deeply.")
            break
        else:
            found.objects.append(Field(value, (), Origin(source.name, partial(_at, line))))
    return found


def member(parent: Field, *keys: str) -> Field | None:
    """What lies under `keys`, if it is there. Other tools' objects may hold any other key."""
    for key in keys:
        if not isinstance(parent.value, dict) or parent.value.get(key) is None:
            return None
        parent = Field(parent.value[key], (*parent.path, key), parent.origin)
    return parent


def required(parent: Field, *keys: str) -> Field:
    if found := member(parent, *keys):
        return found
    raise parent.error(f"the key {'.'.join(keys)!r} is missing. Save the whole output again.")


def text_of(parent: Field, *keys: str) -> str:
    found = member(parent, *keys)
    return found.text().strip() if found else ""


def items_of(parent: Field, *keys: str) -> list[Field]:
    found = member(parent, *keys)
    return found.items() if found else []


def measured(parent: Field, *keys: str) -> float | None:
    """None for what tools write when they have no figure: nothing, NaN or a negative number."""
    found = member(parent, *keys)
    if found is None or re.match(r"-|nan|inf", found.text().strip(), re.IGNORECASE):
        return None
    return found.number()


def _numbered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        mapping[f"{key}#2" if key in mapping else key] = value
    return mapping


def _next_at_margin(text: str, start: int, otherwise: int) -> int:
    at_margin = text.find("\n{", start, otherwise + 1)
    return at_margin if at_margin >= 0 else max(otherwise, start)


def _at(line: int, path: KeyPath) -> int | None:
    """A key's path says where it is, and an object's first line tells it from its neighbours."""
    return None if path else line
