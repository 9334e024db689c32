"""Arguments of the public functions: a number in base units, or text with a unit."""

import math
from collections.abc import Callable

from anabranch.formats.parsing.fields import Field
from anabranch.model import units
from anabranch.model.errors import Origin


def argument(name: str, value: object) -> Field:
    """A field whose errors name the argument."""
    return Field(value, (), Origin(name))


def _parser(value: float | str, with_unit: Callable[[str], float]) -> Callable[[str], float]:
    return with_unit if isinstance(value, str) else units.parse_number


def seconds_of(name: str, value: float | str) -> float:
    if value == math.inf:
        return math.inf
    return argument(name, value).parsed(_parser(value, units.parse_duration))


def rate_of(value: float | str | None) -> float | None:
    if value is None:
        return None
    return argument("rate", value).positive(_parser(value, units.parse_rate))
