"""Dates as people and spreadsheets write them. `datetime` parses; this module picks the format.

`dateutil` would guess: it swaps a day and a month that do not fit, and reads GMT+2 as UTC-2.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_MONTH = r"[A-Za-z]{3,9}\.?"
_WRITTEN = re.compile(
    r"(?:[A-Za-z]{3,9},? +)??"  # A weekday.
    r"(?P<day>\d{4}[-/.]\d\d?[-/.]\d\d?"
    r"|\d\d?(?P<mark>[-/.])\d\d?(?P=mark)(?:\d{4}|\d\d)"
    rf"|\d\d?\.?[-/ ]{_MONTH}[-/ ](?:\d{{4}}|\d\d)"
    rf"|{_MONTH} \d\d?,? \d{{4}})"
    r"(?:[,:T ] *(?P<clock>\d\d?:\d\d.*))?"
)
_CLOCK = re.compile(r"(\d\d?)(:[\d:.,]+) ?([AP]M)? ?(?:Z|UTC|GMT)? ?([-+][\d:]+)?", re.IGNORECASE)
_FIX = "Write it as 2026-04-03 14:30:00."


def is_date(text: str) -> bool:
    return bool(_ISO.match(text) or _match(text))


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Decided by the first date with a part over 12, such as 14/03/2026. None if none has one."""
    for text in texts:
        if (match := _match(text)) and match["mark"]:
            first, second, _ = map(int, match["day"].split(match["mark"]))
            if max(first, second) > 12:
                return first > 12
    return None


def parse_date(text: str, day_first: bool | None) -> float:
    """Unix time, in UTC unless an offset is stated. Raises `ValueError` rather than guess."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _parse_written(text, day_first)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _match(text: str) -> re.Match[str] | None:
    return _WRITTEN.fullmatch(" ".join(text.split()))


def _parse_written(text: str, day_first: bool | None) -> datetime:
    match = _match(text)
    days = _possible_days(match["day"], day_first) if match else frozenset()
    if len(days) > 1:
        raise ValueError(
            f"{text!r} is ambiguous: no date in the file shows the order of day, month and "
            f"year. {_FIX}"
        )
    if match and days and (clock := _CLOCK.fullmatch(match["clock"] or "0:00")):
        hour, rest, half, offset = int(clock[1]), clock[2], clock[3], clock[4] or ""
        if half and hour <= 12:
            hour = hour % 12 + 12 * (half.upper() == "PM")
        with suppress(ValueError):
            return datetime.fromisoformat(f"{min(days)}T{hour:02}{rest}{offset}")
    order = {True: " with the day first", False: " with the month first", None: ""}[day_first]
    raise ValueError(f"{text!r} is not a date{order}, or has a time zone's name. {_FIX}")


@lru_cache(maxsize=64)
def _possible_days(day: str, day_first: bool | None) -> frozenset[str]:
    """The ISO dates that `day` may stand for."""
    formats = ["%Y %m %d"]
    if day_first is not False and "." not in day:
        formats.append("%y %m %d")
    for year in ("%Y", "%y"):
        formats += [f"%d %b {year}", f"%d %B {year}", f"%b %d {year}", f"%B %d {year}"]
        if day_first is not False:
            formats.append(f"%d %m {year}")
        # Countries that write dates with points put the day first.
        if day_first is False or (day_first is None and "." not in day):
            formats.append(f"%m %d {year}")
    words, found = " ".join(re.findall(r"\w+", day)), set()
    for format in formats:
        with suppress(ValueError):
            found.add(datetime.strptime(words, format).date().isoformat())
    return frozenset(found)
