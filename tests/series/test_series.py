"""What users see, on every engine."""

import random
import time
from datetime import UTC, datetime, timedelta

import pytest

from rillfold import Invalid, NotFound, SeriesInfo, TooLarge, limits

DAY = 86_400


def seen(points):
    return [(point.time.timestamp(), point.id, point.data) for point in points]


def test_agrees_with_a_sorted_list_through_changes_of_span(series, name):
    chance, model = random.Random(6), {}
    moments = [chance.choice([-1, 1]) * chance.randrange(10**size) for size in [2, 4, 6, 9] * 30]
    for span in ["1s", "1h", "7s", "1y"]:
        series.define(name, span=span)
        batch = [
            (chance.choice(["k", "k2"]), chance.random(), moment, chance.choice(["a", "ab", "é"]))
            for moment in chance.choices(moments, k=250)
        ]
        series.append_many(name, batch)
        model |= {(moment, id): data for key, data, moment, id in batch if key == "k"}
    everything = sorted((*place, data) for place, data in model.items())
    assert seen(series.iterate(name, "k")) == everything
    assert seen(series.iterate(name, "k", order="newest")) == everything[::-1]

    for _ in range(6):
        start, end = sorted(chance.sample(moments, 2))
        order, limit = chance.choice(["newest", "oldest"]), chance.randint(20, 90)
        expected = [point for point in everything if start <= point[0] < end]
        found, cursor = [], None
        while True:
            page = series.read(
                name, "k", start=start, end=end, order=order, limit=limit, cursor=cursor
            )
            found += seen(page.points)
            if (cursor := page.next) is None:
                break
            assert len(page.points) == limit and len(found) < len(expected)
        assert found == (expected if order == "oldest" else expected[::-1])


def test_a_cursor_turns_back_and_picks_up_what_came_since(series, name):
    series.define(name, span="2s")
    series.append_many(name, [("k", n, n) for n in range(6)])
    newest = series.read(name, "k", limit=2)
    older = series.read(name, "k", limit=2, cursor=newest.next)
    assert [point.data for point in older.points] == [3, 2]
    back = series.read(name, "k", order="oldest", cursor=older.first)
    assert ([point.data for point in back.points], back.next) == ([4, 5], None)

    idle = series.read(name, "k", order="oldest", cursor=back.last)
    assert (idle.points, idle.last) == ([], back.last)
    series.append(name, "k", "new")
    [point] = series.read(name, "k", order="oldest", cursor=idle.last).points
    assert point.data == "new" and abs(point.time - datetime.now(UTC)) < timedelta(minutes=5)


def test_points_are_told_apart_by_id_or_else_by_data(series, name):
    series.define(name)
    series.append_many(name, [("k", 1, 0), ("k", 2, 0), ("k", 2, 0)])
    series.append_many(name, [("k", "z", 1, "x"), ("k", "y", 1, "x")])
    assert series.read(name, "k", start=1).points[0].data == "y"
    series.append(name, "k", "a", time=1, id="x")
    series.append_many(name, [("k", None), ("k", None)])
    data = [point.data for point in series.iterate(name, "k")]
    assert (sorted(data[:2]), data[2:]) == ([1, 2], ["a", None, None])


def test_expired_points_go_and_a_longer_keep_does_not_bring_back_a_part(series, name):
    now = time.time()
    series.define(name, span="1h")
    series.append_many(name, [("k", age, now - age * DAY) for age in (1, 5, 4000)])
    assert series.read(name, "k").complete_from is None
    series.define(name, span="1h", keep="3d")
    page = series.read(name, "k")
    assert [point.data for point in page.points] == [1]
    assert page.complete_from.timestamp() == pytest.approx(now - 3 * DAY, abs=300)

    series.sweep()
    series.define(name, span="1h")
    series.append(name, "k", 4, time=now - 4 * DAY)
    page = series.read(name, "k")
    assert [point.data for point in page.points] == [1] and page.complete_from


def test_a_dropped_series_starts_again_empty(series, name):
    series.define(name, keep="1y")
    series.append(name, "k", "old")
    assert SeriesInfo(name, "1d", "1y") in series.list()
    series.drop(name)
    assert name not in [info.name for info in series.list()]
    with pytest.raises(NotFound, match="no series"):
        series.append(name, "k", "lost")
    series.define(name)
    series.append(name, "k", "new")
    series.sweep()
    assert [point.data for point in series.iterate(name, "k")] == ["new"]


def test_bad_input_is_refused_whole(series, name):
    for settings in ({"span": "0s"}, {"span": "2y"}, {"keep": "soon"}):
        with pytest.raises(Invalid, match=next(iter(settings))):
            series.define(name, **settings)
    series.define(name)
    with pytest.raises(Invalid, match="entry 2: time"):
        series.append_many(name, [("k", 1), ("k", 2, "noon")])
    with pytest.raises(TooLarge):
        series.append(name, "k", "x" * limits.ITEM_DATA_BYTES)
    for wanted, why in [
        ({"cursor": "nonsense"}, "not a cursor"),
        ({"order": "up"}, "order"),
        ({"limit": 0}, "limit"),
        ({"start": 2, "end": 1}, "after"),
    ]:
        with pytest.raises(Invalid, match=why):
            series.read(name, "k", **wanted)
    assert series.read(name, "k").points == []
