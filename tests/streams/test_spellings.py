import random
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from rillfold.errors import Invalid
from rillfold.streams.spellings import check_time_format, parse_times

BERLIN = ZoneInfo("Europe/Berlin")


def us(text):
    return (datetime.fromisoformat(text) - datetime.fromtimestamp(0, UTC)) // timedelta(0, 0, 1)


def read(value, time_format=None):
    times, reasons = parse_times([value], BERLIN, time_format)
    if reasons:
        assert times[0] == 0
    return reasons.get(0, int(times[0]))


@pytest.mark.parametrize(
    "value",
    [
        *("2010-12-25T19:26:00Z", "2010-12-25 20:26:00+01:00", "2010-12-25t19:26:00z"),
        *("2010-12-25T20:26", " 2010-12-25 20:26 ", "20101225T192600Z", "20101225202600"),
        *("2010-12-25 19:26:00 UTC", "2010-12-25 14:26:00 -0500 EST", "2010-12-25 20:26:00+01"),
        *("2010/12/25 20:26", "2010.12.25 20:26:00", "25.12.2010 20:26", "25-12-2010, 20:26"),
        *(
            "12/25/2010 8:26 PM",
            "12/25/2010 8:26\u202fp.m.",
            "25 Dec 2010 20:26",
            "2010-W51-6T20:26",
        ),
        *("December 25th, 2010 at 8:26pm", "25-DEC-2010 20:26:00", "25Dec2010:20:26:00"),
        *("Sat, 25 Dec 2010 19:26:00 GMT", "Sat, 25 Dec 2010 11:26:00 -0800"),
        *("[25/Dec/2010:12:26:00 -0700]", "Sat Dec 25 20:26:00 2010"),
        *("Sat Dec 25 19:26:00 +0000 2010", "Sat Dec 25 2010 21:26:00 GMT+0200 (Eastern Europe)"),
        *(1293305160, 1293305160.0, "1293305160", "1293305160.000", "1.29330516e9"),
        *(1293305160 * 10**3, "1293305160000", 1293305160 * 10**6, 1293305160 * 10**9),
    ],
)
def test_spellings_of_one_time(value):
    assert read(value) == us("2010-12-25T19:26Z")


@pytest.mark.parametrize(
    ("value", "time_format", "time"),
    [
        (0, None, "1970-01-01T00:00Z"),
        (1000, None, "1970-01-01T00:16:40Z"),
        (-1.5, None, "1969-12-31T23:59:58.5Z"),
        (1293305160.000001, None, "2010-12-25T19:26:00.000001Z"),
        ("8800000000.999999", None, "2248-11-10T20:26:40.999999Z"),
        ("2010-12-01", None, "2010-11-30T23:00Z"),
        ("20101201", None, "2010-11-30T23:00Z"),
        ("5/5/2010 12:05 AM", None, "2010-05-04T22:05Z"),
        ("2016-12-31T23:59:60Z", None, "2016-12-31T23:59:59Z"),
        ("2024-03-31 02:30:00", None, "2024-03-31T01:30Z"),  # skipped
        ("2024-10-27 02:30:00", None, "2024-10-27T00:30Z"),  # repeated
        ("1/12/2010 8:26", "%d/%m/%Y %H:%M", "2010-12-01T07:26Z"),
        ("1/12/2010 8:26", "%m/%d/%Y %H:%M", "2010-01-12T07:26Z"),
        ("1/12/2010 8:26 UTC", "%d/%m/%Y %H:%M %Z", "2010-12-01T08:26Z"),
        ("2010-12-01T08:26:00Z", "%d/%m/%Y", "2010-12-01T08:26Z"),
        (20101201, "%Y%m%d", "2010-11-30T23:00Z"),
        ("40513.5", "excel", "2010-12-01T11:00Z"),
        ("86400", "epoch_s", "1970-01-02T00:00Z"),
        (1500, "epoch_ms", "1970-01-01T00:00:01.5Z"),
        ("7", "epoch_us", "1970-01-01T00:00:00.000007Z"),
    ],
)
def test_reads(value, time_format, time):
    assert read(value, time_format) == us(time)


