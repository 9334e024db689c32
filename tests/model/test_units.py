import pytest

from anabranch.model import units


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        *[(units.parse_rate, text, 80e6) for text in ("80 Mbit/s", "80Mbps", "80 mbps", "80 Mb/s")],
        *[
            (units.parse_rate, text, 80e6)
            for text in ("10 MB/s", "10 MBps", "8e7 bit/s", ".08 Gbit/s")
        ],
        (units.parse_rate, "1 KiB/s", 8192),
        (units.parse_rate, "64 kbits/sec", 64e3),
        (units.parse_size, "96 kB", 768e3),
        (units.parse_size, "2 GiB", 2**34),
        (units.parse_size, "512Mi", 2**32),
        (units.parse_duration, "4 ms", 0.004),
        (units.parse_duration, "2min", 120),
        (units.parse_capacity, "500 records/s", units.Capacity(500, in_records=True)),
        (units.parse_amount, "1 KiB", units.Amount(1024, is_size=True)),
    ],
)
def test_spellings(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("80", "has no unit"),
        ("80 mb/s", "bits or bytes"),
        ("80 MBPS", "bits or bytes"),
        ("80 Mbit", "no known rate unit"),
        ("1,500 Mbit/s", "ambiguous"),
        ("1 500 Mbit/s", "ambiguous"),
        ("-1 Mbit/s", "negative"),
        ("inf Mbit/s", "not finite"),
        (".nan", "not finite"),
        ("1e999 Mbit/s", "not finite"),
        ("1e200 Mbit/s", "out of range"),
        ("fast", "not a number"),
    ],
)
def test_refusals_name_the_value_and_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        units.parse_rate(text)
    assert repr(text) in str(caught.value)


@pytest.mark.parametrize(
    ("bps", "text"), [(67.5e6, "67.5 Mbit/s"), (999.99e6, "1 Gbit/s"), (0.5, "0.5 bit/s")]
)
def test_rates_print_in_a_fitting_unit(bps, text):
    assert units.format_rate(bps) == text


@pytest.mark.parametrize(("text", "hours"), [("1 day", 24), ("7d", 168), ("2 Weeks", 336)])
def test_days_and_weeks(text, hours):
    assert units.parse_duration(text) == 3600 * hours
