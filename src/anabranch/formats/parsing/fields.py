"""Typed access to users' data. Every error names the place, the value and the fix."""

import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeVar

from anabranch.model import units
from anabranch.model.errors import InputError, KeyPath, Origin, suggest

T = TypeVar("T")
Word = TypeVar("Word", bound=str)

FORMAT = 1
# JSON has no comments, so it needs keys to name its schema and to mark what `convert` assumed.
COMMON_KEYS = ("format", "name", "$schema", "assumed")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def clean_name(text: str) -> str:
    """One spelling for names that look the same: no outer spaces, and accents composed."""
    return unicodedata.normalize("NFC", text.replace("\xa0", " ").strip())


@dataclass(frozen=True, slots=True)
class Field:
    """A value from a user, with the keys that lead to it and the file that it came from."""

    value: object
    path: KeyPath
    origin: Origin

    def error(self, problem: str) -> InputError:
        return self.origin.error(self.path, problem)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, Mapping)

    @property
    def is_list(self) -> bool:
        return isinstance(self.value, list | tuple)

    def entries(self) -> dict[str, "Field"]:
        """A mapping whose keys are the user's own names."""
        entries = {}
        for key, value in self._mapping().items():
            path = (*self.path, str(key))
            name = Field(key, path, self.origin).name()
            if name in entries:
                raise self.origin.error(path, f"repeated key {name!r}. Keep only one.")
            entries[name] = Field(value, path, self.origin)
        return entries

    def record(self, known: Collection[str], required: Sequence[str] = ()) -> dict[str, "Field"]:
        """A mapping with fixed keys. A key with no value counts as left out."""
        fields = {}
        for key, value in self._mapping().items():
            field = Field(value, (*self.path, str(key)), self.origin)
            if key not in known:
                raise field.error(f"unknown key {key!r}. {suggest(str(key), known)}")
            if value is not None:
                fields[str(key)] = field
        for key in required:
            if key not in fields:
                raise self.error(f"the key {key!r} is missing or empty. Add it.")
        return fields

    def items(self) -> list["Field"]:
        """A list; a single value stands for a list of one."""
        if not isinstance(self.value, list | tuple):
            return [self]
        return [Field(item, (*self.path, i), self.origin) for i, item in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str | Real):
            raise self.error(f"found {self._shown()}. Write a single value here.")
        return str(self.value)

    def name(self) -> str:
        name = clean_name(self.text())
        if not name:
            raise self.error("the name is empty. Write one.")
        if not name.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
            raise self.error(f"the name {name!r} holds a control character. Remove it.")
        return name

    def choice(self, known: Collection[Word]) -> Word:
        text = self.text().strip()
        for word in known:
            if word == text.lower():
                return word
        raise self.error(f"unknown value {text!r}. {suggest(text, known)}")

    def boolean(self) -> bool:
        text = self.text().strip()
        if text.lower() not in _BOOLEANS:
            raise self.error(f"{text!r} is neither true nor false. Write one of the two.")
        return _BOOLEANS[text.lower()]

    def parsed(self, parse: Callable[[str], T]) -> T:
        text = self.text()
        try:
            return parse(text)
        except ValueError as error:
            raise self.error(str(error)) from None

    def number(self) -> float:
        return self.parsed(units.parse_number)

    def positive(self, parse: Callable[[str], float] = units.parse_number) -> float:
        if value := self.parsed(parse):
            return value
        raise self.error(f"{self.text()!r} is zero. Write more than 0, or leave it out.")

    def rate_unit(self) -> float:
        """Bits per second in a unit such as `Mbit/s`."""
        return self.parsed(lambda unit: units.rate_unit(unit.strip(), unit))

    def whole(self, least: int, most: int) -> int:
        number = self.number()
        if not number.is_integer() or not least <= number <= most:
            raise self.error(f"{self.text()!r} must be a whole number from {least} to {most:,}.")
        return int(number)

    def amounts(self) -> dict[str, units.Amount]:
        return {name: field.parsed(units.parse_amount) for name, field in self.entries().items()}

    def check_format(self) -> None:
        """Refuse a file from a later release before its new keys are taken for typos."""
        stated = self.value.get("format") if isinstance(self.value, Mapping) else None
        field = Field(stated, ("format",), self.origin)
        if stated is not None and field.number() != FORMAT:
            raise field.error(
                f"this release reads format {FORMAT}, not {field.text()}. Upgrade Anabranch."
            )

    def _mapping(self) -> Mapping[object, object]:
        if self.value is not None and not isinstance(self.value, Mapping):
            raise self.error(f"{self._shown()} is not a mapping. Write 'key: value' pairs.")
        return self.value or {}

    def _shown(self) -> str:
        if self.is_mapping or self.is_list:
            return "a mapping" if self.is_mapping else "a list"
        return "nothing" if self.value is None else repr(self.value)[:60]
