import random
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from rillfold.stats.calendar import GRAINS, Calendar
from rillfold.times import DAY, HOUR, spell, to_us

ZONES = ["UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Sao_Paulo", "America/St_Johns"]
ZONES += ["Australia/Lord_Howe", "Pacific/Apia"]


@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Berlin", "2026-03-29", 23),
        ("Europe/Berlin", "2026-10-25", 25),
        ("America/Sao_Paulo", "2017-10-15", 23),
        ("Australia/Lord_Howe", "2026-10-04", 23.5),
        ("Pacific/Apia", "2011-12-29", 24),
    ],
)
def test_the_length_of_a_day_when_the_clocks_change(zone, day, hours):
    calendar = Calendar(ZoneInfo(zone))
    noon = to_us(f"{day}T12:00", zone=calendar.zone)
    assert calendar.after("day", noon) - calendar.floor("day", noon) == hours * HOUR


@pytest.mark.parametrize("zone", ZONES)
def test_buckets_tile_time(zone):
    calendar, rng = Calendar(ZoneInfo(zone)), random.Random(0)
    start = to_us("2010-09-01")
    for grain in GRAINS[2:]:
        edges = list(calendar.starts(grain, start, start + 600 * DAY))
        for first, following in pairwise(edges):
            inside = [first, first + HOUR // 3, following - 1, rng.randrange(first, following)]
            assert {calendar.floor(grain, time) for time in inside} == {first}
            local = datetime.fromtimestamp(first // 10**6, UTC).astimezone(calendar.zone)
            assert local.hour in (0, 1)
            assert {"day": True, "week": local.weekday() == 0, "month": local.day == 1}[grain]


def test_a_range_is_covered_by_the_coarsest_buckets():
    calendar = Calendar(ZoneInfo("UTC"))
    spans = calendar.cover(GRAINS, {}, to_us("2026-01-30T22:59Z"), to_us("2026-03-10T01:00Z"))
    assert [(grain, spell(start)[5:16]) for grain, start, _ in spans] == [
        ("minute", "01-30T22:59"),
        ("hour", "01-30T23:00"),
        ("day", "01-31T00:00"),
        ("month", "02-01T00:00"),
        ("day", "03-01T00:00"),
        ("week", "03-02T00:00"),
        ("day", "03-09T00:00"),
        ("hour", "03-10T00:00"),
    ]
    assert all(a.stop == b.start for a, b in pairwise(spans))
