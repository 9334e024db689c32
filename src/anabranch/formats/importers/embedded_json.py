"""Finds JSON objects in the middle of other text, such as a log or the output of a command."""

import json
import re
from functools import partial
from typing import Any

from anabranch.formats.importers.request import InputFile
from anabranch.formats.parsing.document import NUMBERS_AS_TEXT
from anabranch.formats.parsing.fields import Field
from anabranch.model.errors import KeyPath, Origin

_START = re.compile(r'\{\s*"')
# C programs such as iperf3 print `nan` and `inf`, which are not valid JSON.
_C_NUMBER = re.compile(r'(?<=":)\s*-?(?:nan|inf)\b')
# `json` counts lines from the start of the text for each error, so many errors are slow.
_MAX_FAILURES = 200


def find_objects(source: InputFile) -> tuple[list[Field], list[tuple[str, str]]]:
    """The whole objects, and the place and the problem of each damaged one.

    Numbers stay text, as in our own files. A repeated key gets `#2` after its name.
    """
    text = _C_NUMBER.sub(" null", source.text)
    decoder = json.JSONDecoder(object_pairs_hook=_numbered, strict=False, **NUMBERS_AS_TEXT)
    objects: list[Field] = []
    damaged: list[tuple[str, str]] = []
    position, line, counted_to = 0, 1, 0
    while (start := _START.search(text, position)) and len(damaged) < _MAX_FAILURES:
        line, counted_to = line + text.count("\n", counted_to, start.start()), start.start()
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            is_cut = not text[error.pos :].strip() or error.msg.startswith("Unterminated")
            problem = "is cut short" if is_cut else f"breaks on line {error.lineno}: {error.msg}"
            damaged.append((f"{source.name}:{line}", f"the JSON that starts here {problem}."))
            # A run that was killed may be followed by a whole one, whose brace starts a line.
            next_run = text.find("\n{", start.end(), error.pos + 1)
            position = next_run if next_run >= 0 else max(error.pos, start.end())
        except RecursionError:
            damaged.append((f"{source.name}:{line}", "the JSON here nests too deeply."))
            break
        else:
            objects.append(Field(value, (), Origin(source.name, partial(_line_of_object, line))))
    return objects, damaged


def member(parent: Field, *keys: str) -> Field | None:
    """The value under the nested `keys`, if any. Unlike `Field.record`, it allows unknown keys."""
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
    """A number, or None if the tool had no figure and wrote nothing, NaN or a negative one."""
    found = member(parent, *keys)
    if found is None or re.match(r"-|nan|inf", found.text().strip(), re.IGNORECASE):
        return None
    return found.number()


def _numbered(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        mapping[f"{key}#2" if key in mapping else key] = value
    return mapping


def _line_of_object(line: int, path: KeyPath) -> int | None:
    """An error about a whole object gives its first line. One about a key gives only the key."""
    return None if path else line
