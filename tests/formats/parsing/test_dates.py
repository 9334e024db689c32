from datetime import datetime

import pytest

from anabranch.formats.parsing.dates import parse_date


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("3 Apr 2026 14:30 GMT+0200", "2026-04-03T12:30Z"),
        ("03/Apr/2026:14:30:00 +0200", "2026-04-03T12:30Z"),
        ("2026/04/03", "2026-04-03T00:00Z"),
        ("03.04.70", "1970-04-03T00:00Z"),
    ],
)
def test_dates_in_a_column_with_the_day_first(text, meant):
    assert parse_date(text, day_first=True) == datetime.fromisoformat(meant).timestamp()