@pytest.mark.parametrize(
    ("value", "time_format", "reason"),
    [
        (None, None, "is missing"),
        (" ", "%Y", "is missing"),
        *[(value, None, "is not a time") for value in (True, float("nan"), [1], {}, "x" * 999)],
        *[(value, None, "known spelling") for value in ("12/01/10", "08:26", "Dec 2010", "NaN")],
        ("25 Dec 2010 08:26 CST", None, "known spelling"),
        *[
            (value, None, "not a real")
            for value in ("2010-02-30", "13/13/2010", "1/1/2010 13:00 PM")
        ],
        *[
            (value, None, '"excel"')
            for value in ("40513", "40513.35", 40513.35, "2010", "01122010")
        ],
        *[(value, None, '"epoch_ms"') for value in (10**10, 201012010826, 10**400, 1e300)],
        *[(value, None, "1700 to 2250") for value in ("1699-12-31", "2251-01-02", -(10**10))],
        ("0001-01-01T00:00:00+01:00", None, "1700 to 2250"),
        ("1e99", "excel", "1700 to 2250"),
        ("12/25/2010", "%d/%m/%Y", "does not match time_format"),
        ("2010-12-25", "%Y-%d-%m", "does not match time_format"),
    ],
)
def test_refuses(value, time_format, reason):
    assert reason in read(value, time_format)
    assert len(read(value, time_format)) < 250


@pytest.mark.parametrize("value", ["1/12/2010 8:26", "01.12.2010", "1-12-2010, 8:26:05 PM +0100"])
def test_an_ambiguous_date_names_a_format_that_reads_it(value):
    reason = read(value)
    assert reason.startswith(f"{value!r} could be 1 December or 12 January; set time_format")
    time = read(value, reason.split('"')[1])
    assert us("2010-11-30T23:00Z") <= time < us("2010-12-01T23:00Z")


@pytest.mark.parametrize("time_format", [None, "epoch_s", "epoch_ms", "epoch_ns"])
def test_a_value_means_the_same_in_any_batch(time_format):
    rng = random.Random(7)

    def seconds():
        return rng.randrange(7 * 10**8, 8 * 10**9)

    def moment():
        offset = timezone(timedelta(minutes=rng.randrange(-700, 700)))
        return datetime.fromtimestamp(seconds() + rng.random(), offset)

    def near_a_clock_change():
        return f"2024-{rng.choice(['03-31', '10-27'])}T0{rng.randrange(4)}:30:00"

    kinds = [
        seconds,
        near_a_clock_change,
        lambda: seconds() + rng.random(),
        lambda: seconds() * 10 ** rng.choice([0, 3]),
        lambda: seconds() * 10**3 + rng.randrange(1000),
        lambda: seconds() * 10**9 + rng.randrange(10**9),
        lambda: rng.randrange(-(10**9), 10**9),
        lambda: str(seconds()),
        lambda: moment().isoformat(),
        lambda: f"{moment():%Y-%m-%dT%H:%M:%S}.{rng.randrange(10**9):09}Z",
    ]
    strays = [True, None, "", "20101201", "20101201082600", "2010-12-01T00:00:00", 40513.5, 10**19]
    strays += ["1_700_000_000", "١٧٠٠٠٠٠٠٠٠", float("nan"), "9999-01-01T00:00:00Z", -(10**10), 5]
    for kind in kinds:
        for stray in [[], *([stray] for stray in strays)]:
            values = [kind() for _ in range(20)] + stray
            times, reasons = parse_times(values, BERLIN, time_format)
            together = [reasons.get(index, time) for index, time in enumerate(times.tolist())]
            assert together == [read(value, time_format) for value in values]


def test_checks_a_format():
    for good in ("%d/%m/%y", "%Y", "%d %b %Y %H:%M %z", "epoch_ms", "excel"):
        check_time_format(good)
    for bad in ("%d/%m", "dd/MM/yyyy", "%Y %Q", "%Y %Y", ""):
        with pytest.raises(Invalid, match="strptime format with a year"):
            check_time_format(bad)
